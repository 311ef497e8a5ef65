"""What a request brings beside its code: a profile, files, inputs and mounts."""

from __future__ import annotations

import base64
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ._errors import InvalidRequest
from ._options import Mount, mount_fields
from ._values import encode, why_not_json

# More content than this goes to the runner by way of temporary files.
_INLINE_BYTES = 1 << 20


class Given(TypedDict, total=False):
    """Keyword arguments of a run, a session, a check and a description."""

    profile: str | None
    """One of the configuration's profiles."""
    files: Mapping[str, bytes | os.PathLike[str]] | None
    """By their path in the working directory: the content, or a file to copy."""
    inputs: Mapping[str, Any] | None
    """Variables that the code starts with."""
    mounts: Sequence[Mount | Mapping[str, Any]] | None
    """Host files and folders for this run or session alone, beside the configured ones."""


KEYS = frozenset(Given.__annotations__)


class _Spilled(str):
    """Members that name temporary files, which last as long as they do."""


def with_given(members: str, given: Mapping[str, Any]) -> str:
    """`members` of a request's parameters, with those for what is given."""
    if KEYS.isdisjoint(given):
        return members
    parameters = {key: given[key] for key in ("profile", "inputs") if given.get(key) is not None}
    if mounts := given.get("mounts"):
        parameters["mounts"] = [_absolute(mount_fields(mount)) for mount in mounts]
    files = _Files()
    try:
        if given.get("files"):
            parameters["files"] = [files.entry(*file) for file in given["files"].items()]
        members = (members + "".join(map(member, parameters, parameters.values()))).lstrip(",")
    except BaseException:
        files.remove()
        raise
    if files.temporary:
        members = _Spilled(members)
        weakref.finalize(members, files.remove)
    return members


def member(name: str, value: Any) -> str:
    """One more member of a request's parameters."""
    try:
        return f',"{name}":{encode(value)}'
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{name} cannot be sent: {why_not_json(error) or error}") from error


def _absolute(mount: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**mount, "host": os.path.abspath(mount["host"])} if "host" in mount else mount


class _Files:
    def __init__(self) -> None:
        self.temporary: list[str] = []
        self._room = _INLINE_BYTES

    def entry(self, path: str, content: object) -> dict[str, str]:
        if isinstance(content, os.PathLike):
            return {"path": path, "host": os.path.abspath(content)}
        if not isinstance(content, bytes | bytearray | memoryview):
            kind = type(content).__name__
            raise InvalidRequest(f"the file {path!r} must be bytes or a pathlib.Path, not {kind}")
        if len(content) <= self._room:
            self._room -= len(content)
            return {"path": path, "data": base64.b64encode(content).decode()}
        import tempfile

        with tempfile.NamedTemporaryFile(prefix="codeward-", delete=False) as file:
            self.temporary.append(file.name)
            file.write(content)
        return {"path": path, "host": file.name}

    def remove(self) -> None:
        while self.temporary:
            os.unlink(self.temporary.pop())
