"""codeward for Microsoft Agent Framework: a context provider, and a standalone `execute_code` tool.

Needs the `agent-framework` extra.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import json
import posixpath
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agent_framework import (
    AgentSession,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionTool,
    SessionContext,
    normalize_tools,
)

from . import _schema, _threads
from ._cancellation import Cancellation
from ._errors import ToolError
from ._host import Approve
from ._options import Mount, Options
from ._outcome import ApprovalRequest, Description, Outcome
from ._process import log
from ._runner import Runner
from ._tools import Tool, with_returns

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["CodewardCodeActProvider", "CodewardExecuteCodeTool", "FileMount"]

_NAME = "execute_code"
_WORKSPACE = "/input"
_INPUT_SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The Python program to run."}},
    "required": ["code"],
}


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
    """Answers what the framework's approval of the whole run does not cover."""
    include_detailed_errors: bool
    """Lets code, and so the model, read the text of a tool's exception."""


class _Registry:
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
            if not isinstance(each, FunctionTool) or each.name == _NAME or each.declaration_only:
                raise TypeError(f"code can only call function tools other than {_NAME}: {each}")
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
        self._runner = Runner(**options)
        self._mounts = mounts

    def _needs_approval(self) -> bool:
        asks = (each.approval_mode == "always_require" for each in self._tools.values())
        return self._always_ask or any(asks)

    def _snapshot(self) -> _Snapshot:
        return _Snapshot(
            self._runner,
            self.get_tools(),
            self._needs_approval(),
            self._approve,
            self._detailed_errors,
        )


class _Snapshot(NamedTuple):
    """What was on offer at one moment. Later changes do not reach a run that has started."""

    runner: Runner
    tools: list[FunctionTool]
    framework_asks: bool
    approve: Approve | None
    detailed_errors: bool

    def describe(self) -> Description:
        return self.runner.describe(tools=[_declare(each, lambda: None) for each in self.tools])

    async def execute(self, code: str, ctx: FunctionInvocationContext) -> list[Content]:
        loop = asyncio.get_running_loop()

        def on_agent_loop(function: Callable[..., Any]) -> Callable[..., Any]:
            async def call(*args: Any, **kwargs: Any) -> Any:
                work = asyncio.run_coroutine_threadsafe(function(*args, **kwargs), loop)
                return await asyncio.wrap_future(work)

            return call

        tools = [_declare(each, on_agent_loop(self._caller(each, ctx))) for each in self.tools]
        approve, cancel = on_agent_loop(self._decide), Cancellation()
        done: Future[Outcome] = Future()
        done.set_running_or_notify_cancel()

        def run() -> None:
            try:
                done.set_result(self.runner.run(code, tools=tools, approve=approve, cancel=cancel))
            except Exception as error:
                done.set_exception(error)

        # The sync runner belongs to no event loop, so one provider can serve many. The loop's own
        # executor is too small: runs waiting there would starve the sync tools that they call.
        _threads.spawn(partial(contextvars.copy_context().run, run))
        try:
            return _contents(await asyncio.wrap_future(done))
        finally:
            cancel.cancel()

    def _caller(self, tool: FunctionTool, outer: FunctionInvocationContext) -> Callable[..., Any]:
        async def call(**arguments: Any) -> Any:
            context = FunctionInvocationContext(
                function=tool, arguments=arguments, session=outer.session, kwargs=outer.kwargs
            )
            try:
                return await tool.invoke(arguments=arguments, context=context, skip_parsing=True)
            except Exception as error:
                if self.detailed_errors or isinstance(error, ToolError):
                    raise
                # As in the framework itself: an exception's text may hold a secret of the host.
                log.warning("the tool %r failed", tool.name, exc_info=error)
                raise ToolError(f"the tool {tool.name} failed") from None

        return call

    async def _decide(self, request: ApprovalRequest) -> bool:
        if request.tool is None and self.framework_asks:
            return True  # The framework calls `execute` only once a person has approved this code.
        answer = await asyncio.to_thread(self.approve, request) if self.approve else False
        return (await answer if inspect.isawaitable(answer) else answer) is True


