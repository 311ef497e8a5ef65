"""A caller that tries to stall the runner or use up its memory. Each act checks its own answer."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from mcp_client import tool_call

GROUP = {"type": "array", "items": {"$ref": "#/$defs/Filter"}}
FILTER = {
    "properties": {"where": {"$ref": "#/$defs/Filter"}},
    "$defs": {
        "Filter": {
            "anyOf": [
                {
                    "type": "object",
                    "properties": {"op": {"const": op}, "of": GROUP},
                    "required": ["op", "of"],
                }
                for op in ("and", "or", "not")
            ]
            + [{"type": "integer"}]
        }
    },
}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


CONFIG = f"""\
python = {json.dumps(sys.executable)}
audit.path = "audit.jsonl"
policies.approval.settings.ask = "per-call"
tools.command.search = {toml({"argv": ["cat"], "input_schema": FILTER})}
tools.command.slow.argv = ["sleep", "10"]
tools.command.pay = {{ argv = ["cat"], requires_approval = true }}
"""


def expect(answer, status, part=""):
    outcome = answer.get("structuredContent") or {}
    assert outcome.get("status") == status and part in outcome["text"], str(answer)[:600]
    return outcome


def run(server, code, status, part="", **arguments):
    return expect(server.call({"code": code, **arguments}), status, part)


def wrong_leaf(server):
    code = """
where = 'leaf'
for _ in range(24): where = {'of': [where], 'op': 'or'}
await search(where=where)"""
    run(server, code, "error", "not valid")


def long_names(server):
    code = """
import os
folder = '/'.join(['n' * 60] * 60)
os.makedirs(folder)
os.chdir(folder)
for n in range(3000): open(str(n), 'w').close()"""
    run(server, code, "ok", "files:")


def nuls(server):
    code = "import sys\nfor out in sys.stdout, sys.stderr: out.write('\\0' * 11_000_000)"
    run(server, code, "ok", "cut")


def alias_chain(server):
    code = "import os\na = os\nwhile a:\n" + "    a = a.b7 or a\n" * 950
    assert server.call({"code": code})["isError"]


def large_bodies(server):
    def post(_):
        response = server.post(tool_call({"code": "#" * 3_900_000}))
        body = response.read()
        assert (response.status == 503 and b"busy" in body) or expect(
            json.loads(body)["result"], "ok"
        )

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(post, range(6)))


def unread_outcomes(server):
    [_, link] = server.call({"code": "open('x', 'wb').write(bytes(16_000_000))"})["content"]
    read = {"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": link["uri"]}}
    unread = [server.send(read) for _ in range(2)]
    run(server, "import time\ntime.sleep(0.3)", "ok")
    for connection in unread:
        connection.close()


def large_history(server):
    code = "import json\n" + "".join(f"def f{n}(): return json.loads(x{n})\n" for n in range(5000))
    session = run(server, code, "ok", session="new")["session"]
    run(server, "1", "ok", session=session, end_session=True)


def many_modes(server):
    code = "import shutil\nopen('a', 'w').close()\nfor _ in range(2000): shutil.copymode('a', 'a')"
    run(server, code, "ok")


def slow_reviewers(server):
    """They stay parked, with their workers stopped, for as long as the caller has a share."""
    for _ in range(8):
        answer = server.call({"code": "await pay()"})
        assert "requestState" in answer or "approved" in str(answer) or "busy" in str(answer)


def crowded_session(server):
    session = run(server, "1", "ok", session="new")["session"]
    call = tool_call({"code": "import time\ntime.sleep(0.2)", "session": session})
    waiting = [server.send(call) for _ in range(100)]
    waiting[0].getresponse()
    for connection in reversed(waiting):
        connection.close()
    server.call({"code": "", "session": session, "end_session": True})


def idle_connections(server):
    idle = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(100)]
    assert server.get("/healthz")[0] == 200
    for connection in idle:
        connection.close()


def abandoned_calls(server):
    code = """
for _ in range(100):
    try: await asyncio.wait_for(slow(), 0.001)
    except asyncio.TimeoutError: pass"""
    run(server, code, "ok")


def huge_integers(server):
    run(server, "1 << 30_000_000", "ok", "characters cut")
    assert run(server, "10**20000", "ok")["result"] == "1" + "0" * 20000


def flood(server, rounds):
    """Busy runs, sessions and unanswered approvals, as many as the caller is let have."""
    calls = [
        {"code": "sum(range(2_000_000))"},
        {"code": "1", "session": "new"},
        {"code": "await pay()"},
    ]

    def send(call):
        response = server.post(tool_call(call))
        body = response.read()
        assert response.status == 200 or b"busy" in body, body[:600]

    with ThreadPoolExecutor(64) as threads:
        list(threads.map(send, calls * 100 * rounds))


ACTS = [
    wrong_leaf,
    long_names,
    nuls,
    alias_chain,
    large_bodies,
    unread_outcomes,
    large_history,
    many_modes,
    slow_reviewers,
    crowded_session,
    idle_connections,
    abandoned_calls,
    huge_integers,
]
