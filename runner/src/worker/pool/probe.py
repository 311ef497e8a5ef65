"""Run in a real worker: tries what each layer of confinement should stop."""

import os
import socket
import sys
from collections.abc import Callable

memory_bytes: int  # The runner sets it.


def refused(act: Callable[[], object], kind: type[Exception]) -> bool:
    try:
        act()
    except kind:
        return True
    return False


def start_process() -> None:
    if os.fork() == 0:
        os._exit(0)
    os.wait()


def overreach_memory() -> None:
    if sys.platform == "win32":
        bytes(2 * memory_bytes)  # noqa: F821
        return
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY:
        bytes(limit)


def is_usable(descriptor: int) -> bool:
    """One that only holds a path can be neither read nor written."""
    if refused(lambda: os.fstat(descriptor), OSError):
        return False
    return not linux or not __import__("fcntl").fcntl(descriptor, F_GETFL) & os.O_PATH


def has_private_root() -> bool:
    read_only = all(os.statvfs(path).f_flag & os.ST_RDONLY for path in ("/", os.__file__))
    return read_only and not os.path.exists("/proc/self") and os.getppid() == 1


F_GETFL = 3
FORBIDDEN = [lambda: socket.socket().close(), start_process, lambda: os.kill(os.getppid(), 0)]
linux = sys.platform == "linux"
result = {
    "variables": list(os.environ),
    "memory_limited": (linux or sys.platform == "win32") and refused(overreach_memory, MemoryError),
    "descriptors": sum(map(is_usable, range(3, 1024))),
    "root_unreadable": refused(lambda: os.listdir("/"), PermissionError),
    "calls_refused": linux and all(refused(act, PermissionError) for act in FORBIDDEN),
    "private_root": linux and has_private_root(),
}
