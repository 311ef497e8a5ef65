"""Sessions, and that no process or file outlasts its use on Windows."""

import base64
import time

import pytest
from serve_client import VALIDATORS_OFF, RpcError, wait_until

START_SLEEPER = """
import subprocess, sys
sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
"""


def open_session(client):
    return client.request("session.open")["session"]


def test_a_session_keeps_its_state_and_ends_as_a_script_does(windows):
    client = windows.serve(VALIDATORS_OFF)
    session, echo = open_session(client), [{"name": "echo"}]
    first = "n = await echo(value=2); log = open('log.txt', 'w'); log.write('a')"
    outcome = client.execute(first, session=session, tools=echo)
    assert [base64.b64decode(file["data"]) for file in outcome["files"]] == [b"a"]
    assert client.execute("1 / 0", session=session)["status"] == "error"
    outcome = client.execute("import atexit; atexit.register(log.write, 'b'); n", session=session)
    assert (outcome["result"], outcome["files"]) == (2, [])
    ending = client.request("session.close", session=session)["outcome"]
    assert [base64.b64decode(file["data"]) for file in ending["files"]] == [b"ab"]
    with pytest.raises(RpcError) as closed:
        client.execute("n", session=session)
    assert closed.value.code == -32001


def test_a_session_goes_on_after_writing_to_a_mount(windows):
    windows.write("out/old.txt", "old")
    client = windows.serve("", "--mount=out:/output:rw")
    session = open_session(client)
    for name in "abc":
        outcome = client.execute(f"open({name!r}, 'w').close()", session=session)
        assert (outcome["status"], len(outcome["files"])) == ("ok", 1)


def test_a_time_out_or_an_exit_loses_the_session(windows):
    client = windows.serve(VALIDATORS_OFF)
    for code, status in [("while True: pass", "timeout"), ("import os; os._exit(3)", "error")]:
        session = open_session(client)
        assert client.execute("1", session=session)["status"] == "ok"
        outcome = client.execute(code, session=session, timeout_seconds=3)
        assert (outcome["status"], outcome["session_lost"]) == (status, True)


def test_a_worker_is_stopped_between_calls_and_during_an_approval(windows):
    # With that policy off, a call is asked about when it is made, and not before the run.
    client = windows.serve(f'{VALIDATORS_OFF}[policies.approval]\nmode = "off"')
    session, beats = open_session(client), windows.folder / "beats"

    def is_beating():
        time.sleep(0.5)
        before = beats.read_bytes()
        time.sleep(0.5)
        return beats.read_bytes() != before

    code = f"""
import threading, time
def beat(file):
    while file.write(b"."):
        time.sleep(0.01)
threading.Thread(target=beat, args=[open({windows.path("beats")!r}, "wb", 0)], daemon=True).start()
await free(), await guarded()"""
    client.handlers = dict.fromkeys(("free", "guarded"), lambda: wait_until(is_beating))
    client.approve = lambda request: not is_beating()
    tools = [{"name": "free"}, {"name": "guarded", "requires_approval": True}]
    outcome = client.execute(code, session=session, tools=tools)
    assert outcome.get("result") == [True, True], outcome["text"]
    assert not is_beating()
    assert client.execute("await free()", session=session, tools=tools)["result"] is True


def test_what_code_starts_ends_with_its_run(windows):
    client = windows.serve(VALIDATORS_OFF)
    client.handlers["is_running"] = lambda pid: pid in windows.processes()
    code = f"{START_SLEEPER}sleeper.pid, await is_running(pid=sleeper.pid)"
    pid, was_running = client.execute(code, tools=[{"name": "is_running"}])["result"]
    assert was_running
    wait_until(lambda: pid not in windows.processes())


def test_what_a_tool_starts_ends_with_its_call(windows):
    windows.write("leave.py", f"{START_SLEEPER}print(sleeper.pid)")
    client = windows.serve('[tools.command.leave]\nargv = ["python", "leave.py"]')
    pid = client.execute("await leave()")["result"]
    assert isinstance(pid, int)
    wait_until(lambda: pid not in windows.processes())


def test_nothing_outlives_a_runner_that_is_killed(windows):
    client = windows.serve(VALIDATORS_OFF)
    code = f"{START_SLEEPER}import os; os.getpid(), sleeper.pid"
    pids = client.execute(code, session=open_session(client))["result"]
    assert set(pids) <= windows.processes()
    client.process.kill()
    wait_until(lambda: not windows.processes())


def test_a_runner_that_stops_leaves_no_process_and_no_file(windows):
    client = windows.serve(VALIDATORS_OFF)
    code = """
import os
os.makedirs("a/b")
held = open("a/b/held", "w")
open("a/read-only", "w").close()
os.chmod("a/read-only", 0o400)
os.getcwd()"""
    folder = client.execute(code, session=open_session(client))["result"]
    folder = windows.wine.drive / folder.removeprefix("C:\\").replace("\\", "/")
    assert (folder / "a/b/held").exists()
    client.close()
    assert client.process.returncode == 0
    assert not folder.parents[1].exists(), client.log()
    wait_until(lambda: not windows.processes())


def test_a_virtual_environment_runs_code_and_its_launcher_hides_no_process(windows):
    # Wine 8 lacks CopyFile2, and without it `shutil` copies by itself.
    create = "import _winapi, venv; del _winapi.CopyFile2; venv.create('venv')"
    assert windows.start("python", "-c", create).returncode == 0
    client = windows.serve(VALIDATORS_OFF, r"--python=venv\Scripts\python.exe")
    session = open_session(client)
    code = "import os, sys; sys.prefix, os.getppid(), os.getpid()"
    prefix, *pids = client.execute(code, session=session)["result"]
    assert prefix == windows.path("venv") and set(pids) <= windows.processes()
    outcome = client.execute("while True: pass", session=session, timeout_seconds=1)
    assert outcome["status"] == "timeout"
    wait_until(lambda: not set(pids) & windows.processes())


def test_an_idle_session_ends_as_a_script_does(windows):
    client = windows.serve(f"limits.session_idle_seconds = 3\n{VALIDATORS_OFF}")
    code = f"import atexit, os; _ = atexit.register(os.mkdir, {windows.path('ended')!r})"
    assert client.execute(code, session=open_session(client))["status"] == "ok"
    wait_until((windows.folder / "ended").exists)


def test_a_cancelled_run_keeps_what_it_printed(windows):
    client = windows.serve()
    run = client.start("execute", code="print('.', end='')\nwhile True: pass", stream=True)
    assert client.receive()["params"]["text"] == "."
    assert client.request("cancel", run=run) == {"cancelled": True}
    outcome = client.wait(run)
    assert (outcome["status"], outcome["stdout"]) == ("cancelled", ".")
