"""What the agents of all three frameworks share: their tools' work, and their model's script.

A prompt is JSON: for each turn of the model, the programs that it runs at once.
"""

import dataclasses
import datetime
import decimal
import json
import sys
import uuid

MADE = []
"""Every call that had an effect."""
PNG = b"\x89PNG\r\n\x1a\n and the rest"
SERVER = [sys.executable, __file__]


@dataclasses.dataclass
class User:
    name: str
    conversation: str = ""


@dataclasses.dataclass
class Invoice:
    due: datetime.date
    total: decimal.Decimal


@dataclasses.dataclass
class Turn:
    """How an agent's run ended."""

    told: list[str]
    """The text of each tool result that the model has read in the conversation."""
    images: list[bytes]
    questions: list[tuple[str, dict]]
    saved: str
    """The framework's own state, serialised."""


def note(text: str) -> str:
    """Write a note."""
    MADE.append(text)
    return text


def refund(amount: int) -> str:
    """Send money back."""
    return note(f"refund {amount}")


def pay(amount: int) -> str:
    """Pay a bill."""
    return note(f"pay {amount}")


def invoice(sent: datetime.date, days: int = 30) -> Invoice:
    """When an invoice is due."""
    return Invoice(sent + datetime.timedelta(days), decimal.Decimal("1.10"))


def broken() -> str:
    """Fails."""
    raise RuntimeError("the key is hunter2")


def prompt(*turns):
    return json.dumps([[turn] if isinstance(turn, str) else turn for turn in turns])


def next_calls(prompt, turns_taken):
    """The id and the arguments of each call of the model's next turn."""
    programs = [*json.loads(prompt), []][turns_taken]
    return [(uuid.uuid4().hex, {"code": code}) for code in programs]


def mcp_server():
    from mcp.server.mcpserver import Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    def stock(item: str) -> dict[str, int]:
        """How many are left."""
        if item != "tea":
            raise ToolError(f"we sell no {item}")
        return {"left": 3}

    @server.tool()
    def price(item: str) -> float:
        """What one costs."""
        return 3.5

    @server.tool()
    def photo() -> Image:
        """The shop."""
        return Image(data=PNG, format="png")

    return server


USE_THE_SERVER = """
try:
    await stock(item="cake")
except ToolError as error:
    print(error)
print((await stock(item="tea"))["left"] * await price(item="tea"))
await photo()"""

if __name__ == "__main__":
    mcp_server().run()
