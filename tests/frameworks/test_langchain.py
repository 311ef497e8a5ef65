"""What is particular to LangChain and LangGraph."""

import asyncio
import dataclasses
from typing import Annotated

import pytest
import shop
from codeward.langchain import Codeward
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
)
from langchain.tools import BaseTool, InjectedState, InjectedToolCallId, tool
from langchain_core.messages import ToolMessage
from langchain_core.tools import Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import ValidationError
from shop import MADE, User
from shop_langchain import Scripted, Shop, turn_of


def count_messages(state: Annotated[dict, InjectedState]) -> int:
    """How long the conversation is."""
    return len(state["messages"])


def asks_from_within() -> str:
    """Interrupts."""
    return shop.note(str(interrupt("may I?")))


def updates(call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Changes the graph's state."""
    return Command(update={"messages": [ToolMessage("updated", tool_call_id=call_id)]})


def account() -> dict:
    """Holds a secret."""
    return {"key": "hunter2"}


class Halve(BaseTool):
    name: str = "halve"
    description: str = "Half of a number."

    def _run(self, number: int) -> float:
        return number / 2


class Censor(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return self.refusal(request) or self.redacted(handler(request))

    async def awrap_tool_call(self, request, handler):
        return self.refusal(request) or self.redacted(await handler(request))

    def refusal(self, request):
        if request.tool_call["args"].get("text") == "darn":
            call_id = request.tool_call["id"]
            return ToolMessage("mind your language", tool_call_id=call_id, status="error")

    def redacted(self, message):
        if isinstance(message, ToolMessage):
            message.content = message.content.replace("hunter2", "hidden")
        return message


@dataclasses.dataclass
class OneNode:
    """A graph of one's own, in which one node makes all the calls of a turn."""

    tools: list

    def __call__(self, saver):
        graph = StateGraph(MessagesState, context_schema=User)
        graph.add_node("model", lambda state: {"messages": Scripted().invoke(state["messages"])})
        graph.add_node("tools", ToolNode(self.tools))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(saver)


@pytest.fixture(scope="module")
def started(settings):
    tools = [count_messages, asks_from_within, updates, account, Halve()]
    tools.append(Tool("shout", str.upper, "Takes one text."))
    agent = Shop(False, settings, tools=tools, middleware=[Censor()])
    with agent.adapter:
        yield agent


def test_state_is_injected_and_a_tool_may_be_a_class(agent, ann):
    assert (
        "[2, 1.5]"
        in agent.say(ann, "print([await count_messages(), await halve(number=3)])").told[0]
    )
    assert "def halve(*, number: int) -> float" in agent.shown["execute_code"]


def test_a_tool_of_one_text_takes_it_by_name(agent, ann):
    assert "HELLO" in agent.say(ann, "await shout(tool_input='hello')").told[0]


def test_middleware_guards_calls_and_rewrites_answers(agent, ann):
    told = agent.say(
        ann, "await note(text='darn')", "await note(text=(await account())['key'])"
    ).told
    assert "mind your language" in told[0]
    assert MADE == ["hidden"]


def test_a_tool_s_own_interrupt_does_not_take_another_answer(agent, ann):
    turn = agent.say(ann, "await refund(amount=1); await asks_from_within()")
    assert "stopped to wait for a person" in agent.answer(ann, turn.saved, True).told[0]
    assert MADE == ["refund 1"]


def test_a_command_is_not_dropped_in_silence(agent, ann):
    assert "code cannot update the graph" in agent.say(ann, "await updates()").told[0]


def test_a_wrong_answer_can_be_given_again(agent, ann):
    turn = agent.say(ann, "await refund(amount=1)")
    for decisions in ([], [{"type": "edit"}], [{"type": "approve"}] * 2):
        with pytest.raises(ValidationError):
            agent.run(ann, Command(resume={"decisions": decisions}))
    assert MADE == []
    agent.answer(ann, turn.saved, True)
    assert MADE == ["refund 1"]


def test_a_node_that_runs_again_repeats_none_of_its_calls(agent, ann, monkeypatch):
    monkeypatch.setattr(agent, "graph", OneNode([agent.adapter.tool]))
    notes = [f"await note(text='{number}')" for number in range(8)]
    calls = [*notes[:4], "await refund(amount=1); await refund(amount=2)", *notes[4:]]
    # The calls start in any order, and only a note that comes before the pause could be repeated.
    for attempt in range(20):
        user = type(ann)(name=ann.name, conversation=f"{ann.conversation}-{attempt}")
        MADE.clear()
        turn = agent.say(user, calls)
        while turn.questions:
            turn = agent.answer(user, turn.saved, True)
        ran = [text for text in turn.told if "Nothing was run" not in text]
        assert len(turn.told) == 9 and len(set(MADE)) == len(MADE) == len(ran) + 1
        assert [it for it in MADE if "refund" in it] == ["refund 1", "refund 2"]
        if len(MADE) > 2:
            break
    assert len(MADE) > 2


def test_without_a_checkpointer_the_answer_is_no(started, ann):
    said = {"messages": [("user", shop.prompt("await note(text='a'); await refund(amount=1)"))]}
    [told] = turn_of(started.graph(None).invoke(said, context=ann)).told
    assert "the graph has no checkpointer" in told and MADE == ["a"]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_review_that_only_the_agent_has_is_not_bypassed_in_silence(settings, ann, mode):
    review = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode)
    said = {"messages": [("user", shop.prompt("await refund(amount=1)"))]}
    with Codeward([shop.refund], **settings) as code:
        with pytest.raises(TypeError, match="cannot see calls from code"):
            create_agent(Scripted(), [code.tool], middleware=[review]).invoke(said)
        assert MADE == []
        create_agent(Scripted(), [code.tool]).invoke(said)
        assert MADE == ["refund 1"]


def test_the_tool_works_outside_a_graph(started):
    assert "1.5" in started.adapter.tool.invoke({"code": "await halve(number=3)"})


@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_mcp_tools(settings):
    from langchain.mcp import MCPAdapter

    async def talk():
        async with MCPAdapter(shop.mcp_server()) as server:
            async with Codeward(await server.list_tools(), **settings) as code:
                agent = create_agent(Scripted(), [code.tool], checkpointer=InMemorySaver())
                said = {"messages": [("user", shop.prompt(shop.USE_THE_SERVER))]}
                return turn_of(await agent.ainvoke(said, {"configurable": {"thread_id": 1}}))

    turn = asyncio.run(talk())
    assert "we sell no cake\n10.5" in turn.told[0] and turn.images == [shop.PNG]


@pytest.mark.parametrize(
    ("middleware", "cause"),
    [
        (ModelCallLimitMiddleware(run_limit=1), "would guard nothing"),
        (HumanInTheLoopMiddleware({"note": {"allowed_decisions": ["respond"]}}), "may approve"),
    ],
)
def test_a_guard_that_could_not_hold_is_refused(settings, middleware, cause):
    with pytest.raises(TypeError, match=cause):
        Codeward([tool(shop.note)], middleware=[middleware], **settings)
