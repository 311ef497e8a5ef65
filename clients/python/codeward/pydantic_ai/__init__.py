"""codeward for PydanticAI: a capability that lets the model call the agent's tools from code.

Needs the `pydantic-ai` extra.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    BinaryContent,
    CallToolsNode,
    DeferredToolRequests,
    ModelResponse,
    RunContext,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from .._adapter import TOOL_NAME, Adapter, Execution, Result, Settings, Waiting
from .._approvals import Answer
from .._conversations import off_loop
from ._calls import Calls

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Codeward"]

_KEY = "codeward"
_NO_EDITS = "the arguments of a paused program cannot be changed"
_UNMATCHED = (
    "Nothing was run, because this approval belongs to no paused program: "
    "the message history has lost its metadata."
)


class Codeward(Adapter[RunContext[Any]], AbstractCapability[Any]):
    """Replaces an agent's tools with `execute_code`, whose code can call them.

    `tools` names those to move into code, or chooses them; by default it is all that can be.
    """

    def __init__(
        self,
        tools: Collection[str] | Callable[[RunContext[Any], ToolDefinition], bool] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if not (tools is None or callable(tools)) and (
            isinstance(tools, str) or not all(isinstance(name, str) for name in tools)
        ):
            raise TypeError("tools must be a list of names: give the tools themselves to the agent")
        super().__init__(**settings)
        self._chosen = tools

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a process, and so cannot be part of an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Outermost, so that calls from code pass through the other capabilities' toolsets."""
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """The agent's tools, with the chosen ones behind `execute_code`."""
        return _CodeToolset(toolset, self)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Pass a denial on to the paused code, which may have done things that the model must see.

        The framework would answer the model itself, and never call the tool.
        """
        if isinstance(node, CallToolsNode) and (results := node.tool_call_results):
            response = node.model_response
            for call_id in [
                c.tool_call_id for c in response.tool_calls if c.tool_name == TOOL_NAME
            ]:
                given = (node.tool_call_metadata or {}).get(call_id, {})
                if _waiting(response, call_id, given) and (why := _refusal(results.get(call_id))):
                    results[call_id] = ToolApproved()
                    refused = {call_id: {**given, "refusal": why}}
                    node.tool_call_metadata = {**(node.tool_call_metadata or {}), **refused}
        return node

    def _moves(self, ctx: RunContext[Any], tool: ToolDefinition) -> bool:
        # The framework itself decides when and how the others reach the model.
        is_plain = (
            tool.kind in ("function", "unapproved")
            and tool.description_authority == "operator"
            and not (tool.defer_loading or tool.tool_kind or tool.unless_tool_kind)
            and not (tool.unless_native or tool.with_native)
        )
        if callable(self._chosen):
            return is_plain and self._chosen(ctx, tool)
        return is_plain and (self._chosen is None or tool.name in self._chosen)


def _execute_code(code: str) -> None:
    """Args:
    code: The Python program.
    """


_SIGNATURE = Tool(_execute_code, name=TOOL_NAME)


@dataclass(kw_only=True)
class _ExecuteCode(ToolsetTool[Any]):
    inner: dict[str, ToolsetTool[Any]]


@dataclass
class _CodeToolset(WrapperToolset[Any]):
    adapter: Codeward

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        if TOOL_NAME in tools:
            raise TypeError(f"the agent already has a tool named {TOOL_NAME}")
        inner = {name: it for name, it in tools.items() if self.adapter._moves(ctx, it.tool_def)}
        execution = self._execution(ctx, inner)
        description = await off_loop(
            lambda *_: self.adapter._describe(execution.tools, execution.options)
        )
        execute_code = _ExecuteCode(
            toolset=self,
            tool_def=ToolDefinition(
                name=TOOL_NAME,
                description=description,
                parameters_json_schema=_SIGNATURE.function_schema.json_schema,
                sequential=any(each.tool_def.sequential for each in inner.values()),
            ),
            max_retries=ctx.max_retries,
            args_validator=_SIGNATURE.function_schema.validator,
            inner=inner,
        )
        direct = {name: tool for name, tool in tools.items() if name not in inner}
        return {TOOL_NAME: execute_code, **direct}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, _ExecuteCode):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        execution, call_id = self._execution(ctx, tool.inner), ctx.tool_call_id or ""
        response = next(it for it in reversed(ctx.messages) if isinstance(it, ModelResponse))
        given = ctx.tool_call_metadata or {}
        if not ctx.tool_call_approved:
            result = await off_loop(partial(execution.start, tool_args["code"]))
        elif not (kept := _waiting(response, call_id, given)):
            raise ToolFailed(_UNMATCHED)
        elif kept["run"] == ctx.run_id:
            # A handler that left the questions open cannot answer them by approving this tool.
            raise ApprovalRequired(_shown(kept))
        else:
            answers = _answers(kept["waiting"], given)
            result = await off_loop(partial(execution.resume, kept["waiting"], answers))
        while result["waiting"] and (answers := await _ask_handlers(ctx, result["waiting"])):
            result = await off_loop(partial(execution.resume, result["waiting"], answers))
        if result["waiting"]:
            kept = {"run": ctx.run_id, "waiting": result["waiting"]}
            metadata = response.metadata or {}
            response.metadata = {**metadata, _KEY: {**metadata.get(_KEY, {}), call_id: kept}}
            raise ApprovalRequired(_shown(kept))
        return _for_the_model(result)

    def _execution(self, ctx: RunContext[Any], inner: dict[str, ToolsetTool[Any]]) -> Execution:
        execution = self.adapter._execution(ctx, ctx.conversation_id, (ctx.run_id, ctx.run_step))
        execution.tools = Calls(self.wrapped, inner, ctx).declared()
        return execution


def _waiting(response: ModelResponse, call_id: str, given: Mapping[str, Any]) -> Any:
    """What was kept of a paused run: with the answer, or else in the message history."""
    return given.get(_KEY) or (response.metadata or {}).get(_KEY, {}).get(call_id)


def _shown(kept: dict[str, Any]) -> dict[str, Any]:
    return {"questions": kept["waiting"]["questions"], _KEY: kept}


def _refusal(result: object) -> str | None:
    if isinstance(result, ToolDenied):
        return result.message or ToolDenied().message
    is_edit = isinstance(result, ToolApproved) and result.override_args is not None
    return _NO_EDITS if is_edit else None


def _answers(waiting: Waiting, given: Mapping[str, Any]) -> list[Answer]:
    ids, denied = [question["id"] for question in waiting["questions"]], given.get("deny", [])
    if isinstance(denied, str) or not set(denied) <= set(ids):
        raise ValueError(f"`deny` must be a list of the open questions' ids, {ids}")
    refusal, approver = given.get("refusal"), given.get("approver")
    return [Answer(it, not refusal and it not in denied, approver, refusal) for it in ids]


async def _ask_handlers(ctx: RunContext[Any], waiting: Waiting) -> list[Answer]:
    """Put each question to the agent's handlers of deferred calls, as the call that it is about."""
    assert ctx.tool_manager, "a tool is called by a manager"
    asked = {f"{ctx.tool_call_id}:{each['id']}": each for each in waiting["questions"]}
    requests = DeferredToolRequests(
        approvals=[ToolCallPart(it["name"], it["args"], key) for key, it in asked.items()],
        metadata={key: {"reason": it["reason"]} for key, it in asked.items()},
    )
    results = await ctx.tool_manager.resolve_deferred_tool_calls(requests)
    if results is None:
        return []
    return [
        Answer(asked[key]["id"], not _refusal(it), results.answered_by.get(key), _refusal(it))
        for key, it in results.to_tool_call_results().items()
        if isinstance(it, ToolApproved | ToolDenied)
    ]


def _for_the_model(result: Result) -> ToolReturn:
    if not (result["ok"] or result["images"]):
        raise ToolFailed(result["text"])  # Unlike a retry, this cannot use up the agent's budget.
    images = [BinaryContent(base64.b64decode(it), media_type=kind) for kind, it in result["images"]]
    return ToolReturn([result["text"], *images] if images else result["text"])
