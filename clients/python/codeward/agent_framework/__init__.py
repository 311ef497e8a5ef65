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

from . import _internals
from ._mounts import FileMount
from ._offer import Execution
from ._questions import ASKING, TOOL_NAME, is_passed_over, with_answers_redirected
from ._registry import DEFAULT_SOURCE_ID, FrameworkMode, Registry, Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["CodewardCodeActProvider", "CodewardExecuteCodeTool", "FileMount"]

_INPUT_SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The Python program to run."}},
    "required": ["code"],
}
_IN_A_SESSION = "A conversation's calls of `execute_code` share a session's variables and files."
# The framework hides from the model a call whose request has no answer.
_PASSED_OVER = (
    "An earlier program of yours stopped for an approval that has not come. It may have called "
    "tools before that, so check their effects before you repeat any."
)
_ENDS_WITH_THE_RUN = "ends_with_the_run"


class CodewardExecuteCodeTool(Registry, FunctionTool):
    """An `execute_code` tool to give an agent directly."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        Registry.__init__(self, **settings)
        FunctionTool.__init__(self, name=TOOL_NAME, func=self._execute, input_model=_INPUT_SCHEMA)

    @property
    def description(self) -> str:
        """The tools, mounts and rules now in force, for the model."""
        return self._offer().describe({}).description

    @description.setter
    def description(self, value: str) -> None:
        if value:
            raise AttributeError("the description is generated from the tools and policies")

    @property
    def approval_mode(self) -> FrameworkMode:
        """`always_require` if that was asked for, or if any tool requires approval."""
        return "always_require" if self._needs_approval() else "never_require"

    @approval_mode.setter
    def approval_mode(self, value: FrameworkMode) -> None:
        # The base class sets its default here, which must not undo what was asked for.
        if hasattr(self, "type"):
            self._always_ask = value == "always_require"

    def build_instructions(self, *, tools_visible_to_model: bool = False) -> str:
        """Text for the agent's instructions, on when and how to use this tool."""
        instructions = self._offer().describe({}).instructions
        if self._sessions:
            instructions += f"\n\n{_IN_A_SESSION}"
        if tools_visible_to_model:
            instructions += "\n\nFor a single call, you may also use a tool directly."
        return instructions

    def to_dict(self, *, exclude: set[str] | None = None, exclude_none: bool = True) -> Any:
        """The framework's serialised form, with the computed fields."""
        computed = {"description": self.description, "approval_mode": self.approval_mode}
        kept = {key: value for key, value in computed.items() if key not in (exclude or ())}
        return super().to_dict(exclude=exclude, exclude_none=exclude_none) | kept

    async def _execute(self, code: str, ctx: FunctionInvocationContext) -> list[Content]:
        conversation = await self._conversation(ctx.session)
        return await Execution(self._offer(), conversation, may_pause=False).execute(code, ctx)


class CodewardCodeActProvider(Registry, ContextProvider):
    """Gives each run of an agent an `execute_code` tool, and the instructions for it."""

    DEFAULT_SOURCE_ID = DEFAULT_SOURCE_ID

    def __init__(self, source_id: str = DEFAULT_SOURCE_ID, **settings: Unpack[Settings]) -> None:
        Registry.__init__(self, **settings)
        ContextProvider.__init__(self, source_id)

    async def before_run(
        self,
        *,
        agent: Any,
        session: AgentSession,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        """Add the tool, fixed to what is on offer now, and its instructions."""
        if any(isinstance(each, _internals.MCPTool) for each in self.get_tools()):
            await self._connect_servers(_internals.closed_with(agent))
        offer, conversation = self._offer(), await self._conversation(session)
        described = await asyncio.to_thread(offer.describe, conversation.given)
        is_last = _internals.is_for_one_run(session)
        if is_last:
            state[_ENDS_WITH_THE_RUN] = True
        execution = Execution(offer, conversation, may_pause=not is_last and not offer.approve)
        context.input_messages = [
            with_answers_redirected(each, session) for each in context.input_messages
        ]
        context.extend_middleware(self.source_id, [ASKING])
        execute_code = FunctionTool(
            name=TOOL_NAME,
            description=described.description,
            approval_mode="always_require" if offer.framework_asks else "never_require",
            func=execution.execute,
            input_model=_INPUT_SCHEMA,
        )
        context.extend_instructions(self.source_id, described.instructions)
        if is_passed_over(context.input_messages, session):
            context.extend_instructions(self.source_id, _PASSED_OVER)
        if conversation.name:
            context.extend_instructions(self.source_id, _IN_A_SESSION)
        context.extend_tools(self.source_id, [execute_code])
        if search := described.find_tools:
            find_tools = FunctionTool(
                name="find_tools",
                description=search["description"],
                func=offer.searching(conversation.given),
                input_model=search["input_schema"],
            )
            context.extend_tools(self.source_id, [find_tools])

    async def after_run(
        self, *, agent: Any, session: AgentSession, context: SessionContext, state: dict[str, Any]
    ) -> None:
        """Free the worker of a run that was given no session, as nobody can come back to it."""
        if state.get(_ENDS_WITH_THE_RUN):
            await self.end_conversation(session)
