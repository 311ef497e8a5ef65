"""Reads a snapshot into a worker that has run nothing."""

from __future__ import annotations

import builtins
import gc
import io
import linecache
import os
import pickle
import sys
import warnings
from importlib.util import MAGIC_NUMBER

from .. import helpers, notebook
from ..values import is_instance
from . import folders, remake, settings
from .session import SETTINGS, LeftOut, label
from .stream import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .session import Session

    # By namespace and name.
    Pickles = dict[tuple[str, str], bytes]
    Values = dict[tuple[str, str], Any]


def perform(session: Session, order: dict[str, Any]) -> list[str]:
    """Returns what it left out, beside what saving did."""
    reader = Reader(session.channel, order["size"])
    files = folders.Restorer(order["roots"], reader)
    manifest: dict[str, Any] = {}
    pickles: Pickles = {}
    buffers = []
    while record := reader.record():
        kind, *fields = record
        if kind == "variable":
            pickles[fields[0], fields[1]] = reader.section()
            buffers += [reader.writable_section() for _ in range(fields[2])]
        elif kind == "manifest":
            (manifest,) = fields
        else:
            files.take(*record)
    if manifest["magic"] != MAGIC_NUMBER:
        raise ImportError(name="the bytecode of the Python that saved it")

    def moved(path: str) -> str:
        return folders.moved(path, manifest["roots"], order["roots"])

    left_out = files.finish()
    remake.Restoring.tools = session.tools
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            left_out += _prepare(session, manifest, moved)
            values = _load(manifest["spaces"], pickles, buffers)
    finally:
        gc.enable()
    _bind(manifest, values, moved)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _apply_settings(values, lambda name: name != "warnings")
    _apply_settings(values, lambda name: name == "warnings")
    return left_out + [label(*place) for place in pickles.keys() - values.keys()]


def _prepare(session: Session, manifest: dict[str, Any], moved: Callable[[str], str]) -> list[str]:
    """Puts back all that the variables may need. Returns what it left out."""
    session.pieces = manifest["pieces"]
    session.modules.update(manifest["modules"])
    linecache.cache.update(manifest["lines"])
    sys.path += map(moved, manifest["search_path"])
    for name, value in manifest["environment"].items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: moved(value)})
    helpers.provide(manifest["helpers"])
    for name in manifest["spaces"][1:]:
        # Its variables come from the snapshot, so it does not run again.
        sys.modules[name] = helpers.empty_module(name)
    if "IPython" in session.modules:
        notebook.provide()
    for name in manifest["imports"]:
        try:
            __import__(name)
        except Exception:
            pass  # A variable that needs it will be left out.
    try:
        os.chdir(moved(manifest["folder"]))
    except OSError:
        return ["(the current directory)"]
    return []


def _load(spaces: list[str], pickles: Pickles, buffers: list[Any]) -> Values:
    try:
        return _unpickle(pickle.Unpickler, spaces, pickles, buffers)[0]
    except KeyboardInterrupt:
        raise
    except BaseException:
        pass
    from .salvage import Salvager

    values, salvager = _unpickle(Salvager, spaces, pickles, buffers)
    broken = salvager.broken()
    return {place: value for place, value in values.items() if id(value) not in broken}


def _unpickle(
    kind: Any, spaces: list[str], pickles: Pickles, buffers: list[Any]
) -> tuple[Values, Any]:
    """Each variable is bound at once, since code that loads a later one may read it."""
    roots, source, values = remake.roots(spaces), io.BytesIO(), {}

    class Unpickler(kind):  # type: ignore[misc]
        def persistent_load(self, index: int) -> object:
            return roots[index]

    unpickler, remake.Restoring.hooks = Unpickler(source, buffers=buffers), []

    def load(data: bytes) -> Any:
        source.__init__(data)  # type: ignore[misc]
        first = unpickler.load()
        while source.tell() < len(data):
            unpickler.load()
        return first

    # The pickler's memo began with the roots.
    step = pickle.BINPERSID + pickle.MEMOIZE
    steps = b"".join(pickle.BININT + at.to_bytes(4, "little") + step for at in range(len(roots)))
    load(pickle.PROTO + b"\5" + steps + pickle.STOP)
    for (space, name), data in pickles.items():
        values[space, name] = load(data)[1]
        if space in spaces:
            vars(sys.modules[space])[name] = values[space, name]
    for owner, hook in remake.Restoring.hooks:
        type.__setattr__(owner, "__init_subclass__", hook)
    return values, unpickler


def _bind(manifest: dict[str, Any], values: Values, moved: Callable[[str], str]) -> None:
    """Gives each namespace its variables in their old order, and takes away the broken ones."""
    for space, name in manifest["names"]:
        if space not in sys.modules:
            values.pop((space, name), None)
            continue
        variables = vars(sys.modules[space])
        if space in manifest["spaces"]:
            variables.pop(name, None)
        if (space, name) in values:
            variables[name] = _with_new_path(values[space, name], moved)
        elif name in vars(builtins) or name in (*manifest["hidden"], "call_tool"):
            variables.setdefault(name, LeftOut(name))


def _with_new_path(value: Any, moved: Callable[[str], str]) -> object:
    if type(value) is str:
        return moved(value)
    if is_instance(value, "pathlib", "Path") and moved(str(value)) != str(value):
        return type(value)(moved(str(value)))
    return value


def _apply_settings(values: Values, is_wanted: Callable[[str], bool]) -> None:
    """Takes those that fail out of `values`."""
    for space, name in list(values):
        if space == SETTINGS and is_wanted(name):
            try:
                settings.ALL[name][1](remake.module(name), values[space, name])
            except Exception:
                del values[space, name]
