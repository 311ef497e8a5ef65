"""Tells what has changed in the files, inputs, mounts and profile that a conversation is given."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from typing import Any, cast

from ._client import RunOptions
from ._given import KEYS, with_given
from ._values import encode

SCOPE = "scope"
"""The key of the mounts and the profile, which a session cannot change."""


def fingerprints(options: Mapping[str, Any]) -> dict[str, str]:
    """One for each file and input, and one for the scope."""
    scope = with_given("", {key: options.get(key) for key in ("mounts", "profile")})
    files, inputs = options.get("files") or {}, options.get("inputs") or {}
    return {
        SCOPE: _digest(scope.encode()),
        **{f"files/{path}": _of_file(content) for path, content in files.items()},
        **{f"inputs/{name}": _digest(encode(value).encode()) for name, value in inputs.items()},
    }


def only_new(
    options: Mapping[str, Any], now: Mapping[str, str], before: Mapping[str, str]
) -> RunOptions:
    """The options of a call in a session, which has been given what `before` stands for."""
    kept = {key: value for key, value in options.items() if key not in KEYS}
    for kind in ("files", "inputs"):
        given = (options.get(kind) or {}).items()
        if new := {k: v for k, v in given if now[f"{kind}/{k}"] != before.get(f"{kind}/{k}")}:
            kept[kind] = new
    return cast(RunOptions, kept)


def _of_file(content: Any) -> str:
    try:
        if not isinstance(content, os.PathLike):
            return _digest(content)
        found = os.stat(content)
    except (OSError, TypeError):  # Sending it gives the error that names the cause.
        return "unreadable"
    return _digest(ascii((os.path.abspath(content), found.st_size, found.st_mtime_ns)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
