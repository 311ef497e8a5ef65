"""What is particular to PydanticAI."""

import pytest
import shop
from codeward.pydantic_ai import Codeward
from pydantic_ai import (
    ApprovalRequired,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelRetry,
    RunContext,
    Tool,
    ToolApproved,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, PrepareTools
from pydantic_ai.mcp import MCPToolset
from shop import MADE, User
from shop_pydantic_ai import SAVED, Shop

BOTH = """import asyncio
await asyncio.gather(refund(amount=1), refund(amount=2), return_exceptions=True)"""


def asks_from_within(ctx: RunContext) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return shop.note("within")


def not_negative(ctx, amount):
    if amount < 0:
        raise ModelRetry("no negative tips")


def no_swearing(ctx, *, call, tool_def, args):
    if args.get("text") == "darn":
        raise ModelRetry("mind your language")
    return args


def only_for_ann(ctx, tools):
    return [tool for tool in tools if tool.name != "whoami" or ctx.deps.name == "ann"]


@pytest.fixture(scope="module")
def agent(settings):
    gated = FunctionToolset([shop.pay]).approval_required(lambda _, tool, __: tool.name == "pay")
    agent = Shop(
        False,
        settings,
        tools=[asks_from_within, Tool(shop.pay, name="tip", args_validator=not_negative)],
        toolsets=[lambda ctx: gated.prefixed("bank")],
        capabilities=[Hooks(before_tool_execute=no_swearing), PrepareTools(only_for_ann)],
    )
    with agent.adapter:
        yield agent


def test_validators_and_hooks_guard_calls_from_code(agent, ann):
    refused = ["await tip(amount=-1)", "await note(text='darn')"]
    told = agent.say(ann, *refused, "await tip(amount=1); await note(text='dear')").told
    assert "no negative tips" in told[0] and "mind your language" in told[1]
    assert MADE == ["pay 1", "dear"]


def test_a_tool_that_is_not_prepared_for_a_user_is_not_there(agent, ann):
    assert "ann" in agent.say(ann, "await whoami()").told[0]
    assert "NameError" in agent.say(User("bo", "bo's"), "await whoami()").told[0]
    assert "whoami" not in agent.shown["execute_code"]


def test_a_gate_is_found_under_other_toolsets(agent, ann):
    turn = agent.say(ann, "await bank_pay(amount=1)")
    assert (turn.questions, MADE) == ([("bank_pay", {"amount": 1})], [])
    agent.answer(ann, turn.saved, True)
    assert MADE == ["pay 1"]


def test_a_tool_that_asks_from_within_is_not_approved_by_another_yes(agent, ann):
    turn = agent.say(ann, "await refund(amount=1); await asks_from_within()")
    assert "stopped to wait for a person" in agent.answer(ann, turn.saved, True).told[0]
    assert MADE == ["refund 1"]


def test_calls_from_code_count_against_the_limit(agent, ann):
    code = "for n in 'abcde':\n  try: await note(text=n)\n  except ToolError: pass"
    with pytest.raises(UsageLimitExceeded, match="tool_calls_limit of 3"):
        agent.say(ann, code, usage_limits=UsageLimits(tool_calls_limit=3))
    assert MADE == ["a", "b"]


def test_single_questions_can_be_denied(agent, ann):
    turn = agent.say(ann, BOTH)
    [(call, shown)] = agent.result.output.metadata.items()
    deny = [it["id"] for it in shown["questions"] if it["args"] == {"amount": 1}]
    results = DeferredToolResults(approvals={call: True}, metadata={call: {"deny": deny}})
    agent.answer(ann, turn.saved, True, deferred_tool_results=results)
    assert MADE == ["refund 2"]


def test_an_edit_is_a_no(agent, ann):
    turn = agent.say(ann, "await refund(amount=1)")
    edit = ToolApproved(override_args={"code": "await note(text='edited')"})
    assert "cannot be changed" in agent.answer(ann, turn.saved, edit).told[0]
    assert MADE == []


def test_a_history_without_metadata_runs_nothing_unless_the_answer_brings_it(agent, ann):
    agent.say(ann, "await note(text='first'); await refund(amount=1)")
    requests, history = agent.result.output, agent.result.all_messages()
    history[-1].metadata = None
    saved = SAVED.dump_json(
        (ModelMessagesTypeAdapter.dump_json(history).decode(), list(requests.metadata))
    )
    assert "belongs to no paused program" in agent.answer(ann, saved, True).told[0]
    assert MADE == ["first"]
    results = requests.build_results(approve_all=True, metadata=requests.metadata)
    agent.answer(ann, saved, True, deferred_tool_results=results)
    assert MADE == ["first", "refund 1"]


def test_a_handler_is_asked_about_each_call_and_cannot_approve_one_unseen(settings, ann):
    def all_but_two(ctx, requests):
        calls = [call for call in requests.approvals if call.args != {"amount": 2}]
        return requests.build_results(approvals={call.tool_call_id: True for call in calls})

    agent = Shop(True, settings, capabilities=[HandleDeferredToolCalls(all_but_two)])
    with agent.adapter:
        turn = agent.say(ann, "for n in (1, 2, 3): await refund(amount=n)")
        assert (turn.questions, MADE) == ([("refund", {"amount": 2})], ["refund 1"])
        assert agent.answer(ann, turn.saved, True).questions == []
    assert MADE == ["refund 1", "refund 2", "refund 3"]


def test_mcp_tools_and_a_choice_of_tools(settings, ann):
    chosen = settings | {"tools": ["stock", "price", "photo"]}
    agent = Shop(True, chosen, toolsets=[MCPToolset(shop.mcp_server())])
    with agent.adapter:
        turn = agent.say(ann, shop.USE_THE_SERVER)
    assert "we sell no cake\n10.5" in turn.told[0] and turn.images == [shop.PNG]
    assert "def price(*, item: str) -> float" in agent.shown["execute_code"]
    assert "note" in agent.shown and "price" not in agent.shown


def test_tools_themselves_are_refused_in_place_of_names():
    with pytest.raises(TypeError, match="give the tools themselves to the agent"):
        Codeward([shop.note])
