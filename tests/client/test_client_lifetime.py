"""Sessions, cancellation, and the life and death of the runner's process."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import codeward as package
import pytest
from codeward import (
    AsyncRunner,
    Busy,
    Cancellation,
    CodewardError,
    Runner,
    RunnerDied,
    UnknownSession,
)
from serve_client import wait_until

SPIN = "print('started')\nawait started()\nwhile True: pass"
ONE_LONG_RUN = {"concurrent_runs": 1, "timeout_seconds": 600}


def exists(pid):
    return Path(f"/proc/{pid}").exists()


def test_a_session_keeps_its_state_past_an_exception(runner):
    with runner.session(tools={"double": lambda n: 2 * n}) as session, runner.session() as other:
        assert session.run("x = await double(n=20)\n1 / 0").status == "error"
        assert session.run("x + 2").result == 42
        assert other.run("x").error.type == runner.run("x").error.type == "NameError"
    with pytest.raises(UnknownSession):
        session.run("x")


AT_EXIT = "import atexit, pathlib\natexit.register(pathlib.Path('notes.txt').write_text, 'kept')"


def test_closing_a_session_returns_what_its_ending_did(runner):
    session = runner.session()
    assert session.run(AT_EXIT).files == []
    assert [(file.path, file.data) for file in session.close().files] == [("notes.txt", b"kept")]
    assert session.close() is None
    with runner.session() as quiet:
        assert quiet.run("x = 1").ok and quiet.close() is None


def test_a_call_can_end_its_session(runner):
    with runner.session() as session:
        assert [file.data for file in session.run(AT_EXIT, end_session=True).files] == [b"kept"]
        with pytest.raises(UnknownSession):
            session.run("1")


def test_a_time_out_loses_the_session_only_if_the_code_goes_on(runner):
    deaf = "import time\nwhile True:\n    try: time.sleep(9)\n    except BaseException: pass"
    with runner.session() as session:
        assert not session.run("x = 1").session_lost
        assert session.run("while True: pass", timeout_seconds=0.2).status == "timeout"
        assert session.run("x").result == 1
        outcome = session.run(deaf, timeout_seconds=0.5)
        assert (outcome.status, outcome.session_lost) == ("timeout", True)
        with pytest.raises(UnknownSession):
            session.run("x")


def test_sessions_are_limited_in_count_and_idle_time(start):
    runner = start(limits={"sessions": 1})
    with runner.session(), pytest.raises(Busy):
        runner.session()
    with start(limits={"session_idle_seconds": 0.1}).session() as session:
        time.sleep(1.5)
        with pytest.raises(UnknownSession):
            session.run("1")


def test_a_cancelled_run_keeps_its_output(runner):
    cancel = Cancellation()
    outcome = runner.run(SPIN, tools={"started": cancel.cancel}, cancel=cancel)
    assert (outcome.status, outcome.stdout) == ("cancelled", "started\n")
    called = []
    late = runner.run("await f()", tools={"f": lambda: called.append(1)}, cancel=cancel)
    assert (late.status, called) == ("cancelled", []) and "cancelled" in late.text


def test_cancelling_the_task_cancels_the_run(options):
    async def main():
        started = asyncio.Event()

        async def signal_start():
            started.set()

        async with AsyncRunner(**options, limits=ONE_LONG_RUN) as runner:
            task = asyncio.create_task(runner.run(SPIN, tools={"started": signal_start}))
            await asyncio.wait_for(started.wait(), 60)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await asyncio.wait_for(runner.run("2"), 60)

    assert asyncio.run(main()).result == 2


def test_an_async_output_callback_is_awaited_in_order(options):
    shown = []

    async def on_output(stream, text):
        await asyncio.sleep(0.05 if not shown else 0)
        shown.append(text)

    async def main():
        async with AsyncRunner(**options, on_output=on_output) as runner:
            return await runner.run("import time\nfor n in range(9): print(n); time.sleep(0.01)")

    assert asyncio.run(main()).stdout == "".join(shown) == "".join(f"{n}\n" for n in range(9))


def test_an_async_runner_starts_once_for_many_tasks_and_outlives_its_loop(options):
    runner = AsyncRunner(**options)

    async def burst():
        return [o.result for o in await asyncio.gather(*(runner.run(str(n)) for n in range(9)))]

    assert asyncio.run(burst()) == list(range(9))
    first = runner.pid
    assert asyncio.run(burst()) == list(range(9))
    second = runner.pid
    asyncio.run(runner.close())
    assert first != second and not exists(first) and not exists(second)


def test_a_runner_that_died_while_idle_is_replaced_unnoticed(start):
    runner = start(env={"set": {"A": "kept"}})
    session, first = runner.session(), runner.pid
    os.kill(first, signal.SIGKILL)
    assert runner.run("import os\nos.getenv('A')").result == "kept"
    assert runner.pid != first and not exists(first)
    with pytest.raises(UnknownSession):
        session.run("1")


def test_a_run_is_never_repeated_when_the_runner_dies_under_it(start):
    runner, calls = start(), []

    def started():
        calls.append(1)
        os.kill(runner.pid, signal.SIGKILL)

    with pytest.raises(RunnerDied, match="signal 9"):
        runner.run(SPIN, tools=[started])
    assert calls == [1]
    assert runner.run("2").result == 2


def test_closing_cancels_runs_and_ends_the_process(start):
    runner, started = start(limits=ONE_LONG_RUN), threading.Event()
    pid = runner.pid
    with ThreadPoolExecutor() as threads:
        running = threads.submit(runner.run, SPIN, tools={"started": started.set})
        assert started.wait(60)
        runner.close()
        assert running.result(60).status == "cancelled"
    assert not exists(pid)
    with pytest.raises(CodewardError, match="closed"):
        runner.run("1")


def test_runners_leave_no_descriptors_and_a_forgotten_one_ends(options):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    runner = Runner(**options)
    assert runner.run("1").ok
    pid = runner.pid
    del runner
    wait_until(lambda: not exists(pid) and len(os.listdir("/proc/self/fd")) <= before)


@pytest.fixture
def host(codeward):
    """Runs a program that uses the client, for what would disturb the tests' own process."""

    def run(body):
        env = {
            **codeward.env,
            "CODEWARD_BIN": codeward.path,
            "PYTHONPATH": str(Path(package.__file__).parents[1]),
        }
        code = f"import codeward, os, signal, sys, threading\n{body}"
        done = subprocess.run(
            [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_ctrl_c_cancels_the_run_and_spares_the_runner(host):
    body = f"""
# A shell starts its background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
with codeward.Runner(limits={ONE_LONG_RUN}) as runner:
    pid = runner.pid
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        runner.run("while True: pass")
    except KeyboardInterrupt:
        print(runner.run("2").result, runner.pid == pid)
"""
    assert host(body) == "2 True\n"


def test_a_hanging_tool_does_not_keep_the_host_alive(host):
    body = """
hang = lambda: threading.Event().wait()
print(codeward.Runner().run("await hang()", tools={"hang": hang}, timeout_seconds=1).status)
print("asyncio" in sys.modules)
"""
    assert host(body) == "timeout\nFalse\n"


def test_a_forked_host_gets_a_runner_of_its_own(host):
    body = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
with codeward.Runner(tools={"pid": lambda: os.getpid()}) as runner:
    first = runner.run("await pid()") and runner.pid
    if os.fork() == 0:
        print(runner.run("await pid()").result == os.getpid(), runner.pid != first)
    else:
        os.wait()
        print(runner.run("await pid()").result == os.getpid(), runner.pid == first)
"""
    assert host(body) == "True True\nTrue True\n"
