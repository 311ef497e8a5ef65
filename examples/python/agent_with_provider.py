"""A Microsoft Agent Framework agent that acts by writing code, with the framework's approval flow.

Needs `pip install "codeward[agent-framework]"`. A script stands in for the model, so that no key
is needed: pass your own chat client instead.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
    tool,
)
from codeward.agent_framework import CodewardCodeActProvider

CODE = """
lost = await lost_orders()
await asyncio.gather(*(refund(order_id=order_id) for order_id in lost))
print(f"refunded {len(lost)} orders")
"""


class ScriptedModel(FunctionInvocationLayer[Any], BaseChatClient[Any]):
    """Calls `execute_code`, and then repeats what came back."""

    def _inner_get_response(
        self, *, messages: Sequence[Message], **_: Any
    ) -> Awaitable[ChatResponse]:
        async def respond() -> ChatResponse:
            results = [c for m in messages for c in m.contents if c.type == "function_result"]
            call = Content.from_function_call("call-1", "execute_code", arguments={"code": CODE})
            reply = Content.from_text(str(results[-1].result)) if results else call
            return ChatResponse(messages=[Message("assistant", [reply])])

        return respond()


@tool
def lost_orders() -> list[int]:
    """The numbers of the orders that never arrived."""
    return [1, 3]


@tool(approval_mode="always_require")
def refund(order_id: int) -> str:
    """Send the customer's money back."""
    return f"receipt for order {order_id}"


async def main() -> None:
    provider = CodewardCodeActProvider(tools=[lost_orders, refund], approval_mode="per_call")
    async with provider:
        agent = Agent(client=ScriptedModel(), context_providers=[provider])
        session = agent.create_session()
        response = await agent.run("Refund the lost orders.", session=session)
        while response.user_input_requests:
            answers = []
            for request in response.user_input_requests:
                call = request.function_call
                assert call
                approved = input(f"{call.name} {call.arguments!r}\nAllow it? [y/N] ") == "y"
                answers.append(request.to_function_approval_response(approved))
            response = await agent.run(Message("user", answers), session=session)
        print(response.text)


asyncio.run(main())
