"""The SDK's function tools and MCP servers, as tools that code can call."""

from __future__ import annotations

import copy
import functools
import inspect
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    RunContextWrapper,
    ToolInputGuardrailData,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailData,
    ToolOutputGuardrailTripwireTriggered,
    ToolOutputImage,
    ToolOutputText,
    default_tool_error_function,
)
from agents.function_schema import FuncSchema, function_schema
from agents.mcp import MCPServer
from agents.tool import (
    get_function_tool_origin,
    invoke_function_tool,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from openai.types.responses import ResponseFunctionToolCall

from .._adapter import Abort, Arguments, Declared, cannot_ask
from .._errors import ToolError
from .._mcp_values import Block, image_block, schema_of_value, value_of
from .._values import encode
from ._asking import is_interrupted


class _CallContext(ToolContext[Any]):
    """The context of a call from code."""

    mcp_result: Any = None


class Calls:
    """Makes the calls of a program as the SDK would, with each tool's guardrails."""

    def __init__(self, tools: Sequence[FunctionTool], servers: Sequence[MCPServer]) -> None:
        for tool in tools:
            if not isinstance(tool, FunctionTool):
                raise TypeError(f"code can call only function tools, not {tool!r}")
        for server in servers:
            _report_results(server)
        self._tools, self._servers = list(tools), list(servers)
        self._fixed_tools = [tool for tool in tools if not callable(tool.is_enabled)]
        self._fixed_servers = [s for s in servers if not callable(getattr(s, "tool_filter", None))]
        fixed = len(self._fixed_tools) + len(self._fixed_servers)
        self.depend_on_the_run = fixed < len(tools) + len(servers)

    async def names(self, ctx: RunContextWrapper[Any], agent: AgentBase[Any]) -> list[str]:
        """Of the tools that a question may be about."""
        listed = [tool for server in self._servers for tool in await server.list_tools(ctx, agent)]
        return [tool.name for tool in self._tools] + [tool.name for tool in listed]

    async def for_everyone(
        self, ctx: RunContextWrapper[Any], agent: AgentBase[Any]
    ) -> list[Declared]:
        """The tools that every run has, for a description."""
        return await self._offered(ctx, agent, self._fixed_tools, self._fixed_servers)

    async def declared(self, ctx: ToolContext[Any]) -> list[Declared]:
        """The tools, to be called within the call of `execute_code` that has this context."""
        return await self._offered(ctx, ctx.agent, self._tools, self._servers)

    async def _offered(
        self, ctx: Any, agent: Any, tools: list[FunctionTool], servers: list[MCPServer]
    ) -> list[Declared]:
        # As the agent's own, so that `is_enabled`, filters and its `mcp_config` all hold.
        offered = await agent.clone(tools=list(tools), mcp_servers=servers).get_all_tools(ctx)
        schemas = {
            (server.name, listed.name): schema_of_value(listed.output_schema)
            for server in servers
            for listed in server.cached_tools or ()
        }
        return [_declare(tool, ctx, schemas.get((_server(tool), tool.name))) for tool in offered]


def _server(tool: FunctionTool) -> str:
    return getattr(get_function_tool_origin(tool), "mcp_server_name", None) or ""


def _report_results(server: Any) -> None:
    """Only this hook learns that a result is an error, or has structured content."""
    own = server.custom_data_extractor
    if getattr(own, "func", None) is not _report:
        server.custom_data_extractor = functools.partial(_report, own)


def _report(own: Callable[[Any], Any] | None, result: Any) -> Any:
    if isinstance(result.run_context, _CallContext):
        result.run_context.mcp_result = result
    return own(result) if own else None


@functools.lru_cache(1024)
def _signature(function: Callable[..., Any]) -> FuncSchema:
    return function_schema(function, use_docstring_info=False, strict_json_schema=False)


def _declare(tool: FunctionTool, outer: Any, output_schema: dict[str, Any] | None) -> Declared:
    async def call(arguments: Arguments) -> Any:
        return await _call(tool, _context(tool, outer, arguments))

    async def needs_approval(arguments: Arguments) -> bool:
        call_id = uuid.uuid4().hex
        decided = await evaluate_function_tool_approval(tool, outer, encode(arguments), call_id)
        return decided.outcome != "invoke"

    schema, validate, function = tool.params_json_schema, None, getattr(tool, "__wrapped__", None)
    if inspect.isroutine(function):
        # The tool's own schema is for a model's strict mode, and requires what has a default.
        signature, described = _signature(function), schema.get("properties", {})
        schema = {"additionalProperties": False, **copy.deepcopy(signature.params_json_schema)}
        for name, field in schema.get("properties", {}).items():
            if description := described.get(name, {}).get("description"):
                field["description"] = description

        def validate(arguments: Arguments) -> object:
            return signature.params_pydantic_model.model_validate_json(encode(arguments))

    return Declared(
        call,
        name=tool.qualified_name,
        description=tool.description,
        input_schema=schema,
        validate=validate,
        function=function,
        output_schema=output_schema or tool.output_json_schema,
        needs_approval=needs_approval if callable(tool.needs_approval) else tool.needs_approval,
    )


def _context(tool: FunctionTool, outer: ToolContext[Any], arguments: Arguments) -> Any:
    call = ResponseFunctionToolCall(
        type="function_call", call_id=uuid.uuid4().hex, name=tool.name, arguments=encode(arguments)
    )
    return _CallContext.from_agent_context(outer, call.call_id, call)


async def _call(tool: FunctionTool, ctx: _CallContext) -> Any:
    agent: Any = ctx.agent
    for before in tool.tool_input_guardrails or ():
        verdict = await before.run(ToolInputGuardrailData(ctx, agent))
        _obey(verdict, ToolInputGuardrailTripwireTriggered, before)
    hooks = agent.hooks if isinstance(agent, Agent) else None
    if hooks:
        await hooks.on_tool_start(ctx, agent, tool)
    output = await invoke_function_tool(
        function_tool=_raising(tool), context=ctx, arguments=ctx.tool_arguments
    )
    if is_interrupted(ctx):
        raise cannot_ask(tool.name)
    structured = ctx.mcp_result and ctx.mcp_result.structured_content
    structured = None if structured is None else dict(structured)
    # The code gets the structured content, so a guardrail must see that too.
    for seen in [output] if structured is None else [output, encode(structured)]:
        for after in tool.tool_output_guardrails or ():
            verdict = await after.run(ToolOutputGuardrailData(ctx, agent, seen))
            _obey(verdict, ToolOutputGuardrailTripwireTriggered, after)
    if hooks:
        await hooks.on_tool_end(ctx, agent, tool, output)
    if not (_server(tool) or isinstance(output, ToolOutputImage | ToolOutputText)):
        return output
    blocks = [_block(part) for part in (output if isinstance(output, list) else [output])]
    if ctx.mcp_result and ctx.mcp_result.is_error:
        raise ToolError("\n".join(block for block in blocks if isinstance(block, str)))
    return value_of(blocks, structured)


def _obey(verdict: Any, tripwire: Callable[[Any, Any], Exception], guardrail: object) -> None:
    if verdict.behavior["type"] == "reject_content":
        raise ToolError(verdict.behavior["message"])
    if verdict.behavior["type"] != "allow":
        raise Abort from tripwire(guardrail, verdict)


def _raising(tool: FunctionTool) -> FunctionTool:
    """The SDK returns a failure as text, which code would take for the tool's answer."""
    own = resolve_function_tool_failure_error_function(tool)

    async def fail(ctx: RunContextWrapper[Any], error: Exception) -> str:
        if own is None or own is default_tool_error_function:
            raise error
        told = own(ctx, error)
        raise ToolError(await told if inspect.isawaitable(told) else told) from error

    stand_in = set_function_tool_failure_error_function(copy.copy(tool), fail)
    stand_in.timeout_behavior = "raise_exception"
    return stand_in


def _block(part: Any) -> Block:
    if isinstance(part, str):
        return part
    fields: dict[str, Any] = part if isinstance(part, dict) else part.model_dump(exclude_none=True)
    media_type, is_inline, data = fields.get("image_url", "").partition(";base64,")
    if is_inline:
        return image_block(media_type.removeprefix("data:"), data)
    return fields["text"] if fields.get("type") == "text" else fields
