"""An MCP server of the older kind, with one tool to a page and a tool for each way to fail."""

import json
import os
import sys
import time

TOOLS = ["pid", "get-text", "blocks", "crash", "ignore", "stick", "large", "garbage"]


def text(value):
    return {"type": "text", "text": str(value)}


def call(name):
    if name == "crash":
        print("crash", file=open("calls", "a"), flush=True)
        sys.exit("out of cheese")
    if name == "stick":
        time.sleep(600)
    if name == "garbage":
        print("not JSON", flush=True)
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    return {
        "pid": {"content": [text(os.getpid())]},
        "get-text": {"content": [text("[1]")]},
        "blocks": {"content": [text("a"), image]},
        "large": {"content": [text("x" * 100_000)]},
    }.get(name)


if os.path.exists("broken"):
    sys.exit("no database")
for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    if "id" not in request or method is None:
        continue
    if method == "initialize":
        about = {"name": "faulty", "version": "1"}
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": about,
        }
    elif method == "tools/list":
        page = int(params.get("cursor", 0))
        result = {"tools": [{"name": TOOLS[page], "inputSchema": {"type": "object"}}]}
        result |= {"nextCursor": str(page + 1)} if TOOLS[page + 1 :] else {}
    else:
        # Any other method ends the process, as it does with some early servers.
        result = {"ping": lambda: {}, "tools/call": lambda: call(params["name"])}[method]()  # noqa: B023
    if result is not None:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
# Closing its input does not end it.
time.sleep(600)
