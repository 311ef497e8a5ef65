"""Makes the system calls that the runner lists. What they are, and why, is decided there."""

from __future__ import annotations

import os
import sys
from _struct import pack

from .startup import give_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Step = tuple[str, tuple[object, ...]]

# Stands for the process's own id in a seccomp filter; `bpf.rs` writes it.
_OWN_PID = (0x7A7A7A7A).to_bytes(4, sys.byteorder)

# `os.pidfd_open` is missing from builds for older systems. The number is the same everywhere.
_PIDFD_OPEN = 434

# Importing `ctypes` itself would add a tenth to the interpreter's start.
_ctypes: Any = __import__("_ctypes")
_Long: Any = type("_Long", (_ctypes._SimpleCData,), {"_type_": "l"})
_Pointer: Any = type("_Pointer", (_ctypes._SimpleCData,), {"_type_": "z"})
_Int: Any = type("_Int", (_ctypes._SimpleCData,), {"_type_": "i"})


def _c_function(name: str, returns: object, flags: int) -> Any:
    attributes = {"_restype_": returns, "_flags_": _ctypes.FUNCFLAG_CDECL | flags}
    return type(name, (_ctypes.CFuncPtr,), attributes)(_ctypes.dlsym(_ctypes.dlopen(None), name))


_syscall = _c_function("syscall", _Long, _ctypes.FUNCFLAG_USE_ERRNO)


def set_thread_stack(size: int) -> None:
    """Sets the C library's default, which holds for the threads of extension modules too."""
    attributes = (_Long * 16)()
    _c_function("pthread_attr_init", _Int, 0)(attributes)
    _c_function("pthread_attr_setstacksize", _Int, 0)(attributes, _Long(size))
    _c_function("pthread_setattr_default_np", _Int, 0)(attributes)


def prepare(listed: list[Any]) -> list[Step]:
    """Converts once what every worker then passes as it is."""
    return [(purpose, tuple(map(_argument, arguments))) for purpose, arguments in listed]


def _argument(value: int | str) -> object:
    return _Long(value) if isinstance(value, int) else bytes.fromhex(value)


def attempt(steps: list[Step]) -> tuple[int, str] | None:
    """The index of the first step that fails, and why."""
    for index, (purpose, arguments) in enumerate(steps):
        if _syscall(*arguments) < 0:
            return index, f"cannot {purpose}: {os.strerror(_ctypes.get_errno())}"
    return None


def perform(steps: list[Step]) -> None:
    if failed := attempt(steps):
        give_up(failed[1])


def install_filters(steps: list[Step]) -> None:
    """Performs steps whose last argument is a seccomp filter."""
    for purpose, arguments in steps:
        if _load_filter(arguments) < 0:
            give_up(f"cannot {purpose}: {os.strerror(_ctypes.get_errno())}")


def open_listeners(steps: list[Step]) -> list[int]:
    """Loads the first of these filters that the kernel takes. It takes none that reports calls if
    a container manager already has its own, and then the runner does without."""
    for _, arguments in steps:
        if (listener := _load_filter(arguments)) >= 0:
            return [listener]
    return []


def _load_filter(arguments: tuple[Any, ...]) -> int:
    code = arguments[-1].replace(_OWN_PID, os.getpid().to_bytes(4, sys.byteorder))
    program = pack("H0P", len(code) // 8) + bytes(_Pointer(code))
    return int(_syscall(*arguments[:-1], program))


def open_own_pidfd() -> int:
    return int(_syscall(_Long(_PIDFD_OPEN), os.getpid(), 0))
