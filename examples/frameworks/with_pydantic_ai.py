"""A PydanticAI agent whose code pauses for approval. Needs the `pydantic-ai` extra.

A script stands in for the model, so that this runs without a key.
"""

from codeward.pydantic_ai import Codeward
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessage,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel

CODE = """
for order in await late_orders():
    print(await refund(order=order, amount=12.5))
"""


def late_orders(ctx: RunContext[str]) -> list[int]:
    """The customer's orders that came late."""
    return {"ann": [3]}.get(ctx.deps, [])


def refund(order: int, amount: float) -> str:
    """Send money back."""
    return f"refunded {amount:.2f} on order {order}"


def model(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    if isinstance(last := messages[-1].parts[-1], ToolReturnPart):
        return ModelResponse([TextPart(str(last.content))])
    return ModelResponse([ToolCallPart("execute_code", {"code": CODE})])


agent: Agent[str, str | DeferredToolRequests] = Agent(
    FunctionModel(model),
    deps_type=str,
    output_type=[str, DeferredToolRequests],
    tools=[late_orders, Tool(refund, requires_approval=True)],
    capabilities=[Codeward()],
)

result = agent.run_sync("Refund my late orders.", deps="ann")
while isinstance(requests := result.output, DeferredToolRequests):
    for call in requests.approvals:
        for question in requests.metadata[call.tool_call_id]["questions"]:
            print("approving", question["name"], question["args"])
    answers = requests.build_results(approve_all=True)
    history = result.all_messages()
    result = agent.run_sync(message_history=history, deferred_tool_results=answers, deps="ann")
print(result.output)
