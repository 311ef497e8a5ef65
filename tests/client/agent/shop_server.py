"""An MCP server with one tool for each kind of answer."""

import os

from mcp.server.mcpserver import Image, MCPServer
from pydantic import BaseModel

server = MCPServer("shop")


class Order(BaseModel):
    id: int
    items: list[str]


@server.tool()
def order(id: int) -> Order:
    return Order(id=id, items=["tea"])


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(structured_output=False)
def note() -> str:
    return "42"


@server.tool()
def photo() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def fail() -> None:
    raise ValueError("no such order")


server.run()
