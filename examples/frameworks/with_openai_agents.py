"""An OpenAI Agents SDK agent whose code pauses for approval. Needs the `openai-agents` extra.

A script stands in for the model, so that this runs without a key.
"""

import json

from agents import Agent, RunContextWrapper, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from codeward.openai_agents import Codeward

CODE = """
for order in await late_orders():
    print(await refund(order=order, amount=12.5))
"""


@function_tool
def late_orders(ctx: RunContextWrapper[str]) -> list[int]:
    """The customer's orders that came late."""
    return {"ann": [3]}.get(ctx.context, [])


@function_tool(needs_approval=True)
def refund(order: int, amount: float) -> str:
    """Send money back."""
    return f"refunded {amount:.2f} on order {order}"


set_tracing_disabled(True)
call = function_call("execute_code", {"code": CODE}, call_id="1")
model = ScriptedModel([[call], [assistant_message("Done.")]])

code = Codeward([late_orders, refund], conversation=lambda ctx: f"{ctx.context}'s chat")
agent = Agent[str]("support", model=model, tools=[code.tool])

result = Runner.run_sync(agent, "Refund my late orders.", context="ann")
while result.interruptions:
    state = result.to_state()
    for question in result.interruptions:
        print("approving", question.name, json.loads(question.arguments or "{}"))
        state.approve(question)
    result = Runner.run_sync(agent, state)
print(result.to_input_list()[-2].get("output"))
