"""Pickles a session's variables one at a time, with one memo, so that they still share objects."""

from __future__ import annotations

import copyreg
import functools
import pickle
import sys
import types

from .. import tools
from . import remake
from .definitions import Call, Layout, reduce_class, reduce_function
from .libraries import reduce_cached, reducer_of, refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .definitions import Reduced

_RECURSION_LIMIT = 3000
_STREAMS = ("__stdin__", "__stdout__", "__stderr__")
_TOOLS = ("tool", "call_tool")
_CACHE = type(functools.cache(int))


class Pickler(pickle.Pickler):
    """`spaces` are the modules whose functions and classes are kept whole."""

    def __init__(self, spaces: list[str]) -> None:
        self._spaces = {name: vars(sys.modules[name]) for name in spaces}
        self._parts: list[Any] = []
        self._buffers: list[Any] = []
        output: Any = types.SimpleNamespace(write=self._parts.append)
        super().__init__(output, 5, buffer_callback=self._buffers.append)
        self.memo = {id(it): (at, it) for at, it in enumerate(remake.roots(spaces))}
        self._reducers: dict[type, Callable[[Any], Any]] = {}
        self._names_in: dict[str, dict[int, str]] = {}
        self._later: list[Call] | None = None

    def variable(self, value: object) -> tuple[list[Any], list[Any]] | None:
        """The parts of one or more pickles, and their buffers. `None` if it cannot be pickled,
        which leaves no trace."""
        # A long chain of instances is tried again, with each filled in a later pickle.
        for is_second_try in (False, True):
            mark: list[None] = []
            self._later = [] if is_second_try else None
            try:
                return self._dump_all((mark, value))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                is_too_deep = isinstance(error, RecursionError)
            finally:
                self._parts.clear()
                self._buffers.clear()
            memo = self.memo.copy()
            first = memo.get(id(mark), (len(memo),))[0]
            self.memo = {key: entry for key, entry in memo.items() if entry[0] < first}
            if not is_too_deep:
                break
        return None

    def is_own(self, value: object) -> bool:
        """Whether it is a function that the session's code defined."""
        if type(value) is not types.FunctionType:
            return False
        return any(value.__globals__ is variables for variables in self._spaces.values())

    def _dump_all(self, first: object) -> tuple[list[Any], list[Any]]:
        limit = sys.getrecursionlimit()
        # Under the code's own limit, an older CPython's pickler could overflow the stack.
        sys.setrecursionlimit(_RECURSION_LIMIT)
        try:
            self.dump(first)
            while steps := self._later:
                self._later = []
                self.dump(steps)
        finally:
            sys.setrecursionlimit(limit)
        parts = [pickle.PickleBuffer(part).raw() for part in self._parts]
        return parts, [buffer.raw() for buffer in self._buffers]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if (reduce := self._reducers.get(kind)) is None:
            reduce = self._reducers[kind] = self._reducer_for(kind)
        return reduce(value)

    def _reducer_for(self, kind: Any) -> Callable[[Any], Any]:
        if kind is Call:
            return lambda call: call.reduced
        if kind is types.FunctionType:
            return self._function
        if issubclass(kind, type):
            return self._class
        if kind is _CACHE:
            return lambda it: NotImplemented if self._has_name(it) else reduce_cached(it)
        reduce = reducer_of(kind) or copyreg.dispatch_table.get(kind) or self._usual(kind)
        if kind is object:
            return lambda value: self._marker(value) or reduce(value)
        # A library's own instance, such as `os.environ` or `dataclasses.MISSING`, stays that one.
        home, names = kind.__module__, self._names(kind.__module__)
        if kind is type(sys.__stdout__):
            home, names = "sys", {id(getattr(sys, name)): name for name in _STREAMS}
        return lambda value: (
            (getattr, (sys.modules[home], names[id(value)]))
            if id(value) in names
            else reduce(value)
        )

    def _usual(self, kind: Any) -> Callable[[Any], Any]:
        layout = Layout(kind)
        is_plain = layout.is_known and not layout.has_hooks
        if is_plain and (issubclass(kind, BaseException) or not self._has_name(kind)):
            return lambda value: self._instance(layout, value)

        def by_its_hooks(value: Any) -> Any:
            reduced = value.__reduce_ex__(5)
            # Text is the name of a global, which will not be there yet if it is the code's own.
            if not isinstance(reduced, str) or getattr(value, "__module__", "") not in self._spaces:
                return reduced
            return layout.reduce(value) if layout.is_known else refuse(value)

        return by_its_hooks

    def _instance(self, layout: Layout, value: object) -> Reduced:
        reduced = layout.reduce(value)
        if self._later is None or layout.is_hashed_by_value:
            return reduced
        self._later.append(Call(remake.fill_instance, value, reduced[2]))
        return reduced[:2]

    def _function(self, function: Any) -> Any:
        if function.__globals__ is vars(tools) and function.__code__.co_name in _TOOLS:
            is_any_tool = function.__code__.co_name == "call_tool"
            return remake.tool, (None if is_any_tool else function.__name__,)
        if self._has_name(function) and not self.is_own(function):
            return NotImplemented
        return reduce_function(function)

    def _class(self, kind: Any) -> Any:
        if self._has_name(kind):
            return NotImplemented
        if name := self._names("types").get(id(kind)):
            return getattr, (types, name)
        return reduce_class(kind)

    def _has_name(self, value: Any) -> bool:
        """Whether another worker can import it."""
        if value.__module__ in self._spaces:
            return False
        found = sys.modules.get(value.__module__)
        for step in value.__qualname__.split("."):
            found = getattr(found, step, None)
        return found is value

    def _names(self, module: str) -> dict[int, str]:
        """A library module's variables, by the ids of their values."""
        if module not in self._names_in:
            is_library = module not in self._spaces and module != "builtins"
            variables = getattr(sys.modules.get(module), "__dict__", {}) if is_library else {}
            self._names_in[module] = {id(value): name for name, value in list(variables.items())}
        return self._names_in[module]

    def _marker(self, value: object) -> Reduced | None:
        """A bare `object()` means only what it is compared with, which may be a library's."""
        for module in list(sys.modules):
            if not module.startswith("_codeward") and (name := self._names(module).get(id(value))):
                return getattr, (Call(remake.module, module), name)
        return None
