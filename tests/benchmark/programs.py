"""The programs that are timed, and the tools that they call."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_serial = itertools.count()


def add(a: int, b: int) -> int:
    return a + b


@functools.cache
def _table(count: int) -> list[dict[str, Any]]:
    return [{"id": n, "name": f"item {n}", "amount": n % 100} for n in range(count)]


def rows(count: int) -> list[dict[str, Any]]:
    return _table(count)


@dataclass(frozen=True)
class Program:
    """Code whose last line is an expression, and the value that every contender must get."""

    code: str
    answer: Any
    tools: tuple[Callable[..., Any], ...] = ()

    def text(self, *, awaiting: bool = True) -> str:
        """The code, different each time so that nothing can be answered from a cache."""
        code = self.code if awaiting else self.code.replace("await ", "")
        return f"{code}  # {next(_serial)}"


TWO_LINES = Program("x = 20\nx * 2 + 2", 42)

THREE_CALLS = Program(
    "a = await add(a=1, b=2)\nb = await add(a=a, b=3)\nc = await add(a=b, b=4)\nc", 10, (add,)
)

COMPUTE = Program(
    "total = 0\nfor i in range(500_000):\n    total += i * i % 7\ntotal",
    sum(i * i % 7 for i in range(500_000)),
)

GROUP_BY = Program(
    "import pandas as pd\n"
    "frame = pd.DataFrame({'key': [i % 10 for i in range(1000)], 'value': range(1000)})\n"
    "int(frame.groupby('key')['value'].sum().max())",
    sum(range(9, 1000, 10)),
)


def calls_in_a_row(count: int) -> Program:
    code = f"total = 0\nfor i in range({count}):\n    total = await add(a=total, b=i)\ntotal"
    return Program(code, sum(range(count)), (add,))


def summed_rows(count: int) -> Program:
    code = f"table = await rows(count={count})\nsum([row['amount'] for row in table])"
    return Program(code, sum(row["amount"] for row in _table(count)), (rows,))


_BLOCK = """\
def summarise_{n}(records, floor={n}):
    totals = collections.Counter()
    for record in records:
        if record.get("amount", 0) > floor:
            totals[record["name"].lower()] += math.sqrt(record["amount"])
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return json.dumps({{name: f"{{total:.2f}}" for name, total in ranked[:3]}})

count += 1

"""


def of_length(lines: int) -> Program:
    """Ordinary code: imports, functions, loops, comprehensions and method calls."""
    blocks = lines // _BLOCK.count("\n")
    body = "".join(_BLOCK.format(n=n) for n in range(blocks))
    return Program(f"import collections, json, math; count = 0\n{body}count", blocks)
