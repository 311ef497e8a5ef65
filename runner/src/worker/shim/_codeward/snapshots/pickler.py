"""Pickles a session's variables one at a time, with one memo, so that they still share objects."""

from __future__ import annotations

import _thread
import copyreg
import functools
import gc
import marshal
import pickle
import sys
import types
import weakref

from .. import tools
from . import remake
from .definitions import Call, Layout, reduce_class, reduce_function, with_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .definitions import Reduced

# What these do goes on outside the object, so a copy would only look alive.
_LIVE = (
    ("threading", "Thread"),
    ("concurrent.futures", "Executor"),
    ("asyncio", "AbstractEventLoop"),
    ("asyncio", "Future"),
)
_TYPE_VARIABLES = ("TypeVar", "ParamSpec", "TypeVarTuple")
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

    def variable(self, value: object) -> tuple[list[Any], list[Any]]:
        """The parts of one or more pickles, and their buffers. A failure leaves no trace."""
        try:
            return self._attempt(value, None)
        except RecursionError:
            # A long chain of instances: fill each in a later pickle.
            return self._attempt(value, [])

    def is_own(self, value: object) -> bool:
        """Whether it is a function that the session's code defined."""
        if type(value) is not types.FunctionType:
            return False
        return any(value.__globals__ is variables for variables in self._spaces.values())

    def _attempt(self, value: object, later: list[Call] | None) -> tuple[list[Any], list[Any]]:
        mark: list[None] = []
        self._later = later
        try:
            self.dump((mark, value))
            while steps := self._later:
                self._later = []
                self.dump(steps)
            parts = [pickle.PickleBuffer(part).raw() for part in self._parts]
            return parts, [buffer.raw() for buffer in self._buffers]
        except BaseException:
            memo = self.memo.copy()
            first = memo.get(id(mark), (len(memo),))[0]
            self.memo = {key: entry for key, entry in memo.items() if entry[0] < first}
            raise
        finally:
            self._parts.clear()
            self._buffers.clear()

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
        if issubclass(kind, types.ModuleType):
            return _module
        if any(_is_a(kind, *live) for live in _LIVE):
            return _refuse
        if kind is _CACHE:
            return lambda it: NotImplemented if self._has_name(it) else _cached(it)
        reduce = _BY_TYPE.get(kind) or copyreg.dispatch_table.get(kind) or self._usual(kind)
        if kind is object:
            return lambda value: self._marker(value) or reduce(value)
        # A library's own instance, such as `os.environ` or `dataclasses.MISSING`, stays that one.
        home = "sys" if kind is type(sys.__stdout__) else kind.__module__
        names = self._names(home)
        return lambda value: (
            (getattr, (sys.modules[home], names[id(value)]))
            if id(value) in names
            else reduce(value)
        )

    def _usual(self, kind: Any) -> Callable[[Any], Any]:
        if _is_a(kind, "numpy", "ndarray") and kind.__name__ == "ndarray":
            return _array
        if _is_a(kind, "pandas.core.internals.managers", "BaseBlockManager"):
            return _table
        layout = Layout(kind)
        if kind.__module__ == "typing" and not layout.is_known:
            if kind.__name__ in _TYPE_VARIABLES:
                return _type_variable
            if kind.__name__ == "TypeAliasType":
                return _type_alias
        is_plain = layout.is_known and not layout.has_hooks
        if is_plain and (issubclass(kind, BaseException) or not self._has_name(kind)):
            return lambda value: self._instance(layout, value)

        def by_its_hooks(value: Any) -> Any:
            reduced = value.__reduce_ex__(5)
            if (
                not isinstance(reduced, str)
                or pickle.whichmodule(value, reduced) not in self._spaces
            ):
                return reduced
            return layout.reduce(value) if layout.is_known else _refuse(value)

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


