"""Source to code objects that yield the program's value, and keep its lines and columns."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_ALLOW_TOP_LEVEL_AWAIT = 0x2000
_NOTHING = compile("None", "<code>", "eval")


def compile_parts(source: str, last: list[int] | None, file: str) -> list[CodeType]:
    """The statements, and the last expression apart, so that its value can be had."""
    expression = "None"
    if last:
        start, end = last
        body = source[:start]
        # The padding keeps the expression's line and column.
        padding = "\n" * body.count("\n") + " " * len(body[body.rfind("\n") + 1 :].encode())
        expression = f"({padding}{source[start:end]}\n)" if start else f"({source[:end]}\n)"
        source = body + "pass" if body[-1:] not in ("", "\n") or body[-2:] == "\\\n" else body
    return [
        compile(source, file, "exec", _ALLOW_TOP_LEVEL_AWAIT, True),
        compile(expression, file, "eval", _ALLOW_TOP_LEVEL_AWAIT, True) if last else _NOTHING,
    ]
