"""Mounts, in the forms that the framework's other code providers take."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple


class FileMount(NamedTuple):
    """A host file or folder that code finds at `mount_path`."""

    host_path: str | Path
    mount_path: str
    mode: Literal["read-only", "read-write"] = "read-only"
    write_bytes_limit: int | None = None


FileMountInput = str | Path | tuple[str | Path, str] | FileMount
FileMounts = FileMountInput | Sequence[FileMountInput]


def checked(file_mounts: FileMounts) -> list[FileMount]:
    """One mount or many, each with its host path resolved and its mount path normalised."""
    given: Any = file_mounts
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], str)
    if isinstance(given, str | Path | FileMount) or (is_pair and isinstance(given[0], str | Path)):
        given = [given]
    return [_file_mount(each) for each in given]


def normalised(path: str) -> str:
    """A mount path in the one spelling by which it is looked up."""
    if ".." in path.split("/"):
        raise ValueError(f"a mount path cannot hold '..': {path!r}")
    return posixpath.normpath("/" + path.lstrip("/"))


def _file_mount(given: FileMountInput) -> FileMount:
    mount = (
        FileMount(*given) if isinstance(given, tuple) else FileMount(given, Path(given).as_posix())
    )
    if mount.mode not in ("read-only", "read-write"):
        raise ValueError(f"a mount's mode is 'read-only' or 'read-write', not {mount.mode!r}")
    host_path = Path(mount.host_path).expanduser().resolve(strict=True)
    return mount._replace(host_path=host_path, mount_path=normalised(mount.mount_path))
