"""Functions as tools, and a person's approval before code that can move money is run."""

from typing import Literal, TypedDict

import codeward


class Order(TypedDict):
    id: int
    status: Literal["delivered", "lost"]
    total: float


ORDERS: list[Order] = [
    {"id": 1, "status": "lost", "total": 25.0},
    {"id": 2, "status": "delivered", "total": 80.0},
    {"id": 3, "status": "lost", "total": 12.5},
]

# What a model might write, given `runner.describe(tools=...)` and "refund the lost orders".
CODE = """
lost = await find_orders(status="lost")
receipts = await asyncio.gather(*(refund(order_id=o["id"], amount=o["total"]) for o in lost))
print(f"refunded {len(receipts)} orders")
receipts
"""


def find_orders(status: Literal["delivered", "lost"]) -> list[Order]:
    """List the orders that have this status."""
    return [order for order in ORDERS if order["status"] == status]


@codeward.tool(requires_approval=True)
def refund(order_id: int, amount: float) -> str:
    """Send money back, and return the receipt."""
    return f"receipt for {amount:.2f} on order {order_id}"


def ask(request: codeward.ApprovalRequest) -> bool:
    return input(f"{request}\nRun it? [y/N] ") == "y"


with codeward.Runner() as runner:
    outcome = runner.run(CODE, tools=[find_orders, refund], approve=ask)

print(outcome.status, outcome.stdout, outcome.result, sep="\n")
