"""A session's call that pauses."""

import pytest
from desk import BUSY, NOT_PAUSED, asked, refusal

UNKNOWN_SESSION = -32001
ABOUT_THE_CODE = "[policies.approval]\n"


def session_with_state(one):
    session = one.client.request("session.open")["session"]
    earlier = """
import random
random.seed(7)
names = {f"name {n}" for n in range(5)}
async def pay(n):
    return await refund(n=n, luck=random.random())
with open("kept.txt", "w") as file:
    file.write("kept")
total = await look()
"""
    assert one.run(earlier, session=session)["status"] == "ok"
    return session


def test_a_call_in_a_session_resumes_and_the_session_goes_on(desk, later, ledger):
    first = desk()
    session = session_with_state(first)
    outcome = first.run("total += 10\ntotal += await pay(total)", session=session)
    assert asked(outcome) == [{"n": 11, "luck": 0.32383276483316237}]
    second = later(first)
    assert second.resume(outcome)["status"] == "ok"
    again = second.run("await pay(0)\n[total, open('kept.txt').read()]", session=session)
    assert later(second).resume(again)["result"] == [13, "kept"]
    assert [name for name, _ in ledger] == ["look", "refund", "refund"]


@pytest.mark.parametrize("store", ["", "[store]\nsave_sessions = true\n"])
def test_a_question_about_a_sessions_code_outlives_the_runner(desk):
    first = desk(ABOUT_THE_CODE)
    session = first.client.request("session.open")["session"]
    assert first.resume(first.run("x = await refund()", session=session))["status"] == "ok"
    outcome = first.run("x += await refund()", session=session)
    assert asked(outcome) == [None]
    first.client.close()
    second = desk(ABOUT_THE_CODE)
    assert second.resume(outcome)["status"] == "ok"
    assert second.run("x", session=session, tools=[])["result"] == 3


def test_new_code_or_a_close_cancels_a_sessions_paused_call(desk, ledger):
    one = desk()
    session = session_with_state(one)
    outcome = one.run("total = 5\nawait pay(1)", session=session)
    assert refusal(lambda: one.client.check("1", session=session))[0] == BUSY
    assert refusal(lambda: one.client.request("session.save", session=session))[0] == BUSY
    after = one.run("total", session=session)
    assert after.get("result") == 5, after["text"]
    closed = one.run("await pay(2)", session=session)
    one.client.request("session.close", session=session)
    assert [refusal(lambda it=it: one.resume(it))[0] for it in (outcome, closed)] == [
        NOT_PAUSED
    ] * 2
    assert len(ledger) == 1


def test_a_session_too_large_to_store_keeps_its_worker(desk):
    first = desk("[limits]\npaused_bytes = 50_000\n")
    session = session_with_state(first)
    first.run("big = random.randbytes(100_000)", session=session)
    assert first.resume(first.run("await pay(1)", session=session))["status"] == "ok"
    outcome = first.run("await pay(2)", session=session)
    first.client.close()
    assert "limits.paused_bytes" in desk().resume(outcome)["error"]["message"]


@pytest.mark.parametrize("use", ["next(numbers)", "take()"])
def test_a_call_that_needs_what_cannot_be_saved_keeps_its_worker(desk, ledger, use):
    first = desk()
    session = first.client.request("session.open")["session"]
    first.run("numbers = (n for n in range(9))", session=session)
    if use == "take()":
        first.run("def take(): return next(numbers)", session=session)
    code = f"await refund()\n{use}"
    assert first.resume(first.run(code, session=session))["result"] == 0
    outcome = first.run(code, session=session)
    first.client.close()
    error = desk().resume(outcome)["error"]
    assert error["type"] == "PausedRunLost" and '"numbers" cannot be saved' in error["message"]
    assert len(ledger) == 1


def test_a_call_that_does_not_need_it_goes_on_elsewhere(desk):
    first = desk()
    session = first.client.request("session.open")["session"]
    first.run("numbers = (n for n in range(9))", session=session)
    outcome = first.run("await refund()", session=session)
    first.client.close()
    ended = desk().resume(outcome)
    assert (ended["result"], ended["left_out"]) == (1, ["numbers"])


@pytest.mark.parametrize("config", ["", ABOUT_THE_CODE])
def test_a_session_that_went_on_elsewhere_does_not_go_on_here_too(desk, config):
    first, second = desk(config), desk(config)
    session = first.client.request("session.open")["session"]
    first.run("x = [1]", session=session, tools=[])
    outcome = first.run("import random\nawait refund(n=random.random())\nx += [2]", session=session)
    assert second.resume(outcome)["status"] == "ok"
    assert refusal(lambda: first.run("x", session=session, tools=[]))[0] == UNKNOWN_SESSION
    assert second.run("x", session=session, tools=[])["result"] == [1, 2]


def test_closing_a_session_cancels_its_paused_call_after_a_restart(desk, ledger):
    first = desk()
    session = first.client.request("session.open")["session"]
    outcome = first.run("await refund()", session=session)
    first.kill()
    second = desk()
    second.client.request("session.close", session=session)
    assert refusal(lambda: second.resume(outcome))[0] == NOT_PAUSED and not ledger


def test_a_host_file_may_go_while_the_code_is_asked_about(desk, tmp_path):
    one = desk(ABOUT_THE_CODE)
    (tmp_path / "upload").write_text("sent")
    session = one.client.request("session.open")["session"]
    files = [{"path": "a", "host": str(tmp_path / "upload")}]
    outcome = one.run("open('a').read()", session=session, files=files)
    (tmp_path / "upload").unlink()
    assert one.resume(outcome)["result"] == "sent"


@pytest.mark.parametrize("may_pause", [True, False])
def test_a_clock_that_an_earlier_call_imported_by_name_is_repeated(desk, may_pause):
    first = desk()
    session = first.client.request("session.open")["session"]
    first.run(
        "from time import time as now\nfrom uuid import uuid1", session=session, pause=may_pause
    )
    outcome = first.run("x = [now(), str(uuid1())]\nawait refund(x=x)\nx", session=session)
    ended = desk().resume(outcome)
    assert [{"x": ended.get("result")}] == asked(outcome), ended["text"]
