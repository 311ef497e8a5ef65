"""The tools and mounts that the provider and the standalone tool offer."""

from __future__ import annotations

import asyncio
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agent_framework import FunctionTool, normalize_tools

from .._approvals import Approve
from .._options import Mount, Options
from .._runner import Runner
from ._calls import declare
from ._snapshot import Snapshot

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

TOOL_NAME = "execute_code"
_WORKSPACE = "/input"


class FileMount(NamedTuple):
    """A host file or folder that code finds at `mount_path`."""

    host_path: str | Path
    mount_path: str
    mode: Literal["read-only", "read-write"] = "read-only"
    write_bytes_limit: int | None = None


ApprovalMode = Literal["always_require", "never_require"]
AgentTools = FunctionTool | Callable[..., Any] | Sequence[FunctionTool | Callable[..., Any]]
FileMountInput = str | Path | tuple[str | Path, str] | FileMount
FileMounts = FileMountInput | Sequence[FileMountInput]


class Settings(Options, total=False):
    """Keyword arguments of the provider and the tool, besides those of `codeward.Runner`."""

    tools: AgentTools | None
    approval_mode: ApprovalMode | None
    workspace_root: str | Path | None
    """A folder to mount read-write at `/input`."""
    file_mounts: FileMounts | None
    approve: Approve | None
    """Answers what the framework's approval, which shows only the code, does not cover."""
    include_detailed_errors: bool
    """Lets code, and so the model, read the text of a tool's exception."""


class Registry:
    """The tools and mounts on offer, and the runner that has those mounts."""

    def __init__(
        self,
        *,
        tools: AgentTools | None = None,
        approval_mode: ApprovalMode | None = None,
        workspace_root: str | Path | None = None,
        file_mounts: FileMounts | None = None,
        approve: Approve | None = None,
        include_detailed_errors: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if approval_mode not in (None, "always_require", "never_require"):
            raise ValueError("approval_mode must be 'always_require' or 'never_require'")
        self._always_ask = approval_mode == "always_require"
        self._workspace = None
        if workspace_root is not None:
            self._workspace = _file_mount(FileMount(workspace_root, _WORKSPACE, "read-write"))
        self._approve = approve
        self._detailed_errors = include_detailed_errors
        self._options = options
        self._tools: dict[str, FunctionTool] = {}
        self._mounts: dict[str, FileMount] = {}
        self.add_tools(tools or [])
        self.add_file_mounts(file_mounts or [])

    def add_tools(self, tools: AgentTools) -> None:
        """Let code call these tools. One with the name of an earlier one replaces it."""
        added = normalize_tools(tools)
        for each in added:
            if not isinstance(each, FunctionTool) or each.declaration_only:
                raise TypeError(f"code can only call function tools: {each}")
            if each.name == TOOL_NAME:
                raise TypeError(f"code cannot call a tool named {TOOL_NAME}")
            declare(each)  # Raises if its types cannot cross.
        self._tools.update((each.name, each) for each in added if isinstance(each, FunctionTool))

    def get_tools(self) -> list[FunctionTool]:
        """The tools that code can call."""
        return list(self._tools.values())

    def remove_tool(self, name: str) -> None:
        """Remove one tool; `KeyError` if there is none of that name."""
        del self._tools[name]

    def clear_tools(self) -> None:
        """Remove every tool."""
        self._tools.clear()

    def add_file_mounts(self, file_mounts: FileMounts) -> None:
        """Add mounts: each a `FileMount`, a `(host_path, mount_path)` pair, or a path for both."""
        given: Any = file_mounts
        is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], str)
        if isinstance(given, str | Path | FileMount) or (
            is_pair and isinstance(given[0], str | Path)
        ):
            given = [given]
        added = [_file_mount(each) for each in given]
        self._use_mounts({**self._mounts, **{mount.mount_path: mount for mount in added}})

    def get_file_mounts(self) -> list[FileMount]:
        """The mounts, without `workspace_root`."""
        return list(self._mounts.values())

    def remove_file_mount(self, mount_path: str) -> None:
        """Remove one mount; `KeyError` if there is none at that path."""
        remaining = dict(self._mounts)
        del remaining[_mount_path(mount_path)]
        self._use_mounts(remaining)

    def clear_file_mounts(self) -> None:
        """Remove every mount but `workspace_root`."""
        self._use_mounts({})

    def close(self) -> None:
        """End the runner's process now. Otherwise it ends when nothing refers to it."""
        self._runner.close()

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._runner.__enter__)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def _use_mounts(self, mounts: dict[str, FileMount]) -> None:
        # Mounts are part of a runner's confinement. Agent runs under way keep the old runner.
        effective = {_WORKSPACE: self._workspace, **mounts} if self._workspace else mounts
        options = self._options.copy()
        if effective:
            options["mounts"] = [
                *options.get("mounts", ()),
                *(Mount(*m) for m in effective.values()),
            ]
        self._runner = Runner(include_detailed_errors=self._detailed_errors, **options)
        self._mounts = mounts

    def _needs_approval(self) -> bool:
        asks = (each.approval_mode == "always_require" for each in self._tools.values())
        return self._always_ask or any(asks)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._runner, self.get_tools(), self._needs_approval(), self._approve)


def _mount_path(path: str) -> str:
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
    return mount._replace(host_path=host_path, mount_path=_mount_path(mount.mount_path))
