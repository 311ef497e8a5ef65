"""The protocol, sessions, and the server under pressure."""

import os
import signal
import time
from pathlib import Path

import pytest
from serve_client import RpcError, wait_until

ECHO = [{"name": "echo"}]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (b"{", -32700),
        (b"\xff", -32700),
        (b"[" * 100_000, -32700),
        (b"[]", -32600),
        (b'{"id": 1, "method": "describe"}', -32600),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "describe"}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "exec"}', -32601),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "execute", "params": {"code": 1}}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "execute", "params": {"cod": ""}}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "params": "' + b"x" * (30 << 20) + b'"}', -32600),
    ],
    ids=range(10),
)
def test_a_malformed_request_gets_an_error_and_the_server_goes_on(serve, line, code):
    client = serve()
    client.write(line)
    assert client.receive()["error"]["code"] == code
    assert client.execute("1")["result"] == 1


def test_requests_from_a_file_are_all_answered(codeward, tmp_path):
    line = '{"jsonrpc":"2.0","id":%d,"method":"execute","params":{"code":"6*7"}}'
    (tmp_path / "in").write_text("\r\n\r\n".join(line % n for n in range(100)))
    with open(tmp_path / "in") as requests:
        served = codeward("serve", stdin=requests)
    assert (served.returncode, served.stdout.count('"result":42')) == (0, 100)


def test_runs_overlap_stream_and_cancel(serve):
    client = serve()
    slow = client.start("execute", code="print('é', end='')\nwhile True: pass", stream=True)
    assert client.receive()["params"] == {"run": slow, "stream": "stdout", "text": "é"}
    assert client.execute("print(1)")["stdout"] == "1\n" and client.seen == []
    assert client.request("cancel", run=slow) == {"cancelled": True}
    outcome = client.wait(slow)
    assert (outcome["status"], outcome["stdout"]) == ("cancelled", "é")
    assert client.request("cancel", run=slow) == {"cancelled": False}


def test_streamed_output_is_the_whole_output(serve):
    client = serve()
    outcome = client.execute("for n in range(50_000): print(n, '€' * 20)", stream=True)
    assert "".join(seen["params"]["text"] for seen in client.seen) == outcome["stdout"]
    assert outcome["stdout"].count("\n") == 50_000


def test_past_the_queue_comes_busy(serve):
    client = serve("[limits]\nconcurrent_runs = 1\nqueued_runs = 1")
    first = client.start("execute", code="await echo(value=1)", tools=ECHO)
    call = client.receive()
    second = client.start("execute", code="2")
    with pytest.raises(RpcError, match="busy") as refusal:
        client.execute("3")
    assert refusal.value.code == -32002
    client.handle(call)
    assert [client.wait(run)["result"] for run in (first, second)] == [1, 2]


def test_sigterm_drains(serve):
    client = serve()
    run = client.start("execute", code="await echo(value=1)", tools=ECHO)
    call = client.receive()
    client.process.send_signal(signal.SIGTERM)
    with pytest.raises(RpcError, match="shutting down"):
        wait_until(lambda: client.execute("1")["status"] != "ok")
    client.handle(call)
    assert client.wait(run)["result"] == 1
    assert client.process.wait(30) == 0


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


@pytest.mark.parametrize("tier", ["namespaces", "landlock"])
def test_a_dead_template_is_replaced(serve, tier):
    client = serve(f'isolation = "{tier}"')
    for _ in range(3):
        session = client.request("session.open")["session"]
        client.execute("x = 1", session=session)
        run = client.start("execute", code="print(end='.')\nwhile True: pass", stream=True)
        client.receive()
        for template in children(client.process.pid):
            os.kill(template, signal.SIGKILL)
        assert client.wait(run)["error"]["type"] == "WorkerCrash"
        wait_until(lambda: client.execute("1").get("result") == 1)
        assert client.execute("x", session=session)["session_lost"]
    assert wait_until(lambda: "the template died" in client.log())


def test_a_session_keeps_its_state_through_errors_and_denials(serve):
    client = serve()
    session = client.request("session.open")["session"]

    def call(code, **params):
        return client.execute(code, session=session, **params)

    assert call("import os as o\nresult = 1\ndef f(): return 1 / 0\nq = asyncio.Queue()")["result"]
    assert "return 1 / 0" in call("n = 2\nf()")["error"]["traceback"]
    assert call("o.system('true')")["status"] == "denied"
    assert client.check("o.system('true')", session=session)["status"] == "denied"
    assert "result" not in call("task = asyncio.create_task(q.get())\nawait asyncio.sleep(0)")
    assert call("q.put_nowait(await echo(value=n))\nawait task", tools=ECHO)["result"] == 2
    assert call("result = 1")["result"] == 1
    assert call("echo")["error"]["type"] == "NameError"
    assert client.execute("n")["error"]["type"] == "NameError"


def test_a_session_is_stopped_between_calls(serve):
    client = serve()
    session = client.request("session.open")["session"]
    code = """
import threading, time
ticks = [time.monotonic()]
def tick():
    while True: time.sleep(0.01); ticks.append(time.monotonic())
threading.Thread(target=tick, daemon=True).start()"""
    client.execute(code, session=session)
    time.sleep(1)
    gap = "time.sleep(0.1)\nmax(b - a for a, b in zip(ticks, ticks[1:]))"
    assert client.execute(gap, session=session)["result"] > 0.9


DEAF = "import time\nwhile True:\n    try: time.sleep(9)\n    except BaseException: pass"


def test_sessions_end_and_are_counted(serve):
    client = serve("[limits]\nsessions = 3\nsession_idle_seconds = 2")
    closed, lost, idle = (client.request("session.open")["session"] for _ in range(3))
    with pytest.raises(RpcError, match="busy"):
        client.request("session.open")
    client.request("session.close", session=closed)
    outcome = client.execute(DEAF, session=lost, timeout_seconds=0.5)
    assert outcome["session_lost"] and "lost" in outcome["error"]["message"]
    for session, pause in [(closed, 0), (lost, 0), ("never", 0), (idle, 2)]:
        time.sleep(pause)
        with pytest.raises(RpcError, match="unknown or expired session"):
            client.execute("1", session=session)


def test_templates_stay_small_under_another_allocator(serve):
    code = "import resource; resource.getrusage(resource.RUSAGE_SELF).ru_maxrss"
    client = serve('env.set.PYTHONMALLOC = "malloc"\npolicies.imports.mode = "off"')
    assert client.execute(code)["result"] < 100_000


def test_a_served_run_sees_the_same_variables_as_a_single_one(serve, codeward):
    code = "import os; ' '.join(sorted(os.environ))"
    assert serve().execute(code)["result"] == codeward("run", "-c", code).stdout.strip()
