"""What is particular to the OpenAI Agents SDK."""

import asyncio

import pytest
import shop
from agents import (
    AgentHooks,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailTripwireTriggered,
    WebSearchTool,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStdio
from codeward.openai_agents import Codeward
from shop import MADE, User
from shop_openai_agents import Shop, turn_of


@tool_input_guardrail
def polite(data):
    if "bomb" in data.context.tool_arguments:
        return ToolGuardrailFunctionOutput.raise_exception()
    if "darn" in data.context.tool_arguments:
        return ToolGuardrailFunctionOutput.reject_content("mind your language")
    return ToolGuardrailFunctionOutput.allow()


@tool_output_guardrail
def discreet(data):
    if "hunter2" in data.output:
        return ToolGuardrailFunctionOutput.reject_content("that is a secret")
    return ToolGuardrailFunctionOutput.allow()


@function_tool(timeout=0.01)
async def hang() -> None:
    await asyncio.Event().wait()


@pytest.fixture(scope="module")
def agent(settings):
    guards = {"tool_input_guardrails": [polite], "tool_output_guardrails": [discreet]}
    tools = [
        hang,
        function_tool(shop.note, name_override="post", **guards),
        function_tool(
            shop.pay, name_override="wire", is_enabled=lambda c, _: c.context.name == "ann"
        ),
        function_tool(
            shop.broken, name_override="down", failure_error_function=lambda *_: "try later"
        ),
    ]
    agent = Shop(True, settings, tools=tools, conversation=None)
    with agent.adapter:
        yield agent


def test_guardrails_judge_calls_from_code(agent, ann):
    told = agent.say(ann, "await post(text='darn')", "x = await post(text='hunter' + '2')").told
    assert "mind your language" in told[0]
    assert "that is a secret" in told[1] and "hunter2" not in told[1]
    assert MADE == ["hunter2"]


@pytest.mark.parametrize("pauses", [False, True])
def test_a_tripwire_ends_the_agent_s_run_though_the_code_catches_it(agent, ann, pauses):
    code = "try: await post(text='bomb')\nexcept ToolError: await note(text='after')"
    with pytest.raises(ToolInputGuardrailTripwireTriggered):
        turn = agent.say(ann, "await refund(amount=1)\n" * pauses + code)
        agent.answer(ann, turn.saved, True)
    assert MADE == ["refund 1"] * pauses


def test_a_tool_that_is_not_enabled_for_a_user_is_not_there(agent, ann):
    assert (
        "wire: Pay" in agent.say(ann, "print(await find_tools(''))", "await wire(amount=1)").told[0]
    )
    assert "NameError" in agent.say(User("bo", "bo's"), "await wire(amount=2)").told[0]
    assert "wire" not in agent.shown["execute_code"] and "find_tools" in agent.shown["execute_code"]
    assert MADE == ["pay 1"]


def test_a_tool_s_own_failure_text_is_an_exception(agent, ann):
    assert (
        "try later" in agent.say(ann, "try: await down()\nexcept ToolError as e: print(e)").told[0]
    )


def test_a_tool_s_timeout_is_an_exception_and_the_agent_s_hooks_see_the_call(
    agent, ann, monkeypatch
):
    class Watching(AgentHooks):
        async def on_tool_start(self, context, agent, tool):
            MADE.append(tool.name)

    monkeypatch.setattr(agent.agent, "hooks", Watching())
    assert "hang failed: ToolTimeoutError" in agent.say(ann, "await hang()").told[0]
    assert MADE == ["execute_code", "hang"]


def test_always_approve_holds_for_one_tool_in_one_program(agent, ann):
    code = "await refund(amount=1); await refund(amount=2); await pay(amount=500)"
    agent.say(ann, code, "await refund(amount=3)")
    asked = []
    while agent.result.interruptions:
        state, [question] = agent.result.to_state(), agent.result.interruptions
        asked.append(question.arguments)
        state.approve(question, always_approve=True)
        agent.run(ann, state)
    assert asked == ['{"amount": 1}', '{"amount": 500}', '{"amount": 3}']
    assert MADE == ["refund 1", "refund 2", "pay 500", "refund 3"]


def test_without_a_name_a_session_lasts_for_one_run_and_its_pauses(agent, ann):
    turn = agent.say(ann, "x = 21", "await refund(amount=1)", "x * 2")
    assert "42" in agent.answer(ann, turn.saved, True).told[-1]
    assert "NameError" in agent.say(ann, "x").told[-1]


def test_a_streamed_run_with_a_model_in_its_config_pauses_and_goes_on(agent, ann):
    async def stream(given, **options):
        result = Runner.run_streamed(agent.agent, given, run_config=config, **options)
        async for _ in result.stream_events():
            pass
        return result

    async def talk():
        code = "import asyncio\nawait asyncio.gather(refund(amount=1), refund(amount=2))"
        result = await stream(shop.prompt(code), context=ann)
        for _ in range(2):  # One answer at a time.
            state, question = result.to_state(), result.interruptions[0]
            assert "refund" in question.raw_item.reason
            state.approve(question)
            result = await stream(state)
        return result

    config = RunConfig(model=agent.agent.model)
    assert turn_of(asyncio.run(talk())).questions == []
    assert sorted(MADE) == ["refund 1", "refund 2"]


def test_mcp_tools_keep_their_types_and_marks(settings, ann):
    async def talk():
        command = {"command": shop.SERVER[0], "args": shop.SERVER[1:]}
        marks = {"require_approval": {"price": "always"}, "client_session_timeout_seconds": 60}
        async with MCPServerStdio(command, **marks) as server:
            agent = Shop(True, settings, mcp_servers=[server])
            async with agent.adapter:
                result = await Runner.run(
                    agent.agent, shop.prompt(shop.USE_THE_SERVER), context=ann
                )
                assert turn_of(result).questions == [("price", {"item": "tea"})]
                state = result.to_state()
                state.approve(result.interruptions[0])
                return agent.shown, turn_of(await Runner.run(agent.agent, state))

    shown, turn = asyncio.run(talk())
    assert "we sell no cake\n10.5" in turn.told[0] and turn.images == [shop.PNG]
    assert "def price(*, item: str) -> float" in shown["execute_code"]


def test_a_hosted_tool_is_refused(settings):
    with pytest.raises(TypeError, match="only function tools"):
        Codeward([WebSearchTool()], **settings)
