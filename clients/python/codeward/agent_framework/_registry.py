"""The tools and mounts that the provider and the standalone tool offer."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from agent_framework import AgentSession, FunctionTool, normalize_tools

from .._approvals import Approve
from .._conversations import Conversations
from .._errors import CodewardError
from .._given import KEYS
from .._options import Mount, Options, configuration_file
from .._runner import Runner
from . import _internals, _mounts
from ._calls import Declared
from ._internals import MCPTool
from ._mounts import FileMount, FileMounts
from ._offer import Conversation, ForConversation, Offer
from ._questions import TOOL_NAME

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

DEFAULT_SOURCE_ID = "codeward_codeact"
_WORKSPACE = "/input"

FrameworkMode = Literal["always_require", "never_require"]
ApprovalMode = FrameworkMode | Literal["per_call"]
AgentTool = FunctionTool | MCPTool | Callable[..., Any]
AgentTools = AgentTool | Sequence[AgentTool]


class Settings(Options, total=False):
    """Keyword arguments of the provider and the tool, besides those of `codeward.Runner`."""

    tools: AgentTools | None
    approval_mode: ApprovalMode | None
    workspace_root: str | Path | None
    """A folder to mount read-write at `/input`."""
    file_mounts: FileMounts | None
    for_conversation: ForConversation | None
    """Gives the `files`, `inputs`, `mounts` and `profile` of one conversation."""
    sessions: bool
    """Whether a conversation's calls share variables and files. They do by default."""
    approve: Approve | None
    """Answers, while the run waits, what the framework's approval of the code does not cover."""
    include_detailed_errors: bool
    """Lets code, and so the model, read the text of a tool's exception."""


