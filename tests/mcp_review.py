"""A server at which reviewers answer, and runners that share its store."""

import json

from mcp_client import TOKENS
from serve_client import wait_until

ECHO = [{"name": "echo", "requires_approval": True}]


def approver(name, more=""):
    """The table of a token whose secret is its name, padded."""
    return f'[http.tokens.{name}]\nvariable = "{name}"\nrole = "approver"\n{more}\n'


def secret(name):
    return TOKENS.get(name, name if "." in name else f"{name}-0123456789abcdef")


class Desk:
    """What one token can do at a server's endpoints for reviewers."""

    def __init__(self, server, name="dana"):
        self.server, self.token = server, secret(name)

    def request(self, path="", body=None):
        """The status, and the body, which is parsed if it is JSON."""
        connection = self.server.connect()
        method, body = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers = {"Authorization": f"Bearer {self.token}"}
        connection.request(method, f"/approvals{path}", body, headers)
        response = connection.getresponse()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.load(response) if is_json else response.read().decode()

    def list(self):
        status, listing = self.request()
        assert status == 200, listing
        return listing["approvals"]

    def next(self):
        [question] = wait_until(self.list)
        return question

    def answer(self, question, approved=True, **more):
        return self.request(f"/{question['id']}", {"approved": approved, **more})[0]
