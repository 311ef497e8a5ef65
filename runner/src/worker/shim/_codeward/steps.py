"""Makes the system calls that the runner lists. What they are, and why, is decided there."""

from __future__ import annotations

import ctypes
import os
import sys

from .startup import give_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Step = tuple[str, tuple[object, ...]]

# Stands for the process's own id in a seccomp filter; `bpf.rs` writes it.
_OWN_PID = (0x7A7A7A7A).to_bytes(4, sys.byteorder)

# `os.pidfd_open` is missing from builds for older systems. The number is the same everywhere.
_PIDFD_OPEN = ctypes.c_long(434)

_syscall = ctypes.CDLL(None, use_errno=True).syscall
# Keeps the interpreter's lock, and skips `os.fork`'s hooks.
bare_fork = ctypes.PyDLL(None).fork


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


def prepare(listed: list[Any]) -> list[Step]:
    """Converts once what every worker then passes as it is."""
    return [(purpose, tuple(map(_argument, arguments))) for purpose, arguments in listed]


def _argument(value: int | str) -> object:
    return ctypes.c_long(value) if isinstance(value, int) else bytes.fromhex(value)


def attempt(steps: list[Step]) -> tuple[int, str] | None:
    """The index of the first step that fails, and why."""
    for index, (purpose, arguments) in enumerate(steps):
        if _syscall(*arguments) < 0:
            return index, f"cannot {purpose}: {os.strerror(ctypes.get_errno())}"
    return None


def perform(steps: list[Step]) -> None:
    if failed := attempt(steps):
        give_up(failed[1])


def install_filters(steps: list[Step]) -> None:
    """Performs steps whose last argument is a seccomp filter."""
    for purpose, arguments in steps:
        code: Any = arguments[-1]
        code = code.replace(_OWN_PID, os.getpid().to_bytes(4, sys.byteorder))
        perform([(purpose, (*arguments[:-1], ctypes.byref(_Filter(len(code) // 8, code))))])


def open_own_pidfd() -> int:
    return int(_syscall(_PIDFD_OPEN, os.getpid(), 0))
