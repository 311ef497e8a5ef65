"""Making forks cheap and runs quick. Both cost mostly page faults: a worker copies each page of
the template that it writes to, if only to count a reference."""

from __future__ import annotations

import _socket
import gc
import sys

from .channel import ANSWER, Channel
from .script import Script
from .values import encode

_PLAIN = """\
def total(rows):
    return sum(row["n"] * 2 for row in rows if row)
rows = [{"n": n, "text": f"{n:3} {n / 2}"} for n in range(3)]
print(end="")
{"total": total(rows), "rows": sorted([1.5, len(rows)])}"""

_WITH_TOOLS = """\
rows = await tool(n=1, text="a")
rows[0]["n"]"""

_WITH_LIBRARIES = """\
from typing import *
import collections, json, math, re
def first(words: List[str], counts: Optional[Dict[str, Tuple[int, ...]]] = None) -> str:
    'The first word.'
    for n, word in enumerate(words):
        if len(word) > n % 2: return word[:1].lower()
assert first(["Ab"]) == "a"
class Row:
    def __init__(self, n): self.n = n
try:
    words = collections.Counter(re.findall("[a-z]+", json.dumps(json.loads('{"a": [1.5]}'))))
    raise ValueError(f"{math.sqrt(Row(2).n):.1f}")
except ValueError:
    pass
words.most_common(1)"""

_WITH_LOOP = """\
import asyncio
await asyncio.gather(tool(n=1, text="a"))"""

_CARD = {"parameters": ["n"], "omitted": [], "holds": [0, 2]}
_ANSWER = encode([{"n": 1, "text": "a", "share": 0.5}])


def _request(code: str, *modules: str) -> bytes:
    cards = {"tool": _CARD} if "tool" in code else {}
    tools = {"edition": len(cards), "cards": cards, "functions": list(cards), "needs": []}
    order = {
        "source": code,
        "inputs": {},
        "helpers": {},
        "last_expression": [code.rfind("\n") + 1, len(code)],
        "assigns_result": False,
        "returns": False,
        "needs_event_loop": "asyncio" in modules,
        "modules": modules,
        "calls_tools": bool(cards),
        "tools": tools,
        "afterwards": "exit",
        "repeat": None,
    }
    return encode(order)


_PLAIN_REQUEST = _request(_PLAIN)
# What each `Rehearsal` of `warmth.rs` runs besides.
_REQUESTS: list[list[bytes]] = [[], [], [_request(_WITH_TOOLS)]]
_REQUESTS.append([_request(_WITH_LIBRARIES, "json"), *_REQUESTS[-1]])
if "asyncio" in sys.modules:
    _REQUESTS[-1].append(_request(_WITH_LOOP, "asyncio"))


def rehearse(rehearsal: int, channel: Channel) -> None:
    """Runs programs of our own, to fault in now what a run would while its caller waits."""
    for request in _REQUESTS[rehearsal]:
        ours, theirs = _socket.socketpair()
        Channel(theirs).send(ANSWER, 1, _ANSWER)
        Script(Channel(ours), 1 << 16, False).run(request)
        ours.close()
        theirs.close()
    Script(channel, 1 << 16, False).run(_PLAIN_REQUEST)


def settle(channel: Channel) -> None:
    """Does in the template the writing that every worker would otherwise repeat."""
    gc.collect()
    gc.freeze()
    # CPython rewrites bytecode and fills its caches over the first several calls.
    for _ in range(16):
        rehearse(len(_REQUESTS) - 1, channel)
    sys.modules["linecache"].clearcache()
    gc.collect()
