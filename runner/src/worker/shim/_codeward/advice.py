"""What to tell the code's author about an error, so that one retry can fix it."""

from __future__ import annotations

import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator, Mapping
    from types import FrameType

_NO_PROCESSES = (
    "codeward does not let code start processes: do the work in this process, "
    "with a plain loop or concurrent.futures.ThreadPoolExecutor"
)
_NO_NETWORK = "codeward gives code no network: get outside data by calling a tool"
_ADVICE_BY_MODULE = {
    "multiprocessing": _NO_PROCESSES,
    "concurrent.futures.process": _NO_PROCESSES,
    "subprocess": _NO_PROCESSES,
    "socket": _NO_NETWORK,
    "urllib.request": _NO_NETWORK,
}
_OWN_FILES = (
    "codeward lets code use only its working directory, tempfile.gettempdir() and its mounts, "
    "which may be read-only; use a relative path"
)
# Where other sandboxes keep files. A missing folder beneath any other is the code's own mistake.
_FOREIGN_PARENTS = ("/", "/mnt", "/home")
_ADVICE_BY_ERROR = {
    errno.EACCES: _OWN_FILES,
    errno.EROFS: _OWN_FILES,
    errno.EPERM: "codeward allows no processes, no sockets, and no change to others' files",
}
_USUAL_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
    "sns": "import seaborn as sns",
}
_MAX_PACKAGES = 150


def on_confinement(error: BaseException) -> str | None:
    """Why a system call failed, judged by the library that made it, or else by its error."""
    if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
        return "each thread's stack counts against limits.memory_bytes: use fewer threads"
    if not isinstance(error, OSError):
        return None
    for frame, _ in _steps(error):
        module = str(frame.f_globals.get("__name__"))
        if advice := _ADVICE_BY_MODULE.get(module) or _ADVICE_BY_MODULE.get(module.split(".")[0]):
            return advice
    return _ADVICE_BY_ERROR.get(error.errno or 0)


def on_missing_folder(error: BaseException) -> str | None:
    """Explains a path such as /mnt/data/chart.png. Libraries often name it only in the message."""
    if not (isinstance(error, OSError) or type(error).__name__ == "IOException"):  # DuckDB's
        return None
    import re

    if not (found := re.search(r"""(?:^|['" ])(/\w[^'":\n]*)""", str(error))):
        return None
    missing = path = found[1].rstrip("/")
    while not os.path.exists(parent := os.path.dirname(missing)):
        missing = parent
    if parent not in _FOREIGN_PARENTS or os.path.exists(path):
        return None
    name = os.path.basename(path)
    example = f", such as {name!r}" if "." in name else ""
    return (
        f"there is no {missing} here: use a relative path{example}. The working directory holds "
        "the files that you were given, and those that you write there come back"
    )


def on_tools(error: BaseException, tools: Mapping[str, object]) -> str | None:
    """Explains a tool that was imported, or one that a variable hides."""
    if not tools or not isinstance(error, (ImportError, TypeError, UnboundLocalError)):
        return None
    import ast

    for frame, node in _failing_nodes(error):
        if isinstance(error, ImportError):
            if isinstance(node, ast.alias) and (name := node.name) in tools:
                return f"{name} is a tool and needs no import: drop it, and `await {name}(...)`"
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            name = node.func.id
            is_local = name in frame.f_code.co_varnames + frame.f_code.co_cellvars
            bound = frame.f_locals.get(name, None if is_local else frame.f_globals.get(name))
            if name in tools and bound is not tools[name] and not callable(bound):
                return (
                    f"a variable named {name} hides the tool {name}: give the variable another "
                    f'name, and call the tool with `await call_tool("{name}", ...)`'
                )
    return None


def on_packages(error: BaseException) -> str | None:
    """For a missing package, also one that a library reports in its own words."""
    cause = error.__cause__ or error.__context__
    missing = error if isinstance(error, ModuleNotFoundError) else cause
    if not (isinstance(error, ImportError) and isinstance(missing, ModuleNotFoundError)):
        return None
    package = (missing.name or "").partition(".")[0]
    if package in sys.modules or package in sys.stdlib_module_names:
        return None
    import pkgutil
    import site

    found = pkgutil.iter_modules([path for path in site.getsitepackages() if path in sys.path])
    names = sorted({it.name for it in found if it.name[0] != "_" and it.ispkg}, key=str.lower)
    listed = ", ".join(names[:_MAX_PACKAGES]) + (", ..." if len(names) > _MAX_PACKAGES else "")
    others = f", or those of these that policy allows: {listed}" if names else ""
    return f"no package can be installed here: use the standard library{others}"


def on_forgotten_import(error: BaseException) -> str | None:
    if type(error) is not NameError or not (name := error.name):
        return None
    statement = f"import {name}" if name in sys.stdlib_module_names else _USUAL_IMPORTS.get(name)
    return statement and f"Did you forget `{statement}`?"


def nearest_name(error: BaseException, tools: list[str]) -> str | None:
    """The name that was meant. CPython's `traceback` suggests one only from 3.12 on."""
    name, known = getattr(error, "name", None), []
    if isinstance(error, UnboundLocalError) or not isinstance(name, str):
        return None
    if isinstance(error, NameError):
        for frame, _ in list(_steps(error))[-1:]:
            known = [*frame.f_locals, *frame.f_globals, *frame.f_builtins, *tools]
    elif isinstance(error, AttributeError):
        known = dir(error.obj)
    elif isinstance(error, ImportError) and str(error).startswith("cannot import name '"):
        name, known = str(error).split("'")[1], dir(sys.modules.get(name))
    import difflib

    by_lower_case = {it.lower(): it for it in known if it != name and it[:1] != "_"}
    close = difflib.get_close_matches(name.lower(), by_lower_case, 1, 0.7)
    return by_lower_case[close[0]] if close else None


def _steps(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    import traceback

    return traceback.walk_tb(error.__traceback__)


def _failing_nodes(error: BaseException) -> Iterator[tuple[FrameType, ast.AST]]:
    """The syntax that starts on the line of the code's own that failed."""
    import ast
    import linecache
    import warnings

    own = [step for step in _steps(error) if step[0].f_globals.get("__name__") == "__main__"]
    for frame, line in own[-1:]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
        for node in ast.walk(tree):
            if getattr(node, "lineno", None) == line:
                yield frame, node
                if isinstance(node, ast.ImportFrom):
                    yield from ((frame, alias) for alias in node.names)
