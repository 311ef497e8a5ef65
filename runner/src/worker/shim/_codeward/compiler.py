"""Source to code objects that yield the program's value, and keep its lines and columns."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

_ALLOW_TOP_LEVEL_AWAIT = 0x2000
_CO_GENERATORS = 0x20 | 0x200
# What these calls mean at the top level.
_NAMESPACE_CALLS = {
    "locals": "__builtins__.globals()",
    "vars": "__builtins__.globals()",
    "dir": "__builtins__.sorted(__builtins__.globals())",
}
_NOTHING = compile("None", "<code>", "eval")


def compile_parts(source: str, last: list[int] | None, returns: bool, file: str) -> list[CodeType]:
    """Two parts to run in turn, of which the second gives the value."""
    return [_NOTHING, _as_function(source, file)] if returns else _split(source, last, file)


def _split(source: str, last: list[int] | None, file: str) -> list[CodeType]:
    """The statements, and the last expression apart."""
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


def _as_function(source: str, file: str) -> CodeType:
    """Code with a top-level `return`, as the body of a function whose variables are all global.

    An exception in place of `return` would be caught by `except`, and make `with` roll back.
    """
    import ast

    body = ast.parse(source, file).body
    top_level = list(_top_level(body))
    if isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Return(last.value), last)
    futures = [it for it in body if getattr(it, "module", None) == "__future__"]
    body = [it for it in body if it not in futures]
    for node in top_level:
        if isinstance(node, ast.AnnAssign):
            node.simple = 0  # As in `(x): int`, which a global may have.
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            _replace(node, f"__builtins__.exec({ast.unparse(node)!r}, __builtins__.globals())")
    draft = _function(futures, body, file)
    if draft.co_flags & _CO_GENERATORS:
        at = next(it for it in top_level if isinstance(it, (ast.Yield, ast.YieldFrom)))
        raise SyntaxError("'yield' outside function", (file, at.lineno, 1, None))
    names = [*draft.co_varnames, *draft.co_cellvars]
    for node in top_level:
        if isinstance(node, ast.Call) and not node.args and isinstance(node.func, ast.Name):
            if node.func.id in _NAMESPACE_CALLS and node.func.id not in names:
                _replace(node, _NAMESPACE_CALLS[node.func.id])
    return _function(futures, [ast.Global(names), *body] if names else body, file)


def _top_level(nodes: Any) -> Iterator[ast.AST]:
    import ast

    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)):
            pending += ast.iter_child_nodes(node)


def _replace(node: ast.stmt | ast.expr, source: str) -> None:
    """Turns `node` into a call, in the same place."""
    import ast

    statement: Any = ast.parse(source).body[0]
    new = statement if isinstance(node, ast.stmt) else statement.value
    for part in ast.walk(new):
        ast.copy_location(part, node)
    node.__class__ = type(new)
    vars(node).update(vars(new))


def _function(futures: list[ast.stmt], body: list[ast.stmt], file: str) -> CodeType:
    """A coroutine only if it must be, since `asyncio.run` works only outside one."""
    import ast

    def build(keyword: str) -> CodeType:
        module: Any = ast.parse(f"{keyword} f(): pass")
        module.body[0].name, module.body[0].body = "<module>", body
        module.body[:0] = futures
        code = compile(ast.fix_missing_locations(module), file, "exec", dont_inherit=True)
        return next(it for it in code.co_consts if isinstance(it, type(code)))

    try:
        return build("def")
    except SyntaxError:
        pass
    return build("async def")
