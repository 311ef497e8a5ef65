"""An ordinary MCP server, which knows nothing of codeward. Needs `pip install mcp`."""

from mcp.server import MCPServer

server = MCPServer("warehouse")
shelves = {"kettle": 3, "lamp": 0}


@server.tool()
def stock(item: str) -> int:
    """How many of an item are on the shelves."""
    return shelves.get(item, 0)


@server.tool()
def ship(order: int, item: str) -> str:
    """Sends an order, and returns the parcel's number."""
    shelves[item] -= 1
    return f"parcel-{order}"


@server.tool()
def write_off(item: str) -> None:
    """Empties a shelf. The allow-list keeps this from the code."""
    shelves[item] = 0


server.run()
