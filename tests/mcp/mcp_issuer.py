"""An OpenID Connect issuer on loopback. PyJWT writes its keys and tokens."""

import functools
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from loopback import Loopback

RESOURCE = "https://agents.test/mcp"


@functools.cache
def private_key(kid):
    """A key's id starts with its algorithm."""
    if kid.startswith("ES"):
        return ec.generate_private_key(ec.SECP256R1() if "256" in kid else ec.SECP384R1())
    if kid.startswith("EdDSA"):
        return ed25519.Ed25519PrivateKey.generate()
    return rsa.generate_private_key(65537, 2048)


def public_jwk(kid, **more):
    algorithm = jwt.get_algorithm_by_name(kid[:5])
    return {**algorithm.to_jwk(private_key(kid).public_key(), as_dict=True), "kid": kid, **more}


class Issuer(Loopback):
    def __init__(self):
        super().__init__()
        self.keys = [public_jwk("RS256")]
        self.discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.is_down = False
        self.config = f'[http.issuer]\nurl = "{self.url}"\nresource = "{RESOURCE}"\n'

    def answer(self, path, body):
        pages = {"/.well-known/openid-configuration": self.discovery, "/keys": {"keys": self.keys}}
        return (500, {}) if self.is_down else (200, pages[path])

    def readings(self):
        return sum(path == "/keys" for path, _, _ in self.seen)

    def claims(self, **claims):
        """A claim set to None is left out."""
        usual = {"iss": self.url, "aud": RESOURCE, "sub": "carol", "exp": int(time.time()) + 600}
        return {name: value for name, value in {**usual, **claims}.items() if value is not None}

    def token(self, key="RS256", header=None, **claims):
        header = {"kid": key} if header is None else header
        return jwt.encode(self.claims(**claims), private_key(key), key[:5], header)
