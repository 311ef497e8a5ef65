"""What a snapshot's pickles call. Stored snapshots have these names and parameters in them.

Nothing here runs a constructor, a metaclass or a hook of the code's own.
"""

from __future__ import annotations

import builtins
import os
import sys
from collections import OrderedDict, defaultdict, deque
from types import CellType, FunctionType, MappingProxyType, MethodType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..tools import Tools


class Restoring:
    """What the functions below share with the restore that is under way."""

    tools: Tools
    # Each `__init_subclass__` waits until all classes are there, or it would run for each again.
    hooks: list[tuple[type, object]] = []


def roots(spaces: list[str]) -> list[object]:
    """Plain dicts and lists that every worker has of its own. A pickle refers to them by index."""
    namespaces = [vars(sys.modules[name]) for name in spaces]
    return [vars(builtins), sys.modules, sys.path, sys.argv, *namespaces]


def module(name: str) -> Any:
    __import__(name)
    return sys.modules[name]


def tool(name: str | None) -> object:
    return Restoring.tools.call_tool if name is None else Restoring.tools.function(name)


def function(code: Any, variables: dict[str, Any], closure: Any) -> FunctionType:
    return FunctionType(code, variables, None, None, closure)


def method(function: Any, owner: object) -> MethodType:
    return MethodType(function, owner)


def cell() -> CellType:
    return CellType()


def read_only(mapping: Any) -> object:
    return MappingProxyType(mapping)


def descriptor(owner: type, name: str) -> object:
    return vars(owner).get(name)


def set_attributes(target: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def update_variables(target: object, variables: dict[str, object]) -> None:
    vars(target).update(variables)


def call_in(module: str, make: Callable[..., object], values: Any, keywords: Any) -> object:
    """For what takes its `__module__` from its caller."""
    return eval("lambda f, a, k: f(*a, **k)", {"__name__": module})(make, values, keywords)


def cached(function: Any, parameters: dict[str, Any]) -> object:
    return module("functools").lru_cache(**parameters)(function)


def closed_file(name: object, mode: str, is_buffered: bool) -> object:
    file: Any
    with open(os.devnull, mode.replace("x", "w"), -1 if is_buffered else 0) as file:
        getattr(getattr(file, "buffer", file), "raw", file).name = name
    return file


def empty_class(meta: Any, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    made: type = type.__new__(meta, name, bases, members)
    if issubclass(meta, (abc := module("abc")).ABCMeta):
        abc._abc_init(made)
    return made


def class_member(owner: type, name: str, value: object) -> None:
    if name == "__init_subclass__":
        Restoring.hooks.append((owner, value))
    else:
        type.__setattr__(owner, name, value)


def nothing(*_: object) -> None:
    """For a state whose parts have done their work by being unpickled."""


def empty_instance(kind: type, base: Any, values: Any, early: dict[str, object]) -> object:
    made = base.__new__(kind, *values)
    if issubclass(base, (BaseException, deque)):
        base.__init__(made, *values)
    for name, value in early.items():
        object.__setattr__(made, name, value)
    return made


def fill_instance(made: Any, state: tuple[Any, Any, dict[str, Any], list[Any]]) -> None:
    """In a cycle, pickle may do this twice."""
    base, content, variables, slots = state
    if variables is not None:
        object.__setattr__(made, "__dict__", variables)
    for slot, value in slots:
        slot.__set__(made, value)
    if content is not None:
        base.clear(made)
        if base in (dict, OrderedDict, defaultdict):
            for key, value in content:
                base.__setitem__(made, key, value)
        else:
            (base.update if base is set else base.extend)(made, content)


def array_view(owner: Any, is_writable: bool, layout: dict[str, Any]) -> object:
    view = type(owner)(buffer=owner.reshape(-1, order="A").view("u1"), **layout)
    if not is_writable:
        view.flags.writeable = False
    return view
