"""A runner that cannot start, and requests that cannot be served: a typed error, and no hang."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from codeward import CodewardError, InvalidRequest, RunnerDied, StartError, _connection, _process
from serve_client import wait_until

ANSWER_WITH_ERROR = """
input()
print('{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"no such method"}}', flush=True)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def program(tmp_path):
    """Makes a stand-in for the binary. It and its child must both have ended after the test."""
    path, pids = tmp_path / "program", tmp_path / "pids"

    def write(body):
        path.write_text(f"""#!{sys.executable} -S
import os, sys, time
child = os.fork()
if not child:
    time.sleep(600)
    sys.exit()
open({str(pids)!r}, "w").write(f"{{os.getpid()}} {{child}}")
{body}
time.sleep(600)
""")
        path.chmod(0o755)
        return path

    yield write
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("print('usage: program', flush=True)", "program wrote something that is no JSON-RPC"),
        (ANSWER_WITH_ERROR, "program does not answer as a runner: no such method"),
    ],
    ids=["text", "error"],
)
def test_another_program_is_named_and_ended(start, program, body, named):
    with pytest.raises(StartError, match=named):
        start(binary=program(body))


def test_a_program_that_never_answers_is_ended(start, program, monkeypatch):
    monkeypatch.setattr(_process, "START_SECONDS", 2)
    with pytest.raises(StartError, match="program did not answer within 2 seconds"):
        start(binary=program(""))


def test_a_file_that_cannot_be_run_is_named(start, tmp_path):
    (tmp_path / "text").write_text("hello")
    with pytest.raises(StartError, match=r"Permission denied: .*text"):
        start(binary=tmp_path / "text")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("code", "given", "named"),
    [
        (b"1", {}, "code must be a str"),
        ("'\ud800'", {}, "surrogate|hex escape"),
        ("#" * 40_000_000, {}, "bytes|long"),
        ("1", {"labels": {"n": 1}}, "string"),
        ("1", {"labels": {"\ud800": "a"}}, "surrogate|hex escape"),
        ("1", {"timeout_seconds": "soon"}, "soon"),
        ("1", {"timeout_seconds": float("nan")}, "timeout_seconds"),
        ("1", {"inputs": {"a": object()}}, "inputs.*object"),
        ("1", {"inputs": {"a": nested(500)}}, "nested|recursion"),
        ("1", {"inputs": {"a": nested(50_000)}}, "nested"),
        ("1", {"files": {"../a": b""}}, r"\.\./a"),
        ("1", {"files": {"a": Path("/no/such/file")}}, "/no/such/file"),
        ("1", {"mounts": [{"path": "/a"}]}, "host"),
        ("1", {"profile": "absent"}, "absent"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_a_bad_request_is_named_and_the_runner_goes_on(runner, code, given, named):
    pid = runner.pid
    with pytest.raises(InvalidRequest, match=named):
        runner.run(code, **given)
    assert (runner.run("2").result, runner.pid) == (2, pid)


def test_closing_ends_a_runner_that_has_stopped_reading(start, monkeypatch):
    for module in (_process, _connection):
        monkeypatch.setattr(module, "EXIT_SECONDS", 0.5)
    runner = start()
    pid = runner.pid
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(runner.run, "#" * 3_000_000)
        wait_until(lambda: runner._connection.process._unread_bytes() > 0)
        runner.close()
        with pytest.raises(CodewardError, match="closed|signal 9") as raised:
            running.result(60)
    assert raised.type in (CodewardError, RunnerDied) and not is_running(pid)
