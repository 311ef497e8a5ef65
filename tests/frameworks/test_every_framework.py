"""What holds in each framework, through its real agent loop, sync and async."""

import importlib
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import shop
from shop import MADE, User

FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents"]
ROOT = Path(__file__).parents[2]
RULE = {"id": "seven", "on": "call", "then": "ask", "message": "an unlucky sum"}
RULE["when"] = 'tool == "pay" && args.amount == 7'


def start(framework, is_async, settings):
    return importlib.import_module(f"shop_{framework}").Shop(is_async, settings)


@pytest.fixture(scope="module", params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture(scope="module")
def started(framework, settings):
    def own_file(context):
        user = getattr(context, "deps", None) or context.context
        return {"files": {"mine.txt": user.name.encode()}}

    policies = {"rules": {"settings": {"rule": [RULE]}}}
    agent = start(framework, False, settings | {"policies": policies, "run_options": own_file})
    with agent.adapter:
        yield agent


def test_tools_keep_their_types_and_defaults(agent, ann):
    code = """import datetime
bill = await invoice(sent=datetime.date(2027, 1, 1))
print(repr(bill["due"]), repr(bill["total"]))"""
    assert "datetime.date(2027, 1, 31) Decimal('1.10')" in agent.say(ann, code).told[0]
    assert list(agent.shown) == ["execute_code"]
    assert "days: int = 30) -> Invoice" in agent.shown["execute_code"]


def test_the_run_context_reaches_a_tool_and_not_the_model(agent, ann):
    told = agent.say(ann, "(await whoami()).upper()", "await whoami(ctx=1, runtime=1)").told
    assert "ANN" in told[0] and "ToolError" in told[1] and "ann" not in told[1].split()
    assert "def whoami() -> str" in agent.shown["execute_code"]


def test_a_failure_is_an_exception_that_keeps_its_secret(agent, ann):
    told = agent.say(ann, "await broken()", "await invoice(sent='soon')").told
    assert "ToolError" in told[0] and "RuntimeError" in told[0] and "hunter2" not in told[0]
    assert "sent: Input should be a valid date" in told[1]


def test_an_image_comes_back_as_an_image(agent, ann):
    turn = agent.say(ann, f"open('chart.png', 'wb').write({shop.PNG!r})")
    assert turn.images == [shop.PNG] and "chart.png" in turn.told[0]


def test_each_conversation_has_a_session_and_files_of_its_own(agent, ann):
    bo, read = User("bo", uuid.uuid4().hex), "print(open('mine.txt').read() * 2); print(x)"
    agent.say(ann, "x = 6 * 7")
    assert "annann\n42" in agent.say(ann, read).told[-1]
    other = agent.say(bo, read).told[-1]
    assert "bobo" in other and "NameError" in other
    agent.adapter.end_conversation(bo.conversation)
    agent.adapter.end_conversation(ann.conversation)
    assert "NameError" in agent.say(ann, read).told[-1]


def test_a_marked_tool_pauses_for_each_call_and_nothing_is_repeated(agent, ann):
    code = "x = 2; await note(text='first'); await refund(amount=5); await refund(amount=6)"
    turn = agent.say(ann, code, "x * 21")
    assert (turn.questions, turn.told, MADE) == ([("refund", {"amount": 5})], [], ["first"])
    turn = agent.answer(ann, turn.saved, True)
    assert (turn.questions, MADE) == ([("refund", {"amount": 6})], ["first", "refund 5"])
    turn = agent.answer(ann, turn.saved, True)
    assert (turn.questions, MADE) == ([], ["first", "refund 5", "refund 6"])
    assert "refund 6" in turn.told[0] and "42" in turn.told[1]


def test_after_a_no_the_model_learns_why_and_what_was_done_before(agent, ann):
    turn = agent.say(ann, "print(await note(text='first' * 2))\nawait refund(amount=5)")
    [told] = agent.answer(ann, turn.saved, False, "not on a Sunday").told
    assert "firstfirst" in told and "not on a Sunday" in told
    assert MADE == ["firstfirst"]


def test_calls_that_wait_together_are_asked_together(agent, ann):
    turn = agent.say(ann, "import asyncio\nawait asyncio.gather(refund(amount=1), pay(amount=200))")
    assert sorted(turn.questions) == [("pay", {"amount": 200}), ("refund", {"amount": 1})]
    assert agent.answer(ann, turn.saved, True).questions == []
    assert sorted(MADE) == ["pay 200", "refund 1"]


def test_a_condition_asks_only_about_the_calls_that_meet_it(agent, ann):
    turn = agent.say(ann, "await pay(amount=5); await pay(amount=500)")
    assert (turn.questions, MADE) == ([("pay", {"amount": 500})], ["pay 5"])
    agent.answer(ann, turn.saved, True)
    assert MADE == ["pay 5", "pay 500"]


def test_a_condition_does_not_answer_for_a_policy(agent, ann):
    turn = agent.say(ann, "await pay(amount=7)")
    assert (turn.questions, MADE) == ([("pay", {"amount": 7})], [])
    agent.answer(ann, turn.saved, True)
    assert MADE == ["pay 7"]


def test_two_programs_of_one_turn_do_not_cancel_each_other(agent, ann):
    turn = agent.say(ann, ["await refund(amount=1)", "await refund(amount=2)"])
    [(_, arguments)] = turn.questions
    told = agent.answer(ann, turn.saved, True).told
    assert MADE == [f"refund {arguments['amount']}"]
    assert sorted("Nothing was run" in text for text in told) == [False, True]


def test_an_answer_that_is_sent_twice_makes_the_call_once(agent, ann):
    saved = agent.say(ann, "await note(text='first'); await refund(amount=5)").saved
    agent.answer(ann, saved, True)
    assert agent.answer(ann, saved, True).questions == []
    assert MADE == ["first", "refund 5"]


def test_a_conversation_goes_on_past_a_question_that_was_never_answered(agent, ann):
    agent.say(ann, "x = 21")
    histories = dict(getattr(agent, "histories", {}))
    assert agent.say(ann, "await refund(amount=5)").questions
    agent.histories = histories
    assert "42" in agent.say(ann, "x * 2").told[-1]
    assert MADE == []


def test_a_question_about_the_whole_run_shows_its_code(framework, settings, ann):
    always = {"policies": {"approval": {"settings": {"ask": "always"}}}}
    agent = start(framework, False, settings | always)
    with agent.adapter:
        turn = agent.say(ann, "await pay(amount=500)")
        assert (turn.questions, MADE) == ([("execute_code", {"code": "await pay(amount=500)"})], [])
        assert agent.answer(ann, turn.saved, True).questions == []
        assert MADE == ["pay 500"]
        pid = agent.adapter._runner.pid
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_tool_from_the_runner_s_configuration_is_asked_about_too(framework, settings, ann):
    echo = {"argv": ["/bin/cat"], "description": "Echo.", "requires_approval": True}
    agent = start(framework, False, settings | {"configured_tools": {"command": {"echo": echo}}})
    with agent.adapter:
        turn = agent.say(ann, "(await echo(n=21))['n'] * 2")
        configured = ("execute_code", {"tool": "echo", "arguments": {"n": 21}})
        assert turn.questions == [
            configured if framework == "openai_agents" else ("echo", {"n": 21})
        ]
        assert "42" in agent.answer(ann, turn.saved, True).told[0]


def test_the_answer_can_come_in_a_new_process(framework, settings, ann):
    first = start(framework, False, settings)
    code = "a = await note(text='first'); await refund(amount=5); print(x, a, await whoami())"
    with first.adapter:
        turn = first.say(ann, "x = 6 * 7", code)
    assert MADE == ["first"]
    answer = f"""
import json, sys, shop, shop_{framework}
settings, user, saved = json.load(sys.stdin)
agent = shop_{framework}.Shop(True, settings)
with agent.adapter:
    print(json.dumps([agent.answer(shop.User(**user), saved, True).told[-1], shop.MADE]))"""
    told, made = json.loads(run_python("-c", answer, typed=[settings, vars(ann), turn.saved]))
    assert "42 first ann" in told
    assert made == ["refund 5"]


def test_the_example_runs(framework, codeward, settings, tmp_path):
    example = ROOT / f"examples/frameworks/with_{framework}.py"
    found = {"CODEWARD_BIN": codeward.path, "XDG_STATE_HOME": str(tmp_path)}
    printed = run_python(example, **found)
    assert "approving refund {'order': 3, 'amount': 12.5}" in printed
    assert "refunded 12.50 on order 3" in printed


def run_python(*arguments, typed=None, **variables):
    path = os.pathsep.join([str(ROOT / "clients/python"), str(Path(__file__).parent)])
    return subprocess.check_output(
        [sys.executable, *arguments],
        input=json.dumps(typed),
        env={**os.environ, "PYTHONPATH": path, **variables},
        text=True,
        timeout=120,
    )
