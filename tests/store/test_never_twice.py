"""No call is made twice, whatever is killed. The `postgres` folder runs these again."""

import itertools
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from desk import NOT_PAUSED, asked
from serve_client import RpcError

PROGRAM = """
import asyncio, time, uuid
await look(n=1, key=str(uuid.uuid4()))
await asyncio.gather(refund(n=2, key=str(uuid.uuid4())), refund(n=3, at=time.time()))
await look(n=4, at=time.time())
await refund(n=5)
await look(n=6)
"done"
"""
ALL = [1, 2, 3, 4, 5, 6]
AT_ONCE = 8


@pytest.fixture(scope="session")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    source = Path(__file__).with_name("kill_at_step.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return str(library)


def see_through(desk, killer, step, begins_elsewhere):
    """Approves everything, and goes on with another runner when the doomed one has died."""
    ledger, outcome = [], None
    if begins_elsewhere:
        first = desk(ledger=ledger)
        outcome = first.run(PROGRAM)
        first.kill()
    doomed = one = desk(env={"LD_PRELOAD": killer, "KILL_AT_STEP": str(step)}, ledger=ledger)
    while outcome is None or outcome["status"] == "paused":
        try:
            outcome = one.resume(outcome) if outcome else one.run(PROGRAM)
        except RpcError as refusal:
            assert refusal.code == NOT_PAUSED and "is unknown" in str(refusal), step
            outcome = {"status": "had ended"}
        except (AssertionError, BrokenPipeError):
            assert one is doomed and doomed.client.process.wait() == -signal.SIGKILL
            if outcome is None:
                outcome = {"status": "never paused"}
            else:
                one = desk(ledger=ledger)
    was_killed = doomed.client.process.poll() is not None
    doomed.kill(), one.kill()
    return was_killed, outcome, sorted(arguments["n"] for _, arguments in ledger)


def check(outcome, made):
    """Returns the kind of ending."""
    assert len(made) == len(set(made)), "a call was made twice"
    if outcome["status"] in ("ok", "had ended"):
        assert made == ALL
    elif outcome["status"] == "never paused":
        assert made in ([], [1])
    else:
        assert outcome["error"]["type"] == "CallInDoubt", outcome
        assert "in doubt" in outcome["text"]
        statuses = dict(enumerate((call["status"] for call in outcome["tool_calls"]), 1))
        certain = {n for n, status in statuses.items() if status == "ok"}
        doubted = {n for n, status in statuses.items() if status == "cancelled"}
        assert doubted and certain <= set(made) <= certain | doubted
    return outcome["status"]


def test_a_kill_before_or_after_any_write_repeats_no_call_and_hides_none(desk, killer):
    assert asked(desk().run("await refund()")) == [{}]  # The tables are there from now on.
    endings, steps = [], itertools.count(1)

    def crash(step):
        return see_through(desk, killer, step, begins_elsewhere=random.Random(step).random() < 0.3)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        killed = [True]
        while any(killed[-AT_ONCE // 2 :]):
            for was_killed, outcome, made in pool.map(crash, itertools.islice(steps, AT_ONCE)):
                killed.append(was_killed)
                endings.append(check(outcome, made))
    assert sum(killed) > 20
    assert {"ok", "error"} <= set(endings)


def test_many_that_resume_at_once_make_each_call_once(desk, ledger):
    desks = [desk() for _ in range(3)]
    outcome = desks[0].run("await look(n=1)\nawait refund(n=2)\nawait look(n=3)")

    def resume_twice(one):
        endings = []
        for request in [one.start_resume(outcome) for _ in range(2)]:
            try:
                endings.append(one.client.wait(request)["status"])
            except RpcError as refusal:
                endings.append(refusal.code)
        return endings

    with ThreadPoolExecutor(3) as pool:
        endings = sum(pool.map(resume_twice, desks), [])
    assert sorted(endings, key=str) == [NOT_PAUSED] * 5 + ["ok"]
    assert [arguments["n"] for _, arguments in ledger] == [1, 2, 3]


def test_a_runner_that_froze_and_lost_the_run_calls_nothing_more(desk, ledger):
    frozen, other = desk(), desk()
    outcome = frozen.run("await refund(n=1)\nawait look(n=2)")
    request = frozen.start_resume(outcome)
    call = frozen.client.receive()
    frozen.client.process.send_signal(signal.SIGSTOP)
    try:
        assert other.resume(outcome)["error"]["type"] == "CallInDoubt"
    finally:
        frozen.client.process.send_signal(signal.SIGCONT)
    frozen.client.handle(call)
    assert frozen.client.wait(request)["status"] != "ok"
    assert ledger == [("refund", {"n": 1})]


def test_a_call_whose_client_went_away_is_in_doubt(desk, ledger):
    gone = desk()
    outcome = gone.run("try:\n    await refund()\nexcept ToolError:\n    await look()")
    gone.start_resume(outcome)
    assert gone.client.receive()["method"] == "tool.call"
    gone.client.close()
    ended = desk().resume(outcome)
    assert ended["error"]["type"] == "CallInDoubt" and "refund" in ended["error"]["message"]
    assert ledger == []
