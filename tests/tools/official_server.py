"""A server on the official SDK. Given a port, it serves HTTP there and wants a token."""

import socket
import sys
from typing import Any

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

TOKEN = "s3cret-0123456789"
server = MCPServer("official")


@server.tool()
def power(base: int, exponent: int) -> int:
    """Raises a number to a power."""
    return base**exponent


@server.tool()
def powers(exponents: list[int]) -> list[int]:
    return [2**exponent for exponent in exponents]


@server.tool()
def echo(value: dict[str, Any]) -> dict[str, Any]:
    return value


@server.tool()
def fail() -> str:
    raise ToolError(f"the key {TOKEN} has expired")


@server.tool()
async def learn(name: str, context: Context) -> None:
    server.add_tool(lambda: "learnt", name=name)
    await context.notify_tools_changed()


if sys.argv[1:]:
    inner = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "lifespan" or (b"x-key", TOKEN.encode()) in scope["headers"]:
            return await inner(scope, receive, send)
        await send({"type": "http.response.start", "status": 403})
        await send({"type": "http.response.body"})

    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])
else:
    server.run()
