"""Runs a file through codeward's MCP server, asking on the terminal. Needs `pip install mcp`.

client.py FILE CONFIG    starts `codeward mcp` on standard input and output
client.py FILE URL       uses a running `codeward mcp --http`, with $CODEWARD_TOKEN
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitRequestParams, ElicitResult


async def ask(context: Any, params: ElicitRequestParams) -> ElicitResult:
    answer = await asyncio.to_thread(input, f"{params.message}\nApprove? [y/N] ")
    return ElicitResult(action="accept", content={"approved": answer.strip() == "y"})


def connect(where: str) -> Client:
    if where.startswith(("http://", "https://")):
        headers = {"Authorization": f"Bearer {os.environ['CODEWARD_TOKEN']}"}
        http = httpx2.AsyncClient(headers=headers, timeout=60)
        return Client(streamable_http_client(where, http_client=http), elicitation_callback=ask)
    # The runner needs the tools' credentials. It passes none of this on to the code.
    arguments = ["mcp", "--config", where]
    server = StdioServerParameters(command="codeward", args=arguments, env=dict(os.environ))
    return Client(server, elicitation_callback=ask)


async def main(file: str, where: str) -> bool:
    async with connect(where) as client:
        code = Path(file).read_text(encoding="utf-8")
        result = await client.call_tool("execute_code", {"code": code})
    print(f"\n{json.dumps(result.structured_content)}")
    return bool(result.is_error)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
