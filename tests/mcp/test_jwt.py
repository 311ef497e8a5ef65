"""JWTs of an OpenID Connect issuer."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from mcp.shared.auth import ProtectedResourceMetadata
from mcp_client import tool_call
from mcp_issuer import RESOURCE, Issuer, public_jwk
from mcp_tools import WHOAMI, whoami
from serve_client import wait_until

NOTE = tool_call({"code": "await note()"})
METADATA = "/.well-known/oauth-protected-resource"
TEAMS = """
labels = { tenant = "org", level = "/access/level" }
profiles = [
  { claims = { groups = "analysts", org = "acme" }, profile = "analysts" },
  { claims = { groups = "staff" } },
]
[profiles.analysts]
tools = ["whoami", "hold"]
"""
ACME = {"org": "acme", "access": {"level": 3}}


def status(server, token):
    return server.post(tool_call({"code": "1"}), token).status


def test_each_public_key_algorithm_is_checked(replica, issuer):
    names = [f"{kind}{bits}" for kind in ("RS", "PS") for bits in (256, 384, 512)]
    names += ["ES256", "ES384", "EdDSA"]
    issuer.keys = [{"kty": "new"}, *(public_jwk(name, alg=name, use="sig") for name in names)]
    server = replica(issuer.config)
    assert [status(server, issuer.token(name)) for name in names] == [200] * 9
    assert status(server, issuer.token("ES384", header={})) == 200
    foreign = [issuer.token(f"{name} of another", {"kid": name}) for name in names]
    with ThreadPoolExecutor(9) as pool:
        assert list(pool.map(lambda token: status(server, token), foreign)) == [401] * 9


def test_a_bad_token_gets_401_and_its_cause(replica, issuer, ledger):
    secret = b"0123456789abcdef" * 2
    shared = {"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(secret).decode()[:-1]}
    issuer.keys += [shared, public_jwk("RS256 e", use="enc"), public_jwk("RS256 p", alg="PS256")]
    server = replica(ledger.free + issuer.config)
    now, good = int(time.time()), issuer.token()
    header, _, signature = good.split(".")
    altered = f"{header}.{issuer.token(sub='dave').split('.')[1]}.{signature}"
    cases = [
        (issuer.token(exp=now - 30), "has expired"),
        (issuer.token(exp=None), "needs the claims `exp`"),
        (issuer.token(exp="never"), "needs the claims `exp`"),
        (issuer.token(nbf=now + 300), "not valid yet"),
        (issuer.token(nbf=str(now + 300)), "malformed"),
        (issuer.token(aud="https://other.test/mcp"), "another audience"),
        (issuer.token(aud=[]), "another audience"),
        (issuer.token(aud=None), "`aud`"),
        (issuer.token(iss=f"{issuer.url}/"), "another issuer"),
        (issuer.token(iss=None), "another issuer"),
        (jwt.encode(issuer.claims(), None, "none"), "signed JWT"),
        (jwt.encode(issuer.claims(), secret, "HS256", {"kid": "shared"}), "shared secret"),
        (issuer.token(header={"kid": "RS256", "crit": ["x"], "x": "1"}), "`crit`"),
        (issuer.token(padding="x" * 30_000), "over 32 KiB"),
        (good.removesuffix(signature), "not signed with"),
        (altered, "not signed with"),
        (issuer.token("RS256 e"), "not signed with"),
        (issuer.token("RS256 p"), "not signed with"),
        ("a.b.c", "signed JWT"),
    ]
    with ThreadPoolExecutor(len(cases)) as pool:
        responses = list(pool.map(lambda case: server.post(NOTE, case[0]), cases))
    for response, (_, cause) in zip(responses, cases, strict=True):
        said = response.read().decode()
        assert response.status == 401 and cause in said, (cause, said)
        assert response.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token"')
    assert ledger.entries() == []
    assert server.post(NOTE, issuer.token(aud=["other", RESOURCE])).status == 200
    assert ledger.entries() == [{}] and signature not in server.log()


def test_a_client_is_told_where_to_get_a_token(replica, issuer):
    server = replica(issuer.config + 'scopes = ["code:run"]')
    where = f'resource_metadata="https://agents.test{METADATA}/mcp", scope="code:run"'
    asked = server.post(NOTE, headers={"Authorization": None})
    assert (asked.status, asked.headers["WWW-Authenticate"]) == (401, f"Bearer {where}")
    for path in (METADATA, f"{METADATA}/mcp"):
        assert json.loads(server.get(path)[1]) == {
            "resource": RESOURCE,
            "authorization_servers": [issuer.url],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["code:run"],
        }
    official = ProtectedResourceMetadata.model_validate_json(server.get(METADATA)[1])
    assert str(official.resource) == RESOURCE
    narrow = server.post(NOTE, issuer.token(scope="openid code:runner"))
    challenge = f'Bearer error="insufficient_scope", {where}'
    assert (narrow.status, narrow.headers["WWW-Authenticate"]) == (403, challenge)
    assert status(server, issuer.token(scope="openid code:run")) == 200
    assert status(server, issuer.token(scp=["code:run"])) == 200
    assert replica().get(METADATA)[0] == 404


def test_keys_rotate_and_unknown_ones_share_a_reading(replica, issuer):
    server = replica(issuer.config)
    assert status(server, issuer.token()) == 200
    readings = issuer.readings()
    assert [status(server, issuer.token()) for _ in range(5)] == [200] * 5
    assert issuer.readings() == readings
    issuer.keys = [public_jwk("ES256")]
    assert status(server, issuer.token("ES256")) == 200
    old = [server.send(NOTE, issuer.token()) for _ in range(40)]
    assert [each.getresponse().status for each in old] == [401] * 40
    assert issuer.readings() < readings + 10


def test_a_withdrawn_key_goes_without_any_prompt(replica, issuer):
    server = replica(issuer.config + "refresh_seconds = 1")
    assert status(server, issuer.token()) == 200
    issuer.keys = []
    wait_until(lambda: status(server, issuer.token()) == 401)


def test_an_outage_of_the_issuer_stops_only_keys_that_are_not_known(replica, issuer):
    issuer.is_down = True
    server = replica(issuer.config)
    assert (status(server, issuer.token()), status(server, "alice")) == (503, 200)
    assert wait_until(lambda: "keys cannot be read" in server.log())
    issuer.is_down = False
    assert status(server, issuer.token()) == 200
    issuer.is_down = True
    assert (status(server, issuer.token("ES256")), status(server, issuer.token())) == (503, 200)


def test_keys_count_only_from_a_document_that_names_the_issuer(replica, issuer):
    issuer.discovery["issuer"] = "https://other.test"
    server = replica(issuer.config)
    assert status(server, issuer.token()) == 503 and issuer.readings() == 0
    wait_until(lambda: "it calls itself" in server.log())


def test_claims_choose_the_profile_and_the_labels(replica, issuer, ledger):
    server = replica(WHOAMI + ledger.free + issuer.config + TEAMS)
    analyst = issuer.token(groups=["staff", "analysts"], **ACME)
    labels = {"tenant": "acme", "level": "3"}
    told = {"caller": "oidc:carol", "profile": "analysts", "labels": labels}
    assert whoami(server, analyst) == told
    staff = issuer.token(groups="staff", **ACME)
    assert whoami(server, staff) == {**told, "profile": None}
    listing = tool_call({}) | {"method": "tools/list"}
    listing["params"] = {"_meta": listing["params"]["_meta"]}
    listed = [server.post(listing, token, {"Mcp-Name": None}).read() for token in (analyst, staff)]
    assert [(b"whoami(" in each, b"note(" in each) for each in listed] == [
        (True, False),
        (True, True),
    ]
    for claims, cause in [
        ({"groups": ["guests"], **ACME}, "no profile"),
        ({"groups": "analysts", **ACME, "org": "other"}, "no profile"),
        ({"groups": "staff", "org": "acme"}, 'needs the claim "/access/level"'),
        ({"groups": "staff", **ACME, "sub": None}, 'needs the claim "sub"'),
    ]:
        response = server.post(NOTE, issuer.token(**claims))
        assert response.status == 403 and cause in response.read().decode()


def test_a_session_is_its_subjects_under_one_profile(replica, issuer):
    server = replica(issuer.config + TEAMS)
    analyst = {"sub": "alice", "groups": "analysts", **ACME}
    opened = server.call({"code": "x = 42", "session": "new"}, issuer.token(**analyst))
    again = {"code": "x", "session": opened["structuredContent"]["session"]}
    for caller, cause in [
        ("alice", "unknown or expired"),
        (issuer.token(**{**analyst, "sub": "dave"}), "unknown or expired"),
        (issuer.token(**{**analyst, "groups": "staff"}), "another profile"),
    ]:
        assert cause in server.call(again, caller)["content"][0]["text"]
    renewed = issuer.token(jti="2", **analyst)
    assert server.call(again, renewed)["structuredContent"]["result"] == 42


def test_a_swap_cancels_only_the_runs_that_it_no_longer_admits(replica, issuer, ledger):
    server = replica(ledger.free + issuer.config + TEAMS)
    tokens = [issuer.token(groups=group, **ACME) for group in ("analysts", "staff")]
    held = [server.send(tool_call({"code": "await hold()"}), token) for token in tokens]
    wait_until(lambda: len(ledger.held()) == 2)
    server.configure(ledger.free + issuer.config + TEAMS.replace('"staff"', '"managers"'))
    ended = json.load(held[1].getresponse())["result"]["structuredContent"]
    assert (ended["status"], status(server, tokens[1])) == ("cancelled", 403)
    ledger.release()
    assert json.load(held[0].getresponse())["result"]["structuredContent"]["status"] == "ok"


def test_the_issuer_comes_changes_and_goes_with_the_file(replica, issuer, ledger):
    server = replica(ledger.free)
    assert status(server, issuer.token()) == 401
    server.configure(ledger.free + issuer.config, tokens=[])
    wait_until(lambda: status(server, issuer.token()) == 200)
    held = server.send(tool_call({"code": "await hold()"}), issuer.token())
    wait_until(ledger.held)
    with Issuer() as other:
        server.configure(ledger.free + other.config)
        assert json.load(held.getresponse())["result"]["structuredContent"]["status"] == "cancelled"
        assert (status(server, issuer.token()), status(server, other.token())) == (401, 200)
        server.configure(ledger.free)
        wait_until(lambda: status(server, other.token()) == 401)
    assert "restart" not in server.log()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("127.0.0.1", "login.test", "`http.issuer.url` must start with https://"),
        ("https://agents.test", "agents", "`http.issuer.resource` must be an http"),
        ("resource =", 'scopes = ["a b"]\nresource =', "`http.issuer.scopes[0]` must be one word"),
        ("[profiles.analysts]", "[profiles.analyst]", 'no profile is named "analysts"'),
        ("[profiles.", '[http.tokens."oidc:a"]\nfile = "a"\n[profiles.', "named like a caller"),
    ],
)
def test_a_mistake_stops_the_start(codeward, tmp_path, issuer, old, new, cause):
    (tmp_path / "c.toml").write_text((issuer.config + TEAMS).replace(old, new))
    ended = codeward("mcp", "--http", "127.0.0.1:0", "--config", tmp_path / "c.toml")
    assert ended.returncode == 2 and cause in ended.stderr
