"""Writes a snapshot. The session can go on afterwards."""

from __future__ import annotations

import atexit
import linecache
import os
import sys
import warnings
from importlib.util import MAGIC_NUMBER
from types import FunctionType, ModuleType

from .. import helpers
from ..failure import CODE_PREFIX
from . import folders, settings
from .pickler import Pickler
from .session import SETTINGS, LeftOut, label
from .stream import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .session import Session

    # A namespace, a name in it, and the value.
    Variable = tuple[str, str, Any]

# Every worker has these of its own.
_GIVEN = ("__builtins__", "__file__", "__loader__", "__spec__", "__warningregistry__")
_FIRST = (ModuleType, str, int, float, bytes, type(None))


def perform(session: Session, order: dict[str, Any]) -> list[str]:
    """Returns what it left out."""
    sources = helpers.provided()
    spaces = ["__main__", *(name for name in sources if name in sys.modules)]
    writer, pickler = Writer(session.channel), Pickler(spaces)
    imports = [name for name in sys.modules if name.partition(".")[0] in session.modules]
    variables = [*_variables(session, spaces), *_patches(imports, spaces, pickler)]
    with warnings.catch_warnings():
        filters = warnings.filters[:]
        warnings.simplefilter("ignore")
        lost = _write(writer, pickler, sorted(variables, key=_rank))
        unread, read = _settings(session, filters)
        lost += unread + _write(writer, pickler, read)
    left_out = [label(space, name) for space, name, _ in lost]
    left_out += _activities(session, pickler, {id(value) for _, _, value in lost})
    left_out += folders.save(order["roots"], writer)
    manifest = {
        "magic": MAGIC_NUMBER,
        "roots": order["roots"],
        "helpers": sources,
        "spaces": spaces,
        "imports": imports,
        "names": [(space, name) for space, name, _ in variables],
        "hidden": [*session.tools.functions, *(it[1] for it in lost if type(it[2]) is LeftOut)],
        "pieces": session.pieces,
        "modules": session.modules,
        "lines": {file: it for file, it in linecache.cache.items() if file.startswith(CODE_PREFIX)},
        "search_path": [it for it in sys.path if type(it) is str and it not in session.start[1]],
        "environment": _changes(session.start[0]),
        "folder": _current_folder(),
    }
    writer.record("manifest", manifest)
    writer.flush()
    return left_out


def _write(writer: Writer, pickler: Pickler, variables: list[Variable]) -> list[Variable]:
    """Returns those that cannot be kept."""
    lost = []
    for space, name, value in variables:
        if not (pickled := pickler.variable(value)):
            lost.append((space, name, value))
            continue
        parts, buffers = pickled
        writer.record("variable", space, name, len(buffers))
        writer.section(*parts)
        for buffer in buffers:
            writer.section(buffer)
    return lost


def _variables(session: Session, spaces: list[str]) -> Iterator[Variable]:
    for space in spaces:
        for name, value in list(vars(sys.modules[space]).items()):
            # The next call defines its own tools.
            is_tool = space == "__main__" and session.tools.functions.get(name, ()) is value
            if type(name) is str and name not in _GIVEN and not is_tool:
                yield space, name, value


def _patches(imports: list[str], spaces: list[str], pickler: Pickler) -> Iterator[Variable]:
    """The code's own functions that it has put in libraries' modules."""
    for space in set(imports) - set(spaces):
        for name, value in list(getattr(sys.modules[space], "__dict__", {}).items()):
            if type(value) is FunctionType and pickler.is_own(value):
                yield space, name, value


def _rank(variable: Variable) -> int:
    """Loading an instance may run code that needs the modules, constants and definitions.
    Containers come last, since a failure costs as much as there are objects before it."""
    kind = type(variable[2])
    if kind in _FIRST:
        return 0
    return 1 if issubclass(kind, (type, FunctionType)) else 3 if hasattr(kind, "__len__") else 2


def _settings(session: Session, filters: object) -> tuple[list[Variable], list[Variable]]:
    """Those that cannot be read, and the others. `filters` are the code's own for warnings."""
    unread: list[Variable] = []
    read: list[Variable] = []
    for name in settings.in_use(session.modules):
        try:
            state = filters if name == "warnings" else settings.ALL[name][0](sys.modules[name])
            read.append((SETTINGS, name, state))
        except Exception:
            unread.append((SETTINGS, name, None))
    return unread, read


def _activities(session: Session, pickler: Pickler, named: set[int]) -> Iterator[str]:
    """What the code has set going. `named` are the ids of the values that were left out."""
    threads = getattr(sys.modules.get("threading"), "_active", {})
    for number, top in sys._current_frames().items():
        frame: Any = top
        while frame and not frame.f_code.co_filename.startswith(CODE_PREFIX):
            frame = frame.f_back
        if frame and not (number in threads and id(threads[number]) in named):
            yield "(running threads)"
    if session.loop and not session.loop.is_closed():
        if any(id(task) not in named for task in sys.modules["asyncio"].all_tasks(session.loop)):
            yield "(unfinished tasks)"
    handlers: list[object] = []

    class Probe:
        """`atexit` lists nothing, but compares each handler with one that is to be removed."""

        def __eq__(self, handler: object) -> bool:
            handlers.append(getattr(handler, "__func__", handler))
            return False

    atexit.unregister(Probe())  # type: ignore[arg-type]
    if any(pickler.is_own(it) or it is print for it in handlers):
        yield "(exit handlers)"


def _changes(before: dict[str, str]) -> dict[str, str | None]:
    """The configured variables may be secrets, and are not stored."""
    names = before.keys() | os.environ.keys()
    return {
        name: os.environ.get(name) for name in names if os.environ.get(name) != before.get(name)
    }


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "."  # The code has removed it.
