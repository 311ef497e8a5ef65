"""codeward for Microsoft Agent Framework: a context provider, and a standalone `execute_code` tool.

Needs the `agent-framework` extra.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from agent_framework import (
    AgentSession,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionTool,
    SessionContext,
)

from ._registry import TOOL_NAME, ApprovalMode, FileMount, Registry, Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["CodewardCodeActProvider", "CodewardExecuteCodeTool", "FileMount"]

_INPUT_SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The Python program to run."}},
    "required": ["code"],
}


class CodewardExecuteCodeTool(Registry, FunctionTool):
    """An `execute_code` tool to give an agent directly."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        Registry.__init__(self, **settings)
        FunctionTool.__init__(self, name=TOOL_NAME, func=self._execute, input_model=_INPUT_SCHEMA)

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


class CodewardCodeActProvider(Registry, ContextProvider):
    """Gives each run of an agent an `execute_code` tool, and the instructions for it."""

    DEFAULT_SOURCE_ID = "codeward_codeact"

    def __init__(self, source_id: str = DEFAULT_SOURCE_ID, **settings: Unpack[Settings]) -> None:
        Registry.__init__(self, **settings)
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
            name=TOOL_NAME,
            description=described.description,
            approval_mode="always_require" if snapshot.framework_asks else "never_require",
            func=snapshot.execute,
            input_model=_INPUT_SCHEMA,
        )
        context.extend_instructions(self.source_id, described.instructions)
        context.extend_tools(self.source_id, [execute_code])
        if search := described.find_tools:
            find_tools = FunctionTool(
                name="find_tools",
                description=search["description"],
                func=snapshot.find_tools,
                input_model=search["input_schema"],
            )
            context.extend_tools(self.source_id, [find_tools])