class Registry:
    """The tools and mounts on offer, and the runner that has those mounts."""

    source_id = DEFAULT_SOURCE_ID
    """The key of a conversation's state in its `AgentSession`."""

    def __init__(
        self,
        *,
        tools: AgentTools | None = None,
        approval_mode: ApprovalMode | None = None,
        workspace_root: str | Path | None = None,
        file_mounts: FileMounts | None = None,
        for_conversation: ForConversation | None = None,
        sessions: bool = True,
        approve: Approve | None = None,
        include_detailed_errors: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if approval_mode not in (None, "always_require", "never_require", "per_call"):
            raise ValueError(
                "approval_mode must be 'always_require', 'never_require' or 'per_call'"
            )
        self._always_ask = approval_mode == "always_require"
        self._per_call = approval_mode == "per_call" or _ask_setting(options) == "per-call"
        if approval_mode == "per_call" and not configuration_file(options):
            options = _asking_per_call(options)
        self._workspace = None
        if workspace_root is not None:
            [self._workspace] = _mounts.checked(FileMount(workspace_root, _WORKSPACE, "read-write"))
        self._for_conversation = for_conversation
        self._sessions = sessions
        self._approve = approve
        self._detailed_errors = include_detailed_errors
        self._options = options
        self._tools: dict[str, FunctionTool | MCPTool] = {}
        self._declared: dict[str, Declared] = {}
        self._connected = contextlib.AsyncExitStack()
        self._mounts: dict[str, FileMount] = {}
        self.add_tools(tools or [])
        self.add_file_mounts(file_mounts or [])

    def add_tools(self, tools: AgentTools) -> None:
        """Let code call these tools. One with the name of an earlier one replaces it."""
        added: dict[str, FunctionTool | MCPTool] = {}
        for each in normalize_tools(tools):
            if isinstance(each, FunctionTool) and not each.declaration_only:
                self._declare(each)  # Raises if its types cannot cross.
            elif not isinstance(each, MCPTool):
                raise TypeError(f"code can only call function tools and MCP servers' tools: {each}")
            added[each.name] = each
        self._tools.update(added)

    def get_tools(self) -> list[FunctionTool | MCPTool]:
        """The tools that code can call, and the MCP servers whose tools it can call."""
        return list(self._tools.values())

    def remove_tool(self, name: str) -> None:
        """Remove one tool; `KeyError` if there is none of that name."""
        del self._tools[name]

    def clear_tools(self) -> None:
        """Remove every tool."""
        self._tools.clear()

    def add_file_mounts(self, file_mounts: FileMounts) -> None:
        """Add mounts: each a `FileMount`, a `(host_path, mount_path)` pair, or a path for both."""
        added = _mounts.checked(file_mounts)
        self._use_mounts({**self._mounts, **{mount.mount_path: mount for mount in added}})

    def get_file_mounts(self) -> list[FileMount]:
        """The mounts, without `workspace_root`."""
        return list(self._mounts.values())

    def remove_file_mount(self, mount_path: str) -> None:
        """Remove one mount; `KeyError` if there is none at that path."""
        remaining = dict(self._mounts)
        del remaining[_mounts.normalised(mount_path)]
        self._use_mounts(remaining)

    def clear_file_mounts(self) -> None:
        """Remove every mount but `workspace_root`."""
        self._use_mounts({})

    async def end_conversation(self, session: AgentSession) -> None:
        """Free a conversation's worker, with its variables and files, before it goes idle."""
        if name := Conversation.of(session, self.source_id).name:
            await asyncio.to_thread(self._conversations.end, name)
        session.state[self.source_id].clear()

    def close(self) -> None:
        """End the runner's process now. Otherwise it ends when nothing refers to it."""
        self._conversations.close()

    async def __aenter__(self) -> Self:
        try:
            await self._connect_servers(self._connected)
            await asyncio.to_thread(self._conversations.runner.__enter__)
        except BaseException:
            await self._connected.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._connected:
            await asyncio.to_thread(self.close)

    async def _connect_servers(self, owner: contextlib.AsyncExitStack) -> None:
        for each in self.get_tools():
            if isinstance(each, MCPTool) and not each.is_connected:
                await owner.enter_async_context(each)

    def _use_mounts(self, mounts: dict[str, FileMount]) -> None:
        # Mounts are part of a runner's confinement. Agent runs under way keep the old runner.
        effective = {_WORKSPACE: self._workspace, **mounts} if self._workspace else mounts
        options = self._options.copy()
        if effective:
            options["mounts"] = [
                *options.get("mounts", ()),
                *(Mount(*m) for m in effective.values()),
            ]
        runner = Runner(include_detailed_errors=self._detailed_errors, **options)
        self._conversations = Conversations(runner)
        self._mounts = mounts

    def _functions(self) -> list[FunctionTool]:
        return [
            function
            for each in self._tools.values()
            for function in (_internals.functions_of(each) if isinstance(each, MCPTool) else [each])
        ]

    def _declare(self, tool: FunctionTool) -> Declared:
        if tool.name == TOOL_NAME:
            raise TypeError(f"code cannot call a tool named {TOOL_NAME}")
        known = self._declared.get(tool.name)
        if known is None or not known.stands_for(tool):
            known = self._declared[tool.name] = Declared(tool)
        return known

    def _needs_approval(self) -> bool:
        """Whether the framework asks about the code before `execute_code` is called."""
        asks = (each.approval_mode == "always_require" for each in self._functions())
        return self._always_ask or (not self._per_call and any(asks))

    def _offer(self) -> Offer:
        for each in self._tools.values():
            if isinstance(each, MCPTool) and not each.is_connected:
                raise CodewardError(
                    f"the MCP server {each.name!r} is not connected: use `async with` on it"
                )
        tools = [self._declare(each) for each in self._functions()]
        asks_more = _has_own_approvers(self._options)
        return Offer(self._conversations, tools, self._needs_approval(), asks_more, self._approve)

    async def _conversation(self, session: AgentSession | None) -> Conversation:
        if session is None:
            return Conversation(None, {}, {})
        given = self._for_conversation(session) if self._for_conversation else None
        given = (await given if inspect.isawaitable(given) else given) or {}
        if unknown := given.keys() - KEYS:
            raise TypeError(
                f"for_conversation gave {min(unknown)!r}; it can give {', '.join(sorted(KEYS))}"
            )
        if not self._sessions:
            return Conversation(None, {}, given)
        return Conversation.of(session, self.source_id)._replace(given=given)


def _has_own_approvers(options: Options) -> bool:
    policies = options.get("policies") or {}
    return bool(
        configuration_file(options)
        or options.get("profiles")
        or options.get("needs_reviewer")
        or any(name in ("approval", "rules") or "component" in policies[name] for name in policies)
    )


def _ask_setting(options: Options) -> object:
    return (options.get("policies") or {}).get("approval", {}).get("settings", {}).get("ask")


def _asking_per_call(options: Options) -> Options:
    policies = options.get("policies") or {}
    approval = policies.get("approval", {})
    settings = {"ask": "per-call", **approval.get("settings", {})}
    return {**options, "policies": {**policies, "approval": {**approval, "settings": settings}}}
