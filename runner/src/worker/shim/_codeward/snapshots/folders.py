"""The session's own files: its working directory, its temporary folder and its overlays.

Each of these roots has a name that is the same in every worker, and a path that may not be.
"""

from __future__ import annotations

import os
import stat

from .stream import CHUNK_BYTES, Reader, Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    # By name, each root's path, and whether it is an overlay.
    Roots = dict[str, tuple[str, bool]]


def save(roots: Roots, writer: Writer) -> list[str]:
    """Returns what it left out."""
    left_out = []
    for root, (top, _) in roots.items():
        writer.record("root", root)
        first_names: dict[int, str] = {}
        for name, found in _walk(top):
            try:
                if found is None:
                    raise OSError("it cannot be read")
                _save_entry(writer, top, name, found, first_names)
            except OSError:
                left_out.append(_label(root, name))
    return left_out


def _save_entry(
    writer: Writer, top: str, name: str, found: os.stat_result, first_names: dict[int, str]
) -> None:
    path, marks = _join(top, name), (stat.S_IMODE(found.st_mode), found.st_mtime_ns)
    if stat.S_ISDIR(found.st_mode):
        writer.record("folder", name, *marks)
    elif stat.S_ISLNK(found.st_mode):
        writer.record("link", name, os.readlink(path))
    elif not stat.S_ISREG(found.st_mode):
        raise OSError("it is no regular file")
    elif found.st_nlink > 1 and found.st_ino in first_names:
        writer.record("same", name, first_names[found.st_ino])
    else:
        with open(path, "rb", 0) as file:
            writer.record("file", name, *marks, found.st_size)
            try:
                while part := file.read(CHUNK_BYTES):
                    writer.section(part)
            finally:
                writer.section()
        first_names[found.st_ino] = name


class Restorer:
    """Takes the records that `save` wrote."""

    def __init__(self, roots: Roots, reader: Reader) -> None:
        self._roots = roots
        self._reader = reader
        self._root = ""
        self._names: dict[str, set[str]] = {}
        self._marks: list[tuple[str, str, Any]] = []
        self._left_out: list[str] = []

    def take(self, kind: str, name: str, *details: object) -> None:
        if kind == "root":
            self._root, self._names[name] = name, set()
            return
        self._names[self._root].add(name)
        content = iter(self._reader.section, b"") if kind == "file" else iter(())
        try:
            if self._root in self._roots:
                self._make(kind, name, content, *details)
        except OSError:
            self._left_out.append(_label(self._root, name))
        for _ in content:
            pass

    def finish(self) -> list[str]:
        """Once the stream is over, since a change of mode may need the runner. Returns what it
        left out."""
        for root, names in self._names.items():
            top, is_overlay = self._roots.get(root, (None, False))
            if top is None:
                self._left_out.append(_label(root, ""))
            elif is_overlay:
                for name, _ in reversed(list(_walk(top))):
                    if name not in names:
                        _remove(_join(top, name))
        for label, path, (mode, modified, *_) in reversed(self._marks):
            try:
                os.utime(path, ns=(modified, modified))
                if stat.S_IMODE(os.stat(path).st_mode) != mode:
                    os.chmod(path, mode & 0o1777)
            except OSError:
                self._left_out.append(label)
        return self._left_out

    def _make(self, kind: str, name: str, content: Iterator[bytes], *details: object) -> None:
        top, is_overlay = self._roots[self._root]
        path = _join(top, name)
        found = os.lstat(path) if os.path.lexists(path) else None
        if kind == "folder":
            if not (found and stat.S_ISDIR(found.st_mode)):
                _remove(path)
                os.mkdir(path)
        elif kind == "link":
            # In a private folder, one that is there already is this worker's way to a mount.
            if is_overlay or not found:
                _remove(path)
                os.symlink(str(details[0]), path)
        elif kind == "same":
            _remove(path)
            os.link(_join(top, str(details[0])), path)
        elif not (found and (found.st_mtime_ns, found.st_size) == details[1:]):
            if name:  # An overlay of one file cannot be removed.
                _remove(path)
            with open(path, "wb") as file:
                file.writelines(content)
        if kind == "file" or (kind == "folder" and name):
            self._marks.append((_label(self._root, name), path, details))


def moved(path: str, old: Roots, new: Roots) -> str:
    """Where a path of the worker that was saved leads in this one."""
    for root in old.keys() & new.keys():
        top = old[root][0]
        if path == top or path.startswith(top + os.sep):
            return new[root][0] + path[len(top) :]
    return path


def _walk(top: str) -> Iterator[tuple[str, os.stat_result | None]]:
    """Each folder before what is in it. Mounts are passed over. `None` stands for a failure."""
    pending, device = [""], os.stat(top).st_dev
    while pending:
        name = pending.pop()
        try:
            found = os.lstat(_join(top, name))
            if found.st_dev != device:
                continue
            if stat.S_ISDIR(found.st_mode):
                pending += (os.path.join(name, inner) for inner in os.listdir(_join(top, name)))
            yield name, found
        except OSError:
            yield name, None


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            _remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _join(top: str, name: str) -> str:
    return os.path.join(top, name) if name else top


def _label(root: str, name: str) -> str:
    return f"(the file {_join(root, name).removeprefix('.' + os.sep)})"
