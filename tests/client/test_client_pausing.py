"""Pausing, resuming, naming the approver, and saved sessions, through both runners."""

import json
import os
import signal

import pytest
from codeward import (
    Answer,
    Approval,
    Cancellation,
    InvalidRequest,
    NotPaused,
    Rule,
    UnknownSession,
    tool,
)

PER_CALL = {"approval": {"settings": {"ask": "per-call"}}}
PAY_TWICE = """
print("before")
paid = await asyncio.gather(pay(amount=1), pay(amount=2), return_exceptions=True)
print("after")
[str(each) for each in paid]
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    store = {"url": f"sqlite:{folder}/state.db"}
    return {"policies": PER_CALL, "store": store, "audit": {"path": folder / "audit.jsonl"}}


@pytest.fixture(scope="module")
def runner(make, settings):
    with make(**settings) as started:
        yield started


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay


def yes(outcome):
    return [Answer(question.id, True) for question in outcome.pending]


def test_a_run_pauses_with_its_questions_and_goes_on_with_the_answers(runner, pay, paid, settings):
    printed = []
    given = {"tools": [pay], "on_output": lambda _, text: printed.append(text)}
    waiting = runner.run(PAY_TWICE, pause=True, **given)
    first, second = waiting.pending
    assert (waiting.status, waiting.ok, paid) == ("paused", False, [])
    assert (first.tool, first.arguments, second.arguments) == ("pay", {"amount": 1}, {"amount": 2})
    assert first.rules == (Rule("approval", "call-needs-approval"),)
    assert str(first).startswith("pay({'amount': 1})\n")

    again = runner.resume(waiting.paused, [Answer(first.id, True, approver="ann")], **given)
    assert (again.paused, again.pending) == (waiting.paused, [second])
    answer = {"id": second.id, "approved": False, "reason": "one is enough"}
    done = runner.resume(waiting.paused, [answer], **given)
    assert (done.status, done.paused, done.pending, paid) == ("ok", None, [], [1])
    assert done.result[0] == "paid 1" and "one is enough" in done.result[1]
    assert done.stdout == "".join(printed) == "before\nafter\n"
    assert '"ann"' in settings["audit"]["path"].read_text()
    with pytest.raises(NotPaused):
        runner.resume(waiting.paused, [answer], **given)


def test_a_paused_run_outlives_its_runner(start, settings, pay, paid):
    runner = start(tools=[pay], **settings)
    waiting = runner.run(PAY_TWICE, pause=True)
    os.kill(runner.pid, signal.SIGKILL)
    done = runner.resume(waiting.paused, yes(waiting))
    assert (done.result, sorted(paid)) == (["paid 1", "paid 2"], [1, 2])


def test_a_bad_answer_is_named_and_the_run_still_waits(runner, pay, paid):
    waiting, cancel = runner.run("await pay(amount=1)", tools=[pay], pause=True), Cancellation()
    [asked] = waiting.pending
    for answers, error, named in [
        ([Answer("no-such-question", True)], InvalidRequest, "no-such-question"),
        ([Answer(asked.id, "no")], InvalidRequest, "boolean"),
        ([{"id": asked.id}], InvalidRequest, "approved"),
        ([Answer(asked.id, True, approver=7)], TypeError, "approver must be a str"),
        ([True], TypeError, "an Answer or a dict"),
        (Answer(asked.id, True), TypeError, "must be a list"),
    ]:
        with pytest.raises(error, match=named):
            runner.resume(waiting.paused, answers, tools=[pay])
    with pytest.raises(InvalidRequest, match="paused must be a str"):
        runner.resume(None, [])
    cancel.cancel()
    assert runner.resume(waiting.paused, yes(waiting), cancel=cancel).status == "cancelled"
    assert paid == []
    assert runner.resume(waiting.paused, yes(waiting), tools=[pay]).result == "paid 1"


def test_a_session_resumes_with_its_own_tools(runner, pay):
    with runner.session(tools=[pay], pause=True) as session:
        session.run("amount = 5")
        waiting = session.run("receipt = await pay(amount=amount)")
        assert session.resume(waiting.paused, yes(waiting)).ok
        assert session.run("receipt").result == "paid 5"


def test_many_tools_are_brought_again_by_name(start, settings, pay):
    many = [tool(name=f"t{n}", description="Counts. " * 40)(lambda: 0) for n in range(20)]
    waiting = start(**settings).run("await pay(amount=1)", tools=[pay, *many], pause=True)
    done = start(**settings).resume(waiting.paused, yes(waiting), tools=[pay, *many])
    assert done.result == "paid 1"


@pytest.mark.parametrize(
    ("decision", "approved"),
    [
        (Approval(True, "bo"), True),
        ({"approved": True, "approver": "bo"}, True),
        (Approval(False, "bo", "not today"), False),
        ({"approved": "yes", "approver": "bo", "reason": "not today"}, False),
    ],
)
def test_a_callback_can_say_who_decided_and_why(runner, pay, paid, settings, decision, approved):
    outcome = runner.run("await pay(amount=1)", tools=[pay], approve=lambda _: decision)
    assert (paid, "not today" in outcome.text) == ([1] * approved, not approved)
    lines = settings["audit"]["path"].read_text().splitlines()
    assert any(outcome.id in line and json.dumps("bo") in line for line in lines)


def test_a_malformed_decision_is_a_no(runner, pay, paid, caplog):
    outcome = runner.run("await pay(amount=1)", tools=[pay], approve=lambda _: Approval(True, 7))
    assert (outcome.status, paid) == ("error", []) and "approver must be a str" in caplog.text


def test_a_saved_session_opens_elsewhere_until_it_is_deleted(runner, start, settings):
    with runner.session() as session:
        session.run("x = 6\nrows = (n for n in range(3))\nopen('y.txt', 'w').write('7')")
        saved = session.save()
    assert saved.left_out == ["rows"]
    other = start(**settings)
    for snapshot in (saved, saved.snapshot):
        with other.session(snapshot=snapshot) as session:
            assert session.run("x *= int(open('y.txt').read())\nx").result == 42
    assert [other.delete_snapshot(saved), other.delete_snapshot(saved)] == [True, False]
    with pytest.raises(UnknownSession):
        other.session(snapshot=saved)


def test_a_session_is_taken_up_by_its_id(runner):
    with runner.session() as first:
        first.run("x = 6")
        assert runner.session(id=first.id).run("x * 7").result == 42
        with pytest.raises(TypeError, match="open already"):
            runner.session(id=first.id, inputs={"x": 1})
