"""Async tools called concurrently, output as it is printed, and approval for a single call."""

import asyncio

import codeward

TEMPERATURES = {"Oslo": 4.0, "Lisbon": 17.5, "Vienna": 9.0}

CODE = """
cities = ["Oslo", "Lisbon", "Vienna"]
readings = await asyncio.gather(*(temperature(city=city) for city in cities))
warmest = max(zip(readings, cities))[1]
print("warmest:", warmest)
for nights in (10, 3):
    try:
        print(await book(city=warmest, nights=nights))
        break
    except Exception as refusal:
        print(f"no booking for {nights} nights: {refusal}")
"""


async def temperature(city: str) -> float:
    """The temperature now, in degrees Celsius."""
    await asyncio.sleep(0.1)
    return TEMPERATURES[city]


@codeward.tool(requires_approval=True)
async def book(city: str, nights: int) -> str:
    """Book a hotel."""
    return f"booked {nights} nights in {city}"


async def approve(request: codeward.ApprovalRequest) -> bool:
    return request.arguments is not None and request.arguments["nights"] <= 5


async def main() -> None:
    async with codeward.AsyncRunner(
        policies={"approval": {"settings": {"ask": "per-call"}}}
    ) as runner:
        outcome = await runner.run(
            CODE,
            tools=[temperature, book],
            approve=approve,
            on_output=lambda stream, text: print(text, end=""),
        )
    print(outcome.status)


asyncio.run(main())
