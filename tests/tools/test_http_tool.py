"""Every request, and every refused redirect, is aimed at a loopback server started here."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from tool_support import error_of, refusal_of, value_of

SECRET = "s3cret/0123+456789"
ENV = {"API_KEY": SECRET}
AUTH = 'headers = { Authorization = { variable = "API_KEY", prefix = "Bearer " } }\n'


class Site(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        key = self.headers.get("Authorization", "")
        page = url.path.rpartition("/")[2]
        if page == "hang":
            self.server.done.wait()
            return
        media_type, content = {
            "echo": ("application/json", body),
            "key.json": ("application/json", json.dumps([key]).replace("s3", "\\u00733").encode()),
            "key.txt": ("text/plain", f"{key} {quote(key, safe='')}".encode()),
            "key.bin": ("image/png", b"\xff" + key.encode()),
            "large": ("text/plain", b"x" * 5000),
        }.get(page, ("text/plain", b"hello"))
        self.send_response(int(query.get("status", 200)))
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-Key", key)
        self.send_header("Set-Cookie", "login=1")
        self.send_header("Location", query.get("to", self.path).replace("KEY", key[7:]))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def start_site():
    sites = []

    def start(tls=None):
        site = ThreadingHTTPServer(("127.0.0.1", 0), Site)
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
        site.seen, site.done = [], threading.Event()
        site.url = f"{'https' if tls else 'http'}://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        sites.append(site)
        return site

    yield start
    for site in sites:
        site.done.set()
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(start_site):
    return start_site()


def allow(url, extra=""):
    return f'[[tools.http.fetch.allow]]\nurl = "{url}"\n{extra}\n'


def fetch(url, **arguments):
    return f"await fetch(**{dict(url=url, **arguments)!r})"


def test_a_request_carries_the_credential_and_exact_json(serve, site):
    runner = serve(allow(f"{site.url}/v1", AUTH + 'methods = ["post"]'), env=ENV)
    sent = {"z": 2**100, "a": 2.0}
    request = fetch(f"{site.url}/v1/echo?status=404", method="POST", json=sent, params={"q": "a&b"})
    answer = value_of(runner, request)
    assert (answer["status"], repr(answer["body"])) == (404, repr(sent))
    [(_, path, headers, _)] = site.seen
    assert path == "/v1/echo?status=404&q=a%26b"
    assert headers["Authorization"] == f"Bearer {SECRET}"
    assert headers["Content-Type"] == "application/json"


def test_only_what_is_listed_is_requested(serve, site, start_site):
    other = start_site()
    runner = serve(allow(f"{site.url}/v1", 'code_headers = ["X-Page"]'))
    for request, cause in [
        (fetch(f"{site.url}/v1", method="DELETE"), "not allowed"),
        (fetch(f"{site.url}/v1beta"), "not allowed"),
        (fetch(f"{site.url}/v1/../admin"), "not allowed"),
        (fetch(f"{site.url}/v1/..%2Fadmin"), "not allowed"),
        (fetch(f"{other.url}/v1"), "not allowed"),
        (fetch("v1"), "not valid"),
        (fetch(f"{site.url}/v1", headers={"Host": "localhost"}), "may not set"),
        (fetch(f"{site.url}/v1", headers={"X-HTTP-Method-Override": "DELETE"}), "may not set"),
        (fetch(f"{site.url}/v1", headers={"Accept": "a\r\nX-Other: 1"}), "Accept"),
    ]:
        assert cause in error_of(runner, request)
    assert site.seen == other.seen == []
    assert value_of(runner, fetch(f"{site.url}/v1/a", headers={"X-Page": "2"}))["body"] == "hello"
    assert site.seen[0][2]["X-Page"] == "2"


def test_an_echoed_credential_never_reaches_the_code(serve, site):
    runner = serve(allow(f"{site.url}/v1", AUTH), env=ENV)
    pages = [
        value_of(runner, fetch(f"{site.url}/v1/key.{kind}")) for kind in ("json", "txt", "bin")
    ]
    assert pages[0]["body"] == ["Bearer [redacted]"]
    assert pages[1]["body"] == "Bearer [redacted] Bearer%20[redacted]"
    assert pages[2]["body_base64"] == "/0JlYXJlciBbcmVkYWN0ZWRd"
    assert pages[0]["headers"]["x-key"] == "Bearer [redacted]"
    assert "set-cookie" not in pages[0]["headers"]
    assert "/[redacted] is not" in error_of(runner, fetch(f"{site.url}/v1?status=302&to=/KEY"))
    assert "s3cret" not in json.dumps(runner.request("describe")) + runner.log()


def test_each_redirect_is_checked_and_gets_its_own_credentials(serve, site, start_site):
    other = start_site()
    rules = allow(site.url, AUTH + 'methods = ["GET", "POST"]') + allow(f"{other.url}/public")
    runner = serve(rules, env=ENV)

    def redirected(status, path, **arguments):
        return fetch(site.url, params={"status": status, "to": other.url + path}, **arguments)

    assert "redirected: GET" in error_of(runner, redirected(302, "/private"))
    assert "redirected: POST" in error_of(runner, redirected(307, "/public", method="POST"))
    assert other.seen == []
    assert value_of(runner, redirected(303, "/public", method="POST", json=1))["body"] == "hello"
    [(method, _, headers, body)] = other.seen
    assert (method, headers["Authorization"], body) == ("GET", None, b"")
    assert "more than 5 redirects" in error_of(runner, fetch(f"{site.url}/?status=302"))


def test_a_name_may_lead_to_a_private_address_only_if_that_is_listed(serve, site):
    url = f"http://localhost:{site.server_port}"
    runner = serve(allow(url) + allow(site.url))
    assert "private address" in error_of(runner, fetch(url))
    assert site.seen == []
    assert "private address" in error_of(runner, fetch(site.url, params={"status": 302, "to": url}))
    listed = serve(allow(url, 'private_addresses = ["127.0.0.1"]'))
    assert value_of(listed, fetch(url))["body"] == "hello"


def test_a_proxy_in_the_environment_is_not_used(serve, site, start_site):
    proxy = start_site()
    runner = serve(allow(site.url), env={"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""})
    assert value_of(runner, fetch(site.url))["status"] == 200
    assert proxy.seen == []


def test_time_and_size_are_bounded(serve, site):
    runner = serve(
        "[tools.http.fetch]\ntimeout_seconds = 2\noutput_bytes = 4999\n" + allow(site.url)
    )
    assert "too large" in error_of(runner, fetch(f"{site.url}/large"))
    assert "timed out" in error_of(runner, fetch(f"{site.url}/hang"))


def test_https_verifies_the_certificate(serve, start_site, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site = start_site(tls)
    assert "certificate" in error_of(serve(allow(site.url)), fetch(site.url))
    trusting = serve(allow(site.url), env={"SSL_CERT_FILE": str(certificate)})
    assert value_of(trusting, fetch(site.url))["body"] == "hello"


def test_a_bad_declaration_names_its_cause(codeward, tmp_path, site):
    for config, env, cause in [
        (allow(site.url, AUTH), {"API_KEY": ""}, "API_KEY is not set"),
        (allow(site.url, AUTH), {"API_KEY": "s3cret\nx"}, "control character"),
        (allow(site.url, AUTH) + '[env]\npass = ["API_KEY"]', ENV, "would show it to the code"),
        (allow(f"{site.url}/*"), {}, "wildcard"),
        (allow(site.url.replace("//", "//me:s3cret@")), {}, "password"),
        (allow(site.url, 'private_addresses = ["home"]'), {}, '"home" is no address'),
    ]:
        message = refusal_of(codeward, tmp_path, config, env=env)
        assert cause in message and "s3cret" not in message
