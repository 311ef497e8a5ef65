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


linux = sys.platform == "linux"
result = {
    "variables": list(os.environ),
    "memory_limited": (linux or sys.platform == "win32") and refused(overreach_memory, MemoryError),
    "descriptors": sum(not refused(lambda: os.fstat(n), OSError) for n in range(3, 1024)),  # noqa: B023
    "root_unreadable": refused(lambda: os.listdir("/"), PermissionError),
    "no_sockets": refused(lambda: socket.socket().close(), PermissionError),
    "no_processes": linux and refused(start_process, PermissionError),
    "private_root": linux and not os.path.exists("/proc/self") and os.getppid() == 1,
}
