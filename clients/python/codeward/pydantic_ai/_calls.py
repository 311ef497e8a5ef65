"""An agent's tools, as tools that code can call."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import typing
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    ApprovalRequiredToolset,
    BinaryContent,
    CallDeferred,
    ModelRetry,
    PrefixedToolset,
    RenamedToolset,
    RunContext,
    SkipToolExecution,
    ToolCallPart,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolsetTool,
    UsageLimitExceeded,
)
from pydantic_ai.tool_manager import ToolManager

from .. import _schema
from .._adapter import Abort, Arguments, Declared, cannot_ask
from .._errors import ToolError
from .._mcp_values import image_block
from .._values import encode


class Calls:
    """Sends the calls of one program through the framework, with its validators and hooks."""

    def __init__(
        self,
        toolset: AbstractToolset[Any],
        tools: dict[str, ToolsetTool[Any]],
        ctx: RunContext[Any],
    ) -> None:
        self._toolset, self._tools, self._ctx = toolset, tools, ctx
        self._manager = ToolManager(toolset, ctx.root_capability, ctx, tools)
        one_at_a_time = any(tool.tool_def.sequential for tool in tools.values())
        self._turn = asyncio.Lock() if one_at_a_time else contextlib.nullcontext()
        self._under_way = 0

    def declared(self) -> list[Declared]:
        """The tools, for a run or a description."""
        return [self._declare(name, tool) for name, tool in self._tools.items()]

    def _declare(self, name: str, tool: ToolsetTool[Any]) -> Declared:
        definition, layers = tool.tool_def, list(_layers(self._toolset, tool, name))
        gates = [(it, known) for it, _, known in layers if isinstance(it, ApprovalRequiredToolset)]
        always = definition.kind == "unapproved"

        def validate(arguments: Arguments) -> Any:
            context = self._ctx.validation_context
            return tool.args_validator.validate_json(encode(arguments), context=context)

        async def is_gated(arguments: Arguments) -> bool:
            return any(
                gate.approval_required_func(
                    replace(self._ctx, tool_name=known, tool_call_approved=False),
                    replace(definition, name=known),
                    validate(arguments),
                )
                for gate, known in gates
            )

        async def call(arguments: Arguments) -> Any:
            # The runner lets a marked call through only after a yes: a person's, or the gate's own.
            approved = always or (arguments not in declared.waived and await is_gated(arguments))
            return await self._call(ToolCallPart(name, encode(arguments)), approved)

        declared = Declared(
            call,
            name=name,
            description=definition.description,
            input_schema=definition.parameters_json_schema,
            validate=validate,
            function=_function(layers[-1][1]),
            output_schema=definition.return_schema,
            needs_approval=always or (is_gated if gates else False),
        )
        return declared

    async def _call(self, call: ToolCallPart, approved: bool) -> Any:
        try:
            async with self._turn:
                with self._counted():
                    value = await self._manager.handle_call(
                        call, approved=approved, wrap_validation_errors=False
                    )
        except SkipToolExecution as skipped:
            value = skipped.result
        except (ModelRetry, ToolFailed) as error:  # Their text is written for the model.
            raise ToolError(error.message) from error
        except (ApprovalRequired, CallDeferred) as error:
            raise cannot_ask(call.tool_name) from error
        except UsageLimitExceeded as error:
            raise Abort from error
        if isinstance(value, ToolDenied):
            raise ToolError(value.message)
        return _for_code(value.return_value if isinstance(value, ToolReturn) else value)

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        """The framework checks its limit on calls only for those that the model makes."""
        self._under_way += 1
        try:
            if limits := self._ctx.usage_limits:
                projected = copy.copy(self._ctx.usage)
                projected.tool_calls += self._under_way + 1  # And `execute_code` itself.
                limits.check_before_tool_call(projected)
            yield
        finally:
            self._under_way -= 1


def _layers(toolset: Any, tool: Any, name: str) -> Iterator[tuple[Any, Any, str]]:
    """Each toolset that a call passes through, with the tool and its name there."""
    while toolset is not None:
        yield toolset, tool, name
        if isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        # A wrapper, a toolset that a function makes for each run, or a combination.
        toolset = getattr(toolset, "wrapped", None) or getattr(toolset, "_toolset", None)
        if toolset is None and hasattr(tool, "source_tool"):
            toolset, tool = tool.source_toolset, tool.source_tool


def _function(tool: ToolsetTool[Any]) -> Callable[..., Any] | None:
    """The function behind a tool, if its annotation is that of what code will get."""
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    function: Callable[..., Any] | None = getattr(schema, "function", None)
    return function if function and not _is_wrapped(_schema.return_annotation(function)) else None


def _is_wrapped(annotation: Any) -> bool:
    kind = typing.get_origin(annotation) or annotation
    is_wrapper = isinstance(kind, type) and issubclass(kind, ToolReturn | BinaryContent)
    return is_wrapper or any(map(_is_wrapped, typing.get_args(annotation)))


def _for_code(value: Any) -> Any:
    if isinstance(value, BinaryContent):
        return image_block(value.media_type, value.base64)
    return [*map(_for_code, value)] if type(value) is list else value
