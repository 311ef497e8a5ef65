"""A paused run's questions, as the SDK's own interruptions.

A function tool can be interrupted only before it starts. An agent that serves as a tool can be at
any time, and its state is stored with its caller's. So the questions are asked by such an agent,
whose "model" makes the calls that wait for approval, and passes the answers to the paused run.
"""

from __future__ import annotations

import contextvars
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Tool,
    Usage,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool_context import ToolContext
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from pydantic import BaseModel, Field

from .._adapter import TOOL_NAME, Asked, Result, Waiting
from .._approvals import Answer

Resume = Callable[[Waiting, list[Answer]], Awaitable[Result]]
Names = Callable[[RunContextWrapper[Any], AgentBase[Any]], Awaitable[Collection[str]]]

_NAME = "codeward"
_PAUSES = 1_000_000  # The runner's limit on a run's tool calls comes first.


class _Input(BaseModel):
    code: str = Field(description="The Python program.")


@dataclass
class _Progress:
    result: Result | None
    """None until the run that an earlier call left paused is resumed."""
    resume: Resume


_progress: contextvars.ContextVar[_Progress] = contextvars.ContextVar("codeward_progress")


def is_interrupted(ctx: ToolContext[Any]) -> bool:
    """Whether an agent that serves this call has stopped for approval, now or earlier."""
    call, scope = ctx.tool_call, get_agent_tool_state_scope(ctx)
    return call is not None and peek_agent_tool_run_result(call, scope_id=scope) is not None


class Asker:
    """`tool` is the `execute_code` tool, whose `on_invoke_tool` the owner replaces."""

    def __init__(self, names: Names) -> None:
        class Asking(Agent[Any]):
            async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
                return [_to_approve(name) for name in {TOOL_NAME, *await names(run_context, self)}]

        self.tool = Asking(_NAME, model=_Relay()).as_tool(
            TOOL_NAME,
            "Run a Python program.",
            parameters=_Input,
            max_turns=_PAUSES,
            failure_error_function=None,
            # Not the caller's, whose model and filters would replace the relay.
            run_config=RunConfig(trace_include_sensitive_data=False),
        )
        self._run_agent = self.tool.on_invoke_tool

    async def ask(
        self, ctx: ToolContext[Any], arguments: str, paused: Result | None, resume: Resume
    ) -> Result | None:
        """The run's last result, or None if the agent's run is interrupted."""
        progress = _Progress(paused, resume)
        token = _progress.set(progress)
        try:
            await self._run_agent(ctx, arguments)
        finally:
            _progress.reset(token)
        return progress.result if progress.result and not progress.result["waiting"] else None


def _to_approve(name: str) -> FunctionTool:
    async def approved(ctx: ToolContext[Any], arguments: str) -> str:
        return ctx.tool_call_id

    schema = {"type": "object", "properties": {}}
    return FunctionTool(name, "", schema, approved, strict_json_schema=False, needs_approval=True)


class _Relay(Model):
    async def get_response(self, *positional: Any, **request: Any) -> ModelResponse:
        progress, items = _progress.get(), request["input"]
        if said := [item for item in items if item.get("role") == "assistant"]:
            waiting: Waiting = json.loads(said[-1]["content"][0]["text"])
            outputs = {it["call_id"]: it["output"] for it in items if "output" in it}
            answers = [_answer(waiting, question, outputs) for question in waiting["questions"]]
            progress.result = await progress.resume(waiting, answers)
        assert progress.result, "the first turn is given the paused run"
        still = progress.result["waiting"]
        text = ResponseOutputText(type="output_text", text=json.dumps(still), annotations=[])
        message = ResponseOutputMessage(
            id=f"{_NAME}-{len(items)}",
            type="message",
            role="assistant",
            status="completed",
            content=[text],
        )
        names = {tool.name for tool in request["tools"]}
        calls = [_call(still, question, names) for question in still["questions"]] if still else []
        return ModelResponse([message, *calls], Usage(), None)

    def stream_response(self, *positional: Any, **request: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("the SDK streams an agent tool only if it has `on_stream`")


def _call_id(waiting: Waiting, question: Asked) -> str:
    return f"{waiting['paused']}-{question['id']}"


def _call(waiting: Waiting, question: Asked, names: Collection[str]) -> ResponseFunctionToolCall:
    name, args = question["name"], question["args"]
    if name not in names:  # One of the runner's configured tools.
        name, args = TOOL_NAME, {"tool": name, "arguments": args}
    fields = {"name": name, "arguments": json.dumps(args), "reason": question["reason"]}
    return ResponseFunctionToolCall.model_validate(
        {"type": "function_call", "call_id": _call_id(waiting, question), **fields}
    )


def _answer(waiting: Waiting, question: Asked, outputs: dict[str, Any]) -> Answer:
    """An approved call answers with its own id, and the SDK answers a rejected one."""
    call_id = _call_id(waiting, question)
    approved = outputs[call_id] == call_id
    return Answer(question["id"], approved, reason=None if approved else str(outputs[call_id]))
