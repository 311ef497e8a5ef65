"""Work that a confined worker cannot do for itself, and asks of the runner."""

from __future__ import annotations

import errno
import os
import sys
import time

from .channel import SERVICE, Channel
from .values import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_channels: list[Channel] = []


def use(channel: Channel) -> None:
    _channels[:] = [channel]


def _ask(**request: object) -> Any:
    return decode(_channels[0].ask(SERVICE, encode(request))[1])


def bytecode(name: int, path: str) -> bytes:
    """A module's entry in the runner's cache, or nothing."""
    if not (entry := _ask(service="bytecode", name=name, path=path)):
        return b""
    import binascii

    return binascii.a2b_base64(entry)


class FontList:
    """An import hook that gives matplotlib its font list, which takes it seconds to build."""

    wanted = True

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> None:
        if name != "matplotlib.font_manager" or not cls.wanted:
            return
        cls.wanted = False
        if cached := _ask(service="fonts"):
            file, text = cached
            with open(os.path.join(sys.modules["matplotlib"].get_cachedir(), file), "w") as copy:
                copy.write(text)

    @classmethod
    def invalidate_caches(cls) -> None:
        pass


def _change(path: Any, dir_fd: int | None, **request: object) -> None:
    if isinstance(path, int):
        target: dict[str, object] = {"descriptor": path}
    else:
        name = os.fsdecode(path)
        if dir_fd is None:
            name = os.path.realpath(name)
        target = {"descriptor": dir_fd, "path": name}
    if code := _ask(service="metadata", **target, **request):
        raise OSError(code, os.strerror(code), path if isinstance(path, int) else os.fspath(path))


def _chmod(
    path: Any, mode: int, *, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    if not follow_symlinks and os.path.islink(path):
        raise NotImplementedError("chmod: follow_symlinks unavailable on this platform")
    _change(path, dir_fd, mode=mode & 0o7777)


def _utime(
    path: Any,
    times: tuple[float, float] | None = None,
    *,
    ns: tuple[int, int] | None = None,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
) -> None:
    if not follow_symlinks and os.path.islink(path):
        return
    accessed, modified = ns or [round(at * 1e9) for at in times or [time.time()] * 2]
    _change(path, dir_fd, times=[accessed, modified])


def _chown(
    path: Any, uid: int, gid: int, *, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    """Succeeds where it changes nothing. Under root, tarfile sets no mode unless it does."""
    if uid not in (-1, os.geteuid()) or gid not in (-1, os.getegid()):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), path)
    _change(path, dir_fd)


def delegate_metadata() -> None:
    """Landlock cannot confine changes of mode or time, so seccomp refuses them all, and the
    runner makes those that fall within the code's own folders."""
    functions: dict[str, Any] = dict(chmod=_chmod, fchmod=_chmod, utime=_utime, chown=_chown)
    for name, function in functions.items():
        # Like the built-in that it replaces, it must not become a method when kept in a class.
        stand_in: Any = staticmethod(function)
        for family in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if getattr(os, name) in family:
                family.add(stand_in)
        setattr(os, name, stand_in)
    # Python 3.10's pathlib keeps its own references.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        accessor.chmod = os.chmod
