"""A time-out, a cancellation or SIGINT stops the code where it is, and keeps its session."""

import base64
import os
import signal

import pytest
from serve_client import VALIDATORS_OFF

TOOLS = [{"name": "echo"}, {"name": "slow"}]
SET_UP = """
import os, signal, threading, time
kept = 1
def interrupt_in(seconds):
    threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()
"""
BUSY = [
    "while True: pass  # here",
    "time.sleep(99)  # here",
    "try: time.sleep(99)  # here\nexcept Exception: pass",
    "await asyncio.sleep(99)  # here",
    "await asyncio.gather(asyncio.sleep(99), asyncio.sleep(99))  # here",
    "async def spin():\n    while True: pass  # here\nawait asyncio.gather(spin())",
    "async def main():\n    await asyncio.sleep(99)  # here\nasyncio.run(main())",
]


def open_session(client):
    session = client.request("session.open")["session"]

    def run(code, **options):
        return client.execute(code, session=session, tools=TOOLS, **options)

    run.session = session
    assert run(SET_UP)["status"] == "ok"
    return run


def assert_usable(run):
    outcome = run("await echo(value=kept), await asyncio.gather(echo(value=2))")
    assert (outcome["result"], outcome["stderr"]) == ([1, [2]], "")
    assert run("len(asyncio.all_tasks(asyncio.get_event_loop()))")["result"] == 0


@pytest.mark.parametrize("busy", BUSY)
def test_a_time_out_shows_where_the_code_was(serve, busy):
    run = open_session(serve(VALIDATORS_OFF))
    run("import asyncio")
    outcome = run(busy, timeout_seconds=0.5)
    error, line = outcome["error"], busy.partition("# here")[0].count("\n") + 1
    assert (outcome["status"], error["type"], error["line"]) == ("timeout", "TimeoutError", line)
    assert "# here" in outcome["text"] and "the session goes on" in outcome["text"]
    assert "_codeward" not in error["traceback"] and "Keyboard" not in error["traceback"]
    assert_usable(run)


def test_a_cancelled_call_keeps_its_session_though_threads_wait_for_tools(serve):
    client = serve(VALIDATORS_OFF)
    run = open_session(client)
    code = """import concurrent.futures
with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(lambda: asyncio.run(slow())).result()"""
    request = client.start("execute", code=code, session=run.session, tools=TOOLS)
    assert client.receive()["params"]["name"] == "slow"
    client.send(method="cancel", params={"run": request})
    outcome = client.wait(request)
    assert (outcome["status"], outcome.get("session_lost")) == ("cancelled", None)
    assert outcome["tool_calls"] == [{"name": "slow", "status": "cancelled"}]
    assert run("await echo(value=kept)")["result"] == 1


def test_interrupted_code_can_clean_up_but_not_call_tools_or_succeed(serve):
    client = serve(VALIDATORS_OFF)
    run = open_session(client)
    code = """
try: time.sleep(99)
except KeyboardInterrupt:
    try: await echo(value=1)
    except ToolError as error: print(error)
'done'"""
    outcome = run(code, timeout_seconds=0.5)
    assert (outcome["status"], outcome["stdout"]) == ("timeout", "the run is being stopped\n")
    assert "result" not in outcome and client.seen == []
    assert run("kept")["result"] == 1


def test_code_that_does_not_stop_loses_its_session_and_is_told_so(serve):
    run = open_session(serve(VALIDATORS_OFF))
    code = "signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass"
    outcome = run(code, timeout_seconds=0.5)
    assert (outcome["status"], outcome["session_lost"]) == ("timeout", True)
    assert "its variables and files are gone" in outcome["text"]


def test_outside_a_session_a_time_out_has_its_line_and_keeps_what_was_written(serve):
    code = "log = open('log', 'w')\nlog.write('so far')\nwhile True: pass"
    outcome = serve().execute(code, timeout_seconds=0.5)
    assert (outcome["status"], outcome["error"]["line"]) == ("timeout", 3)
    assert base64.b64decode(outcome["files"][0]["data"]) == b"so far"


@pytest.mark.parametrize("call", ["await slow()", "await asyncio.gather(slow())"])
def test_a_call_that_was_interrupted_is_given_up_and_its_late_answer_ignored(serve, call):
    client = serve(VALIDATORS_OFF)
    run = open_session(client)
    request = client.start(
        "execute", code=f"interrupt_in(0.2)\n{call}", session=run.session, tools=TOOLS
    )
    asked = client.receive()
    outcome = client.wait(request)
    assert (outcome["error"]["type"], outcome["error"]["line"]) == ("KeyboardInterrupt", 2)
    assert outcome["tool_calls"] == [{"name": "slow", "status": "cancelled"}]
    client.send(id=asked["id"], result="late")
    assert_usable(run)


@pytest.mark.parametrize(
    "call", ["await echo(value=text)", "await asyncio.gather(echo(value=text))"]
)
def test_the_channel_stays_in_step_wherever_the_signal_falls(serve, call):
    run = open_session(serve(f"[limits]\ntool_calls = 1_000_000\n{VALIDATORS_OFF}"))
    for attempt in range(30):
        code = f"text = 'x' * {10 ** (attempt % 7)}\ninterrupt_in({0.02 + attempt / 3000})\n"
        outcome = run(f"{code}while True: assert ({call}) in (text, [text])")
        assert outcome["error"]["type"] == "KeyboardInterrupt", outcome
        assert run("await echo(value=kept)")["result"] == 1


def test_a_signal_between_calls_is_harmless(serve):
    run = open_session(serve(f'isolation = "process"\n{VALIDATORS_OFF}'))
    worker = run("signal.signal(signal.SIGINT, signal.SIG_DFL)\nos.getpid()")["result"]
    os.kill(worker, signal.SIGINT)
    assert_usable(run)


@pytest.mark.parametrize("isolation", ["", 'isolation = "process"\n'])
def test_it_works_though_the_runner_inherited_the_signal_ignored_and_blocked(serve, isolation):
    def deafen():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])

    client = serve(isolation + VALIDATORS_OFF, preexec_fn=deafen)
    outcome = client.execute(f"{SET_UP}interrupt_in(0.1)\ntime.sleep(20)")
    assert outcome["error"]["type"] == "KeyboardInterrupt"
