"""Reduces objects of the standard library, numpy and pandas where plain pickle does not."""

from __future__ import annotations

import _thread
import gc
import io
import marshal
import re
import struct
import sys
import types
import weakref

from . import remake
from .definitions import is_native, with_state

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


def _is_a(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and base in kind.__mro__


def refuse(value: object) -> Reduced:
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


def _descriptor(descriptor: Any) -> Reduced:
    return remake.descriptor, (descriptor.__objclass__, descriptor.__name__)


def reduce_cached(wrapper: Any) -> Any:
    """What it has cached is worked out again."""
    values = (wrapper.__wrapped__, wrapper.cache_parameters())
    return with_state(remake.cached, values, remake.update_variables, vars(wrapper))


def _lock(lock: Any) -> Reduced:
    is_reentrant = type(lock) is _thread.RLock
    if (is_reentrant and lock._is_owned()) or not lock.acquire(False):
        raise TypeError("a lock that is held cannot be kept")
    lock.release()
    return type(lock) if is_reentrant else _thread.allocate_lock, ()


def _file(file: Any) -> Reduced:
    """Most programs leave a closed one behind, which has nothing more to lose."""
    if not file.closed:
        return refuse(file)
    raw = getattr(getattr(file, "buffer", file), "raw", file)
    return remake.closed_file, (raw.name, getattr(file, "mode", "r"), raw is not file)


def _reference(reference: Any) -> Reduced:
    if reference.__callback__ is not None or (target := reference()) is None:
        return refuse(reference)
    return weakref.ref, (target,)


def _view(view: Any) -> Reduced:
    (mapping,) = gc.get_referents(view)
    return getattr(dict, type(view).__name__.removeprefix("dict_")), (mapping,)


def _match(match: Any) -> Reduced:
    """Finds a search that gives the same match."""
    for search in (match.re.search, match.re.fullmatch):
        for start in (match.pos, match.start()):
            again = search(match.string, start, match.endpos)
            if again and again.regs == match.regs:
                return getattr(re.Pattern, search.__name__), (
                    match.re,
                    match.string,
                    start,
                    match.endpos,
                )
    return refuse(match)


def _type_variable(variable: Any) -> Reduced:
    names = ["bound", "covariant", "contravariant", "infer_variance"]
    keywords = {name: value for name in names if (value := getattr(variable, f"__{name}__", None))}
    if type(variable).__name__ == "ParamSpec":
        keywords.pop("bound", None)  # It means nothing, and reads as `NoneType` when absent.
    if hasattr(variable, "has_default") and variable.has_default():
        keywords["default"] = variable.__default__
    values = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return remake.call_in, (variable.__module__, type(variable), values, keywords)


def _type_alias(alias: Any) -> Reduced:
    keywords = {"type_params": alias.__type_params__}
    return remake.call_in, (
        alias.__module__,
        type(alias),
        (alias.__name__, alias.__value__),
        keywords,
    )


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
    types.GetSetDescriptorType: _descriptor,
    types.MemberDescriptorType: _descriptor,
    property: lambda it: (property, (it.fget, it.fset, it.fdel, it.__doc__)),
    staticmethod: lambda it: (staticmethod, (it.__func__,)),
    classmethod: lambda it: (classmethod, (it.__func__,)),
    type(_thread.allocate_lock()): _lock,
    _thread.RLock: _lock,
    re.Match: _match,
    struct.Struct: lambda it: (struct.Struct, (it.format,)),
    weakref.ref: _reference,
    weakref.WeakKeyDictionary: _by_contents,
    weakref.WeakValueDictionary: _by_contents,
    weakref.WeakSet: _by_contents,
    **dict.fromkeys(map(type, (globals().keys(), globals().values(), globals().items())), _view),
    **dict.fromkeys((io.TextIOWrapper, io.BufferedReader, io.BufferedWriter), _file),
    **dict.fromkeys((io.BufferedRandom, io.FileIO), _file),
    # Only a class's namespace holds one, as lazy annotations see it.
    type(vars(sys.modules["abc"].ABC)["_abc_impl"]): lambda it: (remake.nothing, ()),
}
_BY_NAME_IN_TYPING = {
    **dict.fromkeys(("TypeVar", "ParamSpec", "TypeVarTuple"), _type_variable),
    "TypeAliasType": _type_alias,
}


def reducer_of(kind: Any) -> Callable[[Any], Any] | None:
    """For a type that plain pickle refuses, or gets wrong."""
    if issubclass(kind, types.ModuleType):
        return _module
    if any(_is_a(kind, *live) for live in _LIVE):
        return refuse
    if _is_a(kind, "numpy", "ndarray") and kind.__name__ == "ndarray":
        return _array
    if _is_a(kind, "pandas.core.internals.managers", "BaseBlockManager"):
        return _table
    if kind.__module__ == "typing" and is_native(kind):
        return _BY_NAME_IN_TYPING.get(kind.__name__)
    return _BY_TYPE.get(kind)
