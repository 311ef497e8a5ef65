"""What configured tools are told of the run that calls them."""

import json
import subprocess
import sys

import pytest
from loopback import Loopback

LABELS = {"tenant": 'Zoë "😀"\r\nX-Other: 1\0'}
SERVER = """
import json
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("who")

@server.tool()
def who(context: Context) -> str:
    return json.dumps(dict(context.request_context.meta or {}).get("codeward/run"))
"""
SERVE_HTTP = """
import socket, uvicorn
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
"""


def expected(outcome):
    return {"id": outcome["id"], "caller": None, "profile": None, "labels": LABELS}


def test_a_command_is_told_whatever_the_code_or_the_configuration_sets(serve):
    tool = 'argv = ["printenv", "CODEWARD_RUN"]\nenv.set.CODEWARD_RUN = "1"'
    client = serve(f"[tools.command.who]\n{tool}")
    outcome = client.execute("await who(CODEWARD_RUN='{}', labels={})", labels=LABELS)
    assert outcome["result"] == expected(outcome)


def test_an_mcp_server_that_the_runner_starts_is_told(serve):
    argv = json.dumps([sys.executable, "-c", SERVER + "server.run()"])
    outcome = serve(f"[tools.mcp.who]\nargv = {argv}").execute("await who()", labels=LABELS)
    assert json.loads(outcome["result"]) == expected(outcome)


def test_a_remote_mcp_server_is_told_only_if_asked(serve):
    command = [sys.executable, "-c", SERVER + SERVE_HTTP]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = f'url = "http://127.0.0.1:{int(server.stdout.readline())}/mcp"'
            told = f'[tools.mcp.told]\n{url}\nidentify = true\nprefix = "told_"'
            client = serve(f"[tools.mcp.plain]\n{url}\n{told}")
            outcome = client.execute("[await who(), await told_who()]", labels=LABELS)
        finally:
            server.kill()
    assert list(map(json.loads, outcome["result"])) == [None, expected(outcome)]


@pytest.mark.parametrize("identify", [False, True])
def test_a_site_is_told_only_if_asked_and_never_by_the_code(serve, identify):
    with Loopback() as site:
        rule = f'url = "{site.url}"\nidentify = {json.dumps(identify)}\n'
        client = serve(f'[[tools.http.fetch.allow]]\n{rule}code_headers = ["Codeward-Run", "X-A"]')
        fetch = f"await fetch(url='{site.url}', headers={{%r: '{{}}'}})"
        outcome = client.execute(fetch % "X-A", labels=LABELS)
        forged = client.execute(fetch % "Codeward-Run")
    [(_, headers, _)] = site.seen
    told = [json.loads(value) for value in headers.get_all("Codeward-Run", [])]
    assert told == [expected(outcome)] * identify and "X-Other" not in headers
    assert "code may not set the header codeward-run" in forged["error"]["message"]
