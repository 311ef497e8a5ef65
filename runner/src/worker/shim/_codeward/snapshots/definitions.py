"""Reduces what plain pickle keeps only by name: functions and classes, and with the classes, their
instances. Each `reduce_` function answers as `__reduce__` does."""

from __future__ import annotations

import sys
from collections import OrderedDict, defaultdict, deque
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
)

from . import remake

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Reduced = tuple[Any, ...]

_HEAP_TYPE = 1 << 9
_ATOMS = (str, int, float, bool, bytes, complex, type(None))
_IMMUTABLE = (int, float, complex, str, bytes, tuple)
_MAPPINGS = (dict, OrderedDict, defaultdict)
_BASES = (object, frozenset, list, set, deque, *_IMMUTABLE, *_MAPPINGS)
_HOOKS = {"__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"}
_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__dict__"),
    *("__defaults__", "__kwdefaults__", "__type_params__"),
)


class Call:
    """Stands in a pickle for what `function` returns while that is loaded."""

    def __init__(self, function: Any, *values: object) -> None:
        self.reduced = (function, values)


def with_state(make: Any, values: tuple[Any, ...], fill: Any, state: object) -> Reduced:
    """An object exists before its state is loaded, so the state may refer to it."""
    return make, values, state, None, None, fill


def reduce_function(function: Any) -> Reduced:
    variables = function.__globals__
    home = sys.modules.get(variables.get("__name__"))
    if getattr(home, "__dict__", None) is variables:
        variables = Call(vars, home)
    # Since 3.14, reading the annotations would evaluate them.
    annotations = "__annotate__" if getattr(function, "__annotate__", None) else "__annotations__"
    names = [name for name in (*_FUNCTION_ATTRIBUTES, annotations) if hasattr(function, name)]
    state = {name: getattr(function, name) for name in names}
    values = (function.__code__, variables, function.__closure__)
    return with_state(remake.function, values, remake.set_attributes, state)


def reduce_class(kind: Any) -> Reduced:
    members = dict(vars(kind))
    if is_native(kind):
        raise TypeError("a native class is kept only by a name that can be imported")
    slots = [name for name, member in members.items() if _is_slot(member, kind)]
    slots += [
        name
        for name in ("__dict__", "__weakref__")
        if type(members.get(name)) is GetSetDescriptorType
    ]
    first = {
        name: members.pop(name) for name in ("__module__", "__orig_bases__") if name in members
    }
    first["__qualname__"] = kind.__qualname__
    if "__slots__" in members:
        first["__slots__"] = slots
    for name in (*slots, "_abc_impl"):
        members.pop(name, None)
    # Methods come first, since an instance among the other members may need them to be loaded.
    names = sorted(members, key=lambda name: not hasattr(type(members[name]), "__get__"))
    steps = [Call(remake.class_member, kind, name, members[name]) for name in names]
    if "_abc_impl" in vars(kind):
        register = sys.modules["abc"].ABCMeta.register
        virtual = (reference() for reference in sys.modules["_abc"]._get_dump(kind)[0])
        steps += [Call(register, kind, other) for other in virtual if other is not None]
    values = (type(kind), kind.__name__, kind.__bases__, first)
    return with_state(remake.empty_class, values, remake.nothing, steps)


def is_native(kind: type) -> bool:
    """Whether it is written in C, so that its instances may hold what Python cannot see."""
    members = vars(kind).values()
    return not kind.__flags__ & _HEAP_TYPE or any(_is_native_method(it, kind) for it in members)


def _is_native_method(member: Any, kind: type) -> bool:
    if type(member) is BuiltinFunctionType:
        return member.__self__ is kind and member.__name__ == "__new__"
    is_method = type(member) in (WrapperDescriptorType, MethodDescriptorType)
    return is_method and member.__objclass__ is kind


def _is_slot(member: Any, kind: type) -> bool:
    return type(member) is MemberDescriptorType and member.__objclass__ is kind


class Layout:
    """All that the instances of one class hold.

    Plain pickle makes an instance through its class's own `__new__`, `__init__`, `__getattr__` and
    `__setitem__`, which many classes do not survive.
    """

    def __init__(self, kind: Any) -> None:
        base = kind
        while not is_native(base):
            base = base.__base__
        self._kind, self._base = kind, base
        self._is_error = issubclass(base, BaseException) and base.__module__ == "builtins"
        self.is_known = self._is_error or base in _BASES
        written = [it for it in kind.__mro__ if not is_native(it)]
        enum = sys.modules.get("enum")
        self.has_hooks = not (enum and issubclass(kind, enum.Enum)) and any(
            _HOOKS & vars(it).keys() for it in written
        )
        self.is_hashed_by_value = type(kind.__hash__) is FunctionType
        self._slots = [one for it in written for one in vars(it).values() if _is_slot(one, it)]
        if base is defaultdict:
            self._slots.append(vars(defaultdict)["default_factory"])
        elif self._is_error:
            self._slots.append(vars(BaseException)["__cause__"])

    def reduce(self, instance: Any) -> Reduced:
        base, slots = self._base, []
        for slot in self._slots:
            try:
                slots.append((slot, slot.__get__(instance)))
            except AttributeError:
                pass  # It is empty.
        variables = None
        if self._kind.__dictoffset__:
            variables = object.__getattribute__(instance, "__dict__")
        early = {}
        if self.is_hashed_by_value:
            # In a cycle, it can be put in a set before it is filled.
            named = [*(variables or {}).items(), *((it.__name__, value) for it, value in slots)]
            early = {name: value for name, value in named if self._is_plain(name, value)}
        values, content = self._native_part(instance)
        state = (base, content, variables, slots)
        made = (self._kind, base, values, early)
        return with_state(remake.empty_instance, made, remake.fill_instance, state)

    def _is_plain(self, name: object, value: Any) -> bool:
        """Whether the attribute leads to no other object, and setting it runs no code."""
        if type(name) is not str:
            return False
        member = next((vars(it)[name] for it in self._kind.__mro__ if name in vars(it)), None)
        if type(member) is not MemberDescriptorType and hasattr(type(member), "__set__"):
            return False
        return all(type(it) in _ATOMS for it in (value if type(value) is tuple else [value]))

    def _native_part(self, instance: Any) -> tuple[tuple[Any, ...], list[Any] | None]:
        """What its base is made from, and what is put in that afterwards."""
        base = self._base
        if base is object:
            return (), None
        if self._is_error:
            return base.__reduce__(instance)[1], None
        if base in _IMMUTABLE:
            return base.__getnewargs__(instance), None
        content = list(base.items(instance) if base in _MAPPINGS else base.__iter__(instance))
        if base is frozenset:
            return (content,), None
        return ((), instance.maxlen) if base is deque else (), content
