"""Bytecode for installed modules that have none of their own, kept in the runner's cache.

An entry is named for its module's path and source, so none is ever out of date. Only a process that
runs no program opens the cache: a template, or the compiler. A worker asks the runner.

This is imported first, so it imports nothing that might itself need compiling.
"""

import _imp
import _thread
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_SHIM = os.path.dirname(__file__)
# `bytecode.rs` knows the same folder, and the same names.
_FOLDER = os.path.normpath(os.path.join(_SHIM, os.pardir, os.pardir, "bytecode"))
_INSTALLED = (sys.prefix, sys.base_prefix)
_EDITION = f"{sys.version} {sys.flags.optimize} {os.environ.get('PYTHONNODEBUGRANGES')}"
_UNUSED_SECONDS = 30 * 24 * 3600

_Loader: "Any" = sys.modules["_frozen_importlib_external"].SourceFileLoader
_compile = _Loader.source_to_code


class _Cache:
    is_pruned = False
    # In a worker: how to ask the runner, and the one process and thread that may.
    ask: "Callable[[int, str], bytes] | None" = None
    asker = (0, 0)


class _SourceToCode:
    """CPython calls this method when it has found no bytecode. For any module but an installed one
    it stays CPython's own, so that the traceback of a syntax error does too."""

    def __get__(self, loader: "Any", kind: type) -> "Any":
        path = getattr(loader, "path", None) if kind is _Loader else None
        is_ours = type(path) is str and path.startswith(_INSTALLED) and not path.startswith(_SHIM)
        return (_cached if is_ours else _compile).__get__(loader, kind)


def install() -> None:
    _Loader.source_to_code = _SourceToCode()


def leave_to_runner(ask: "Callable[[int, str], bytes]") -> None:
    """For a worker, before it gets any code."""
    _Cache.ask, _Cache.asker = ask, (os.getpid(), _thread.get_ident())


def serve() -> None:
    """The compiler. It reads a path from each line, and answers with a zero byte."""
    for line in sys.stdin:
        try:
            loader = _Loader("", line[:-1])
            _cached(loader, loader.get_data(loader.path), loader.path)
        except Exception:
            pass  # The worker compiles it too, and so gets the error.
        os.write(1, b"\0")


def _cached(loader: "Any", data: object, path: str, *more: object, **options: object) -> object:
    if options or type(data) is not bytes or path != loader.path:
        return _compile(loader, data, path, *more, **options)
    whole = f"{_EDITION}\0{path}\0".encode(errors="surrogatepass") + data
    name = int.from_bytes(_imp.source_hash(0, whole), "big")
    try:
        return marshal.loads(_fetch(name, path))
    except (OSError, EOFError, ValueError, TypeError):
        pass
    code = _compile(loader, data, path, *more)
    if not _Cache.ask:
        _keep(name, marshal.dumps(code))
    return code


def _fetch(name: int, path: str) -> bytes:
    if not _Cache.ask:
        with open(os.path.join(_FOLDER, str(name)), "rb") as entry:
            return entry.read()
    return _Cache.ask(name, path) if _may_ask() else b""


def _may_ask() -> bool:
    """Another thread may outlast its run. A signal handler or a finaliser may have broken in on
    the channel, or come after it."""
    if _Cache.asker != (os.getpid(), _thread.get_ident()) or sys.is_finalizing():
        return False
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != f"{__package__}.channel":
        frame = frame.f_back
    return frame is None


def _keep(name: int, content: bytes) -> None:
    """Another runner sees all of the entry or none of it. A full disk only costs time."""
    draft = os.path.join(_FOLDER, f"{name}.{os.urandom(8).hex()}")
    try:
        if not _Cache.is_pruned:
            _Cache.is_pruned = True
            os.makedirs(_FOLDER, exist_ok=True)
            _prune()
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, os.path.join(_FOLDER, str(name)))
    except OSError:
        pass


def _prune() -> None:
    """Each upgrade and each new environment leaves entries that nothing reads again."""
    for name in os.listdir(_FOLDER):
        try:
            found = os.stat(path := os.path.join(_FOLDER, name))
            if max(found.st_atime, found.st_mtime) < time.time() - _UNUSED_SECONDS:
                os.remove(path)
        except OSError:
            pass  # Another runner has renamed or removed it.
