"""A LangChain agent whose code pauses for approval. Needs the `langchain` extra.

A script stands in for the model, so that this runs without a key.
"""

from dataclasses import dataclass
from typing import Any

from codeward.langchain import Codeward
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

CODE = """
for order in await late_orders():
    print(await refund(order=order, amount=12.5))
"""


@dataclass
class Customer:
    name: str


@tool
def late_orders(runtime: ToolRuntime[Customer]) -> list[int]:
    """The customer's orders that came late."""
    return {"ann": [3]}.get(runtime.context.name, [])


@tool
def refund(order: int, amount: float) -> str:
    """Send money back."""
    return f"refunded {amount:.2f} on order {order}"


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, *tools: Any, **options: Any) -> Any:
        return self


call = {"name": "execute_code", "args": {"code": CODE}, "id": "1"}
model = Scripted(responses=[AIMessage("", tool_calls=[call]), AIMessage("Done.")])

code = Codeward([late_orders, refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])
agent = create_agent(model, [code.tool], checkpointer=InMemorySaver(), context_schema=Customer)

ann = Customer("ann")
config: RunnableConfig = {"configurable": {"thread_id": "ann's chat"}}
state = agent.invoke({"messages": [HumanMessage("Refund my late orders.")]}, config, context=ann)
while "__interrupt__" in state:
    questions = state["__interrupt__"][0].value["action_requests"]
    for question in questions:
        print("approving", question["name"], question["args"])
    answers = {"decisions": [{"type": "approve"} for _ in questions]}
    state = agent.invoke(Command(resume=answers), config, context=ann)
print(state["messages"][-2].text)
