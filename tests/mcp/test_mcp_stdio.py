import json
import subprocess

import pytest
from mcp_client import answering, tool_call
from serve_client import ServeClient, wait_until


@pytest.fixture
def stdio(codeward, tmp_path):
    started = []

    def start(config=""):
        (tmp_path / "codeward.toml").write_text(config)
        command = [codeward.path, "mcp", "--config", tmp_path / "codeward.toml"]
        started.append(ServeClient(command, env=codeward.env))
        return started[-1]

    yield start
    for client in started:
        client.close()


def test_no_input_is_a_clean_end(codeward):
    ended = codeward("mcp")
    assert (ended.returncode, ended.stdout) == (0, "")


def test_runs_finish_after_the_end_of_input(codeward):
    # The library alone would wait five seconds.
    call = tool_call({"code": "import time\ntime.sleep(5.5)\n42"})
    ended = codeward("mcp", input=f"\ufeff{json.dumps(call)}\r\n\r\n")
    assert json.loads(ended.stdout)["result"]["structuredContent"]["result"] == 42


def test_a_bad_line_is_answered_and_costs_nothing_else(stdio):
    client = stdio()
    for line, id, cause in [
        ("{not json", None, "not JSON"),
        (json.dumps([tool_call({"code": "1"})]), None, "batches"),
        (json.dumps(tool_call({"code": "#" * 20_000_000}, id=7)), 7, "too large"),
        (json.dumps(tool_call({"code": "'\ud800'"}, id="half")), "half", "hex escape"),
    ]:
        client.write(line.encode())
        answer = client.receive()
        assert answer.get("id") == id and cause in answer["error"]["message"]
    client.send(**tool_call({"code": "42"}))
    assert client.wait(1)["structuredContent"]["result"] == 42


def test_a_client_that_closes_its_end_takes_the_server_and_its_runs_along(codeward):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [codeward.path, "mcp"], env=codeward.env, stdin=pipe, stdout=pipe
    ) as server:
        server.stdout.close()
        for id, code in enumerate(["import time\ntime.sleep(600)", "1"]):
            server.stdin.write(f"{json.dumps(tool_call({'code': code}, id))}\n".encode())
        server.stdin.flush()
        assert server.wait(timeout=20) == 2


def test_sigterm_lets_a_run_finish(stdio, ledger):
    client = stdio(ledger.free)
    client.send(**tool_call({"code": "await hold()"}))
    wait_until(ledger.held)
    client.process.terminate()
    ledger.release()
    assert client.wait(1)["structuredContent"]["status"] == "ok"
    assert client.process.wait(timeout=30) == 0


def test_an_open_approval_does_not_outlast_the_client(stdio, ledger):
    client = stdio(ledger.guarded)
    client.send(**tool_call({"code": "await pay()"}))
    assert client.wait(1)["resultType"] == "input_required"
    client.process.stdin.close()
    assert client.process.wait(timeout=30) == 0
    assert ledger.entries() == []


def test_a_yes_that_comes_too_late_is_no(stdio, ledger, tmp_path):
    limits = '[limits]\napproval_timeout_seconds = 0.1\n[audit]\npath = "audit.jsonl"'
    client = stdio(ledger.guarded + limits)
    client.send(**tool_call({"code": "await pay()"}))
    asked = client.wait(1)
    wait_until(lambda: "not_approved" in (tmp_path / "audit.jsonl").read_text())
    client.send(**tool_call({"code": "await pay()"}, id=2, **answering(asked)))
    assert client.wait(2)["structuredContent"]["status"] == "not_approved"
    assert ledger.entries() == []


def test_a_call_brings_files_as_content_and_never_from_the_host(stdio, tmp_path):
    client = stdio()

    def call(**arguments):
        client.send(**tool_call({"code": "open('a').read() + open('b').read()"} | arguments))
        return client.wait(1)

    files = [{"path": "a", "text": "one "}, {"path": "b", "data": "dHdv"}]
    assert call(files=files)["structuredContent"]["result"] == "one two"
    secret = str(tmp_path / "codeward.toml")
    for arguments, cause in [
        ({"files": [files[0], {"path": "b", "host": secret}]}, "`host` cannot be used here"),
        ({"mounts": [{"host": secret, "path": "/b"}]}, "unknown field `mounts`"),
        ({"profile": "any"}, "unknown field `profile`"),
    ]:
        refused = call(**arguments)
        assert refused["isError"] and cause in refused["content"][0]["text"]