def _is_a(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and base in kind.__mro__


def _refuse(value: object) -> Reduced:
    raise TypeError(f"a {type(value).__name__} cannot be kept")


def _module(module: Any) -> Reduced:
    name = module.__name__
    if sys.modules.get(name) is module:
        return remake.module, (name,)
    return with_state(types.ModuleType, (name,), remake.update_variables, vars(module))


def _cell(cell: Any) -> Reduced:
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = {}
    return with_state(remake.cell, (), remake.set_attributes, state)


def _cached(wrapper: Any) -> Any:
    """What it has cached is worked out again."""
    values = (wrapper.__wrapped__, wrapper.cache_parameters())
    return with_state(remake.cached, values, remake.update_variables, vars(wrapper))


def _lock(lock: Any) -> Reduced:
    is_reentrant = type(lock) is _thread.RLock  # type: ignore[attr-defined]
    if (is_reentrant and lock._is_owned()) or not lock.acquire(False):
        raise TypeError("a lock that is held cannot be kept")
    lock.release()
    return type(lock) if is_reentrant else _thread.allocate_lock, ()


def _reference(reference: Any) -> Reduced:
    if reference.__callback__ is not None or (target := reference()) is None:
        return _refuse(reference)
    return weakref.ref, (target,)


def _view(view: Any) -> Reduced:
    (mapping,) = gc.get_referents(view)
    return getattr(dict, type(view).__name__.removeprefix("dict_")), (mapping,)


def _type_variable(variable: Any) -> Reduced:
    names = ["bound", "covariant", "contravariant", "infer_variance"]
    keywords = {name: value for name in names if (value := getattr(variable, f"__{name}__", None))}
    if type(variable).__name__ == "ParamSpec":
        keywords.pop("bound", None)  # It means nothing, and reads as `NoneType` when absent.
    if hasattr(variable, "has_default") and variable.has_default():
        keywords["default"] = variable.__default__
    values = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return remake.with_keywords, (type(variable), values, keywords)


def _type_alias(alias: Any) -> Reduced:
    keywords = {"type_params": alias.__type_params__}
    return remake.with_keywords, (type(alias), (alias.__name__, alias.__value__), keywords)


def _array(array: Any) -> Any:
    """A view stays a view, so that it sees what is written to its base."""
    owner = array
    while type(owner.base) is type(array):
        owner = owner.base
    if owner is array or owner.dtype.hasobject or not (array.size and owner.flags.forc):
        return array.__reduce_ex__(5)
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    layout = dict(shape=array.shape, dtype=array.dtype, offset=offset, strides=array.strides)
    return remake.array_view, (owner, array.flags.writeable, layout)


def _table(blocks: Any) -> Any:
    """pandas does not pickle what makes it copy shared memory on a write, so none is shared."""
    is_shared = any(not hasattr(it, "refs") or it.refs.has_reference() for it in blocks.blocks)
    return (blocks.copy(deep=True) if is_shared else blocks).__reduce_ex__(5)


def _by_contents(container: Any) -> Reduced:
    is_set = isinstance(container, weakref.WeakSet)
    contents = list(container if is_set else container.items())
    return with_state(type(container), (), type(container).update, contents)


_BY_TYPE: dict[Any, Callable[[Any], Any]] = {
    types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    types.CellType: _cell,
    types.MethodType: lambda it: (remake.method, (it.__func__, it.__self__)),
    types.MappingProxyType: lambda it: (remake.read_only, (*gc.get_referents(it),)),
    types.GetSetDescriptorType: lambda it: (remake.descriptor, (it.__objclass__, it.__name__)),
    property: lambda it: (property, (it.fget, it.fset, it.fdel, it.__doc__)),
    staticmethod: lambda it: (staticmethod, (it.__func__,)),
    classmethod: lambda it: (classmethod, (it.__func__,)),
    type(_thread.allocate_lock()): _lock,
    _thread.RLock: _lock,  # type: ignore[attr-defined]
    weakref.ref: _reference,
    weakref.WeakKeyDictionary: _by_contents,
    weakref.WeakValueDictionary: _by_contents,
    weakref.WeakSet: _by_contents,
    **{type(view): _view for view in ({}.keys(), {}.values(), {}.items())},
    # Only a class's namespace holds one, as lazy annotations see it.
    type(vars(sys.modules["abc"].ABC)["_abc_impl"]): lambda it: (remake.nothing, ()),
}
