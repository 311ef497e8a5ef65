"""The runner's configuration, as keyword arguments."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from ._process import Launch, find_binary

StrPath = str | os.PathLike[str]


class Mount(NamedTuple):
    """A host file or folder that code finds at `path`."""

    host: StrPath
    path: str
    access: Literal["read-only", "read-write", "overlay"] = "read-only"
    write_limit_bytes: int | None = None


class Limits(TypedDict, total=False):
    """The `[limits]` table."""

    timeout_seconds: float
    approval_timeout_seconds: float
    memory_bytes: int
    scratch_bytes: int
    stdout_bytes: int
    stderr_bytes: int
    result_bytes: int
    text_chars: int
    stub_bytes: int
    file_bytes: int
    total_file_bytes: int
    tool_calls_in_flight: int
    tool_calls: int
    concurrent_runs: int
    queued_runs: int
    sessions: int
    session_idle_seconds: float
    snapshots: int
    snapshot_bytes: int
    snapshot_seconds: float
    paused_seconds: float
    paused_runs: int
    paused_bytes: int
    total_paused_bytes: int
    runner_memory_bytes: int


class Options(TypedDict, total=False):
    """Keyword arguments of a runner. All but the first two are keys of the configuration file."""

    config: StrPath
    """A configuration file."""
    binary: StrPath
    """The `codeward` program; by default the one installed with this package."""
    python: StrPath
    preload: Sequence[str]
    isolation: Literal["kernel", "namespaces", "landlock", "process"]
    max_landlock_abi: int
    working_directory: str
    needs_reviewer: bool
    env: Mapping[str, Any]
    limits: Limits
    mounts: Sequence[Mount | Mapping[str, Any]]
    policies: Mapping[str, Mapping[str, Any]]
    profiles: Mapping[str, Mapping[str, Any]]
    audit: Mapping[str, Any]
    store: Mapping[str, Any]
    traces: Mapping[str, Any]
    configured_tools: Mapping[str, Mapping[str, Any]]
    """The `[tools]` table."""


def launch(options: Options) -> Launch:
    """How to start a runner with these options. The runner itself validates their values."""
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; the options are {known}")
    settings: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    binary = settings.pop("binary", None)
    arguments = [os.fspath(binary) if binary else find_binary(), "serve"]
    if "configured_tools" in settings:
        settings["tools"] = settings.pop("configured_tools")
    if "mounts" in settings:
        settings["mounts"] = [mount_fields(mount) for mount in settings["mounts"]]
    settings.pop("config", None)
    if file := configuration_file(options):
        return Launch([*arguments, f"--config={os.fspath(file)}", *_flags(settings)], os.getcwd())
    text = "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in settings.items())
    return Launch(arguments, os.getcwd(), text.encode())


def configuration_file(options: Options) -> StrPath | None:
    """The file to read, if any. Options never silently displace one that an operator named."""
    return options.get("config") or os.environ.get("CODEWARD_CONFIG")


def mount_fields(mount: Mount | Mapping[str, Any]) -> Mapping[str, Any]:
    """A mount as the configuration has it."""
    if isinstance(mount, tuple):
        return Mount(*mount)._asdict()
    if isinstance(mount, Mapping):
        return mount
    raise TypeError(f"mounts must be a list of Mount(host, path), but holds {mount!r}")


def _flags(settings: dict[str, Any]) -> list[str]:
    """What the command line can lay over a configuration file."""
    flags = [f"--python={os.fspath(settings.pop('python'))}"] if "python" in settings else []
    for mount in (Mount(**fields) for fields in settings.pop("mounts", ())):
        access = {"read-only": "ro", "read-write": "rw", "overlay": "overlay"}.get(mount.access)
        if access is None or mount.write_limit_bytes is not None or ":" in mount.path:
            raise ValueError(f"{mount} cannot be added to a configuration file: write it there")
        flags.append(f"--mount={os.fspath(mount.host)}:{mount.path}:{access}")
    if settings:
        raise ValueError(f"set {', '.join(settings)} in the file of config= or $CODEWARD_CONFIG")
    return flags


def _toml(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        # TOML's escapes are JSON's, except that it forbids a raw DEL and pairs of surrogates.
        return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key)} = {_toml(item)}" for key, item in value.items() if item is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, Sequence | set | frozenset) and not isinstance(value, bytes):
        return "[" + ", ".join(map(_toml, value)) + "]"
    raise TypeError(f"an option cannot hold a value of type {type(value).__name__}")