class CodewardExecuteCodeTool(_Registry, FunctionTool):
    """An `execute_code` tool to give an agent directly."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        _Registry.__init__(self, **settings)
        FunctionTool.__init__(self, name=_NAME, func=self._execute, input_model=_INPUT_SCHEMA)

    @property
    def description(self) -> str:
        """The tools, mounts and rules now in force, for the model."""
        return self._snapshot().describe().description

    @description.setter
    def description(self, value: str) -> None:
        if value:
            raise AttributeError("the description is generated from the tools and policies")

    @property
    def approval_mode(self) -> ApprovalMode:
        """`always_require` if that was asked for, or if any tool requires approval."""
        return "always_require" if self._needs_approval() else "never_require"

    @approval_mode.setter
    def approval_mode(self, value: ApprovalMode) -> None:
        # The base class sets its default here, which must not undo what was asked for.
        if hasattr(self, "type"):
            self._always_ask = value == "always_require"

    def build_instructions(self, *, tools_visible_to_model: bool = False) -> str:
        """Text for the agent's instructions, on when and how to use this tool."""
        instructions = self._snapshot().describe().instructions
        if tools_visible_to_model:
            instructions += "\n\nFor a single call, you may also use a tool directly."
        return instructions

    def to_dict(self, *, exclude: set[str] | None = None, exclude_none: bool = True) -> Any:
        """The framework's serialised form, with the computed fields."""
        computed = {"description": self.description, "approval_mode": self.approval_mode}
        kept = {key: value for key, value in computed.items() if key not in (exclude or ())}
        return super().to_dict(exclude=exclude, exclude_none=exclude_none) | kept

    async def _execute(self, code: str, ctx: FunctionInvocationContext) -> list[Content]:
        return await self._snapshot().execute(code, ctx)


class CodewardCodeActProvider(_Registry, ContextProvider):
    """Gives each run of an agent an `execute_code` tool, and the instructions for it."""

    DEFAULT_SOURCE_ID = "codeward_codeact"

    def __init__(self, source_id: str = DEFAULT_SOURCE_ID, **settings: Unpack[Settings]) -> None:
        _Registry.__init__(self, **settings)
        ContextProvider.__init__(self, source_id)

    async def before_run(
        self,
        *,
        agent: Any,
        session: AgentSession | None,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        """Add the tool, fixed to what is on offer now, and its instructions."""
        snapshot = self._snapshot()
        described = await asyncio.to_thread(snapshot.describe)
        execute_code = FunctionTool(
            name=_NAME,
            description=described.description,
            approval_mode="always_require" if snapshot.framework_asks else "never_require",
            func=snapshot.execute,
            input_model=_INPUT_SCHEMA,
        )
        context.extend_instructions(self.source_id, described.instructions)
        context.extend_tools(self.source_id, [execute_code])


def _declare(tool: FunctionTool, function: Callable[..., Any]) -> Tool:
    annotation = getattr(tool.func, "__annotations__", {}).get("return", Any)
    return Tool(
        function,
        name=tool.name,
        description=with_returns(tool.description, _schema.spelt(tool.func or tool, annotation)),
        input_schema=tool.parameters(),
        requires_approval=tool.approval_mode == "always_require",
    )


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


def _contents(outcome: Outcome) -> list[Content]:
    texts = [outcome.stdout + "\n[stdout truncated]" * outcome.stdout_truncated]
    if outcome.stderr:
        texts.append(
            f"stderr:\n{outcome.stderr}" + "\n[stderr truncated]" * outcome.stderr_truncated
        )
    if "result" in outcome.to_dict():
        texts.append(json.dumps(outcome.result, ensure_ascii=False))
    files = outcome.files
    texts += [f"[{file.path} was not returned: {file.omitted}]" for file in files if file.omitted]
    errors = []
    if not outcome.ok:
        reasons = [str(finding) for finding in outcome.findings if finding.enforced]
        if error := outcome.error:
            reasons.append(error.traceback or f"{error.type}: {error.message}")
        details = "\n".join(reasons)
        # Chat clients send the model only the text of a result, so the failure is there too.
        texts.append(f"The run ended with status {outcome.status}.\n{details}")
        errors.append(
            Content.from_error(
                message="Execution error", error_code=outcome.status, error_details=details
            )
        )
    # A lone surrogate would fail the whole request to the model.
    readable = [text.encode(errors="backslashreplace").decode() for text in texts if text]
    data = [
        Content.from_data(file.data, file.media_type, additional_properties={"path": file.path})
        for file in files
        if file.data is not None
    ]
    return [
        *map(Content.from_text, readable or ["The code ran and printed nothing."]),
        *errors,
        *data,
    ]
