"""An MCP server whose tools are in the JSON file given. A tool's `reply` is its result; without
one it answers with its arguments. Each call first announces that the list may have changed."""

import json
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools():
    return json.loads(Path(sys.argv[1]).read_text())


listed = tools()
for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    if "id" not in request:
        continue
    if method == "initialize":
        about = {"capabilities": {"tools": {"listChanged": True}}, "protocolVersion": "2025-06-18"}
        send(id=request["id"], result={**about, "serverInfo": {"name": "scripted", "version": "1"}})
    elif method == "tools/list":
        listed = tools()
        send(id=request["id"], result={"tools": listed})
    elif method == "tools/call":
        send(method="notifications/tools/list_changed")
        tool = next(tool for tool in listed if tool.get("name") == params["name"])
        echo = {"content": [], "structuredContent": params.get("arguments", {})}
        send(id=request["id"], result=tool.get("reply", echo))
    else:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})
