"""Starts `codeward mcp --http`, and speaks to it with nothing between the test and the wire."""

import http.client
import json
import subprocess

from serve_client import wait_until

TOKENS = {"alice": "alice-0123456789abcdef", "bob": "bob-0123456789abcdef"}
REVISION = "2026-07-28"


def tool_call(arguments, id=1, **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": REVISION,
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }
    params = {"name": "execute_code", "arguments": arguments, "_meta": meta, **params}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def answering(asked, approved=True):
    """The parameters that repeat a call with one answer to all that it asked."""
    answer = {"action": "accept", "content": {"approved": approved}}
    responses = dict.fromkeys(asked["inputRequests"], answer)
    return {"requestState": asked["requestState"], "inputResponses": responses}


class Endpoint:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}/mcp"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def get(self, path, method="GET", **headers):
        connection = self.connect()
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def send(self, message, caller="alice", headers=None):
        """Returns the connection, with the response unread. `caller` is a token, or its name in
        TOKENS. A header set to None is left out."""
        modern = isinstance(message, dict) and "_meta" in message.get("params", {})
        routing = {"Mcp-Method": message["method"], "Mcp-Name": "execute_code"} if modern else {}
        headers = {
            "Authorization": f"Bearer {TOKENS.get(caller, caller)}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": REVISION if modern else "2025-11-25",
            **routing,
            **(headers or {}),
        }
        body = json.dumps(message) if isinstance(message, dict) else message
        connection = self.connect()
        connection.request(
            "POST", "/mcp", body, {k: v for k, v in headers.items() if v is not None}
        )
        return connection

    def post(self, message, caller="alice", headers=None):
        return self.send(message, caller, headers).getresponse()

    def call(self, arguments, caller="alice", **params):
        """The JSON-RPC result, or else the error."""
        answer = json.load(self.post(tool_call(arguments, **params), caller))
        return answer.get("result") or answer["error"]


class Replica(Endpoint):
    """Accepts each of TOKENS, from a file of that name in `folder`."""

    def __init__(self, codeward, folder, config="", env=None, flags=()):
        self.folder = folder
        for name, token in TOKENS.items():
            (folder / name).write_text(token)
        self.configure(config)
        command = [codeward.path, "mcp", "--config", folder / "codeward.toml", *flags]
        with open(folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*command, "--http", "127.0.0.1:0"], env={**codeward.env, **(env or {})}, stderr=log
            )
        wait_until(lambda: '"listening"' in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        [line] = [line for line in self.log().splitlines() if '"listening"' in line]
        super().__init__(int(json.loads(line)["url"].split(":")[2].removesuffix("/mcp")))

    def configure(self, config, tokens=TOKENS):
        """Writes the configuration, with a table for each of `tokens` that it does not name."""
        for name in tokens:
            if f"[http.tokens.{name}]" not in config:
                config += f'\n[http.tokens.{name}]\nfile = "{name}"\n'
        (self.folder / "next.toml").write_text(config)
        (self.folder / "next.toml").replace(self.folder / "codeward.toml")

    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        self.process.kill()
        self.process.wait()
