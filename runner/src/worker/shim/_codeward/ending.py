"""The end of the interpreter.

CPython's own finalisation is the rule. It costs ten times a small run, so it is left out where
it has nothing to run: no thread, no exit handler, no open file and no finaliser.
"""

from __future__ import annotations

import atexit
import gc
import io
import sys
from _weakref import CallableProxyType, ProxyType, ReferenceType

from . import open_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, NoReturn

# The native objects of these do nothing when freed but close a descriptor. The three left out can
# hide an object or a handler from the checks below.
_KNOWN_MODULES = sys.stdlib_module_names.union(
    ("numpy", "pandas", "scipy", "sklearn", "statsmodels", "sympy"),
    ("matplotlib", "seaborn", "plotly", "PIL", "openpyxl", "docx"),
) - {"atexit", "ctypes", "gc"}
_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_FRAME_OF = {"generator": "gi_frame", "coroutine": "cr_frame", "async_generator": "ag_frame"}
_WEAK_CONTAINERS = ("weakref", "_weakrefset", "matplotlib.cbook", "matplotlib.transforms")

_template_handlers = 0
# Each with the number of variables that it had before any code ran.
_template_modules: list[tuple[ReferenceType[ModuleType], int]] = []


def forget_exit_handlers() -> None:
    """What the template would do at its own end is not for each worker to do."""
    global _template_handlers
    atexit._clear()
    if logging := sys.modules.get("logging"):
        atexit.register(logging.shutdown)
    if figures := sys.modules.get("matplotlib._pylab_helpers"):
        atexit.register(figures.Gcf.destroy_all)
    _template_handlers = atexit._ncallbacks()
    for module in sys.modules.values():
        if type(module) is type(sys) and module is not sys:
            if not module.__name__.startswith(("__main__", "builtins", "_codeward")):
                _template_modules.append((ReferenceType(module), len(vars(module))))
    finalize = None
    if weakref := sys.modules.get("weakref"):
        finalize = weakref.finalize
        finalize._registered_with_atexit = False
    for found in gc.get_objects():
        if type(found) is finalize:
            found.detach()
        elif type(found) is io.FileIO and not found.closed and found.fileno() > 2:
            # A worker does not inherit the descriptor, and may give its number to another file.
            found.close()


def is_observable(modules: set[str]) -> bool:
    """Whether finalisation could print or write anything, after code that used `modules`."""
    if (
        not modules <= _KNOWN_MODULES
        or atexit._ncallbacks() != _template_handlers
        or sys.stdout is not sys.__stdout__
        or sys.stderr is not sys.__stderr__
    ):
        return True
    if modules:
        threading = sys.modules.get("threading")
        if (threading and threading.active_count() > 1) or open_files.any_open():
            return True
    if _any_finaliser():
        if "asyncio" not in modules:
            return True
        # An event loop leaves garbage that has finalisers, and collecting that is CPython's next
        # step too.
        gc.collect()
        if _any_finaliser():
            return True
    if modules and (logging := sys.modules.get("logging")):
        # Of the template's exit handlers only this shows: a log may hold records back until now.
        logging.shutdown()
    return False


def _any_finaliser() -> bool:
    """Looks only at what the code made, since the worker's earlier objects are frozen."""
    alive = gc.get_objects()
    kinds = {
        kind
        for kind in set(map(type, alive))
        if hasattr(kind, "__del__")
        or issubclass(kind, (type, ReferenceType, ProxyType, CallableProxyType))
    }
    return bool(kinds) and any(_acts_when_freed(it) for it in alive if type(it) in kinds)


def _acts_when_freed(found: Any) -> bool:
    kind = type(found)
    if issubclass(kind, type):
        # The collector does not list the instances of every class.
        return "__del__" in vars(found)
    if kind in (io.StringIO, io.BytesIO):
        return False
    if kind in _FILES:
        try:
            return not (found.closed or _is_font(found))
        except ValueError:
            return False  # It was detached.
    if kind.__module__ == "builtins" and kind.__name__ in _FRAME_OF:
        return getattr(found, _FRAME_OF[kind.__name__]) is not None
    if issubclass(kind, ReferenceType) and not hasattr(kind, "__del__"):
        callback = found.__callback__
        # These callbacks only take the dead object out of a weak container, or an ABC's cache.
        return not (
            callback is None
            or getattr(callback, "__module__", None) in _WEAK_CONTAINERS
            or type(getattr(callback, "__self__", None)) is ReferenceType
        )
    return True


def _is_font(file: Any) -> bool:
    """matplotlib keeps each font open, to the very end."""
    return not file.writable() and str(getattr(file, "name", "")).endswith((".ttf", ".otf"))


def finalise(status: int) -> NoReturn:
    """Hands over to CPython."""
    # CPython collects what no surviving module holds, and then empties those modules, the last
    # imported first. So this one's variable is freed between the two steps.
    last = sys.modules[f"{__name__}.last"] = vars(sys)["_codeward"] = type(sys)("last")
    vars(last)["sweep"] = _Sweep()
    gc.unfreeze()
    raise SystemExit(status)


class _Sweep:
    """Frees what the code left in caches and in the template's modules.

    Some modules, such as `asyncio` and `logging`, keep others alive to the very end. What those
    hold is finalised too late to work, or never, even if only the template imported them.
    """

    def __init__(self) -> None:
        functools = sys.modules.get("functools")
        self._cache: Any = functools and type(functools.cache(int))

    def __del__(self) -> None:
        self._let_go()
        gc.collect()

    def _let_go(self) -> None:
        for reference, size in _template_modules:
            variables = getattr(reference(), "__dict__", {})
            for at, (name, value) in enumerate(list(variables.items())):
                is_function = type(value) is type(finalise) and value.__module__ == "__main__"
                if is_function or (at >= size and type(value) is not type(sys)):
                    variables[name] = None
        for cache in [it for it in gc.get_objects() if type(it) is self._cache]:
            cache.cache_clear()
