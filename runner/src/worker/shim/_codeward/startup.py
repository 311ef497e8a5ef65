"""What the template and a plainly spawned worker both do before any code arrives."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def give_up(message: str) -> NoReturn:
    """The runner reports what is written here as the cause."""
    os.write(2, f"{message}\n".encode(errors="backslashreplace"))
    os._exit(70)


def identity() -> dict[str, object]:
    import site

    library = os.path.dirname(os.__file__)
    installed = [*site.getsitepackages(), library]
    return {
        "version": list(sys.version_info[:3]),
        "executable": sys.executable,
        "prefixes": [sys.prefix, sys.base_prefix, sys.base_exec_prefix],
        "libraries": [path for path in installed if path in sys.path],
        "search_path": sys.path,
    }


def preload(modules: list[str]) -> None:
    for name in modules:
        try:
            __import__(name)
        except BaseException as error:
            give_up(f"cannot preload {name!r}: {type(error).__name__}: {error}")


def address_space() -> int:
    try:
        with open("/proc/self/statm", "rb", 0) as sizes:
            return int(sizes.read(100).split()[0]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def set_limits(limits: dict[str, int], preloaded: int) -> None:
    import resource

    for name, value in limits.items():
        if name == "RLIMIT_AS":
            if not preloaded:
                continue  # macOS neither reports nor enforces it.
            value += preloaded
        kind = getattr(resource, name)
        ceiling = resource.getrlimit(kind)[1]
        value = min(value, sys.maxsize if ceiling == resource.RLIM_INFINITY else ceiling)
        resource.setrlimit(kind, (value, value))
