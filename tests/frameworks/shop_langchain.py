"""The shop's agent in LangChain."""

import asyncio
import base64

import shop
from codeward.langchain import Codeward
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command


def whoami(runtime: ToolRuntime[shop.User]) -> str:
    """The user's name."""
    return runtime.context.name


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        last = max(index for index, message in enumerate(messages) if message.type == "human")
        calls = shop.next_calls(messages[last].text, sum(it.type == "ai" for it in messages[last:]))
        calls = [{"name": "execute_code", "args": arguments, "id": id} for id, arguments in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


class Shop:
    def __init__(self, is_async, settings, *, tools=(), middleware=()):
        self.is_async = is_async
        self.checkpoints = settings["store"]["url"].removeprefix("sqlite:") + "-checkpoints"
        large = {
            "allowed_decisions": ["approve"],
            "when": lambda it: it.tool_call["args"]["amount"] > 100,
        }
        review = HumanInTheLoopMiddleware({"refund": True, "pay": large})
        tools = [shop.note, shop.refund, shop.pay, shop.invoice, shop.broken, whoami, *tools]
        self.adapter = Codeward(tools, middleware=[review, *middleware], **settings)
        self.shown = {self.adapter.tool.name: self.adapter.tool.description}

    def graph(self, saver):
        tools = [self.adapter.tool]
        return create_agent(Scripted(), tools, checkpointer=saver, context_schema=shop.User)

    def say(self, user, *turns):
        return self.run(user, {"messages": [("user", shop.prompt(*turns))]})

    def answer(self, user, saved, approved, reason=""):
        decision = {"type": "approve"} if approved else {"type": "reject", "message": reason}
        return self.run(user, Command(resume={"decisions": [decision] * int(saved)}))

    def run(self, user, given):
        config = {"configurable": {"thread_id": user.conversation}}

        async def run_async():
            async with AsyncSqliteSaver.from_conn_string(self.checkpoints) as saver:
                return await self.graph(saver).ainvoke(given, config, context=user)

        if self.is_async:
            return turn_of(asyncio.run(run_async()))
        with SqliteSaver.from_conn_string(self.checkpoints) as saver:
            return turn_of(self.graph(saver).invoke(given, config, context=user))


def turn_of(state):
    results = [message for message in state["messages"] if message.type == "tool"]
    blocks = [block for message in results for block in message.content_blocks]
    asked = [it for each in state.get("__interrupt__", ()) for it in each.value["action_requests"]]
    return shop.Turn(
        [str(message.text) for message in results],
        [base64.b64decode(block["base64"]) for block in blocks if block["type"] == "image"],
        [(it["name"], it["args"]) for it in asked],
        str(len(asked)),  # All else is with the checkpointer.
    )
