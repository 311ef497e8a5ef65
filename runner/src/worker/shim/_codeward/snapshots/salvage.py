"""Loads pickles of which some part fails, and finds every object that this leaves incomplete.

The pickles share one memo, so none can be passed over. CPython's unpickler in Python is slow, but
its steps can be replaced.
"""

from __future__ import annotations

import pickle

from . import remake

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_Unpickler: Any = pickle._Unpickler
# How many objects a step takes off the stack. The first of them is its result, if it changes that.
_MAKING = {"REDUCE": 2, "NEWOBJ": 2, "NEWOBJ_EX": 3, "STACK_GLOBAL": 2}
_MAKING |= {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_CHANGING = {"BUILD": 2, "APPEND": 2, "SETITEM": 3}
# These take all since the last mark.
_MAKING_OF_MANY = ("TUPLE", "FROZENSET")
_CHANGING_BY_MANY = ("APPENDS", "SETITEMS", "ADDITEMS")
# Each of these changes its first argument.
_SETTERS = (
    remake.fill_instance,
    remake.set_attributes,
    remake.update_variables,
    remake.class_member,
)


class _Failed:
    """Stands for an object that could not be made."""


def _guarded(name: str) -> Callable[[Any], None]:
    step = _Unpickler.dispatch[getattr(pickle, name)[0]]
    changes = name in _CHANGING or name in _CHANGING_BY_MANY
    count = _MAKING.get(name) or _CHANGING.get(name)

    def guarded(self: Salvager) -> None:
        below = self.stack if count else self.metastack[-1]
        height = len(below) - (count or changes)
        taken = below[height:] + ([] if count else self.stack)
        marks = len(self.metastack) - (not count)
        try:
            # Tuples are always made, since they may say which object a call was to change.
            if not name.startswith("TUPLE") and any(id(it) in self.failed for it in taken):
                raise LookupError("a part is missing")
            step(self)
        except KeyboardInterrupt:
            raise
        except BaseException:
            del self.metastack[marks:]
            below[height:] = [taken[0] if changes else _Failed()]
            self.stack, self.append = below, below.append
            self.failed.add(id(below[-1]))
        self.link(taken, below[-1])
        if name == "REDUCE" and any(taken[0] is it for it in _SETTERS):
            self.link([below[-1], taken[1]], taken[1][0])

    return guarded


class Salvager(_Unpickler):  # type: ignore[misc]
    dispatch = _Unpickler.dispatch | {
        getattr(pickle, name)[0]: _guarded(name)
        for name in (*_MAKING, *_CHANGING, *_MAKING_OF_MANY, *_CHANGING_BY_MANY)
    }
    stack: list[Any]
    append: Any

    def __init__(self, *values: Any, **keywords: Any) -> None:
        super().__init__(*values, **keywords)
        self.failed: set[int] = set()
        # By id, each object, and those that hold it. Keeping them keeps their ids their own.
        self._holders: dict[int, tuple[object, list[object]]] = {}

    def link(self, parts: list[Any], holder: object) -> None:
        if holder is None:
            return
        for part in parts:
            self._holders.setdefault(id(part), (part, []))[1].append(holder)
            if id(part) in self.failed:
                self.failed.add(id(holder))

    def broken(self) -> set[int]:
        """The ids of all that failed, and of all that holds any of it."""
        found, pending = set(self.failed), list(self.failed)
        while pending:
            for holder in self._holders.get(pending.pop(), (None, ()))[1]:
                if id(holder) not in found:
                    found.add(id(holder))
                    pending.append(id(holder))
        return found
