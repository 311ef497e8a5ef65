"""The framework's function tools, as tools that code calls through the agent's middleware."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import inspect
import json
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from agent_framework import (
    SKIP_PARSING,
    Content,
    FunctionInvocationContext,
    FunctionTool,
    MiddlewareFailure,
    MiddlewareTermination,
)
from pydantic import ValidationError

from .. import _schema, _threads
from .._errors import NotJson, ToolError
from .._tools import Tool
from .._values import encode
from . import _contents, _internals


class Caller:
    """One call of `execute_code`, as the maker of its code's calls."""

    def __init__(self, context: FunctionInvocationContext) -> None:
        self.context = context
        self.middleware = _internals.middleware_around(context)
        self.stop: MiddlewareFailure | MiddlewareTermination | None = None
        """Set once a middleware has ended the agent's run. No further call is then made."""


CALLER: ContextVar[Caller] = ContextVar("codeward_caller")
"""Tools run in a copy of their run's context, so one declaration serves every run."""


class _Plain(NamedTuple):
    """An answer to which the tool's return annotation no longer applies."""

    value: Any


class Declared(Tool):
    """`tool`, for code to call on behalf of `CALLER`."""

    def __init__(self, tool: FunctionTool) -> None:
        async def call(**arguments: Any) -> Any:
            return await self._call(self._with_bytes(arguments), CALLER.get())

        self._tool = tool
        # The framework converts the arguments itself, with the tool's input model.
        self._input = _schema.model_input(tool.input_model) if tool.input_model else None
        function = tool.func.func if isinstance(tool.func, FunctionTool) else tool.func
        returns = _schema.return_annotation(function or tool)
        call.__qualname__ = tool.name
        call.__annotations__["return"] = Any if _contents.names_content(returns) else returns
        super().__init__(
            call,
            name=tool.name,
            description=tool.description,
            input_schema=self._input.schema if self._input else tool.parameters(),
            requires_approval=tool.approval_mode == "always_require",
        )
        write = self._answer.write
        self._answer = self._answer._replace(
            write=lambda value: encode(value.value) if type(value) is _Plain else write(value)
        )

    def stands_for(self, tool: FunctionTool) -> bool:
        """Whether this is still true of `tool`, which its owner may have changed."""
        return (
            tool is self._tool
            and tool.description == self.description
            and (tool.approval_mode == "always_require") == self.requires_approval
        )

    def _with_bytes(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._input.with_bytes(arguments) if self._input else arguments

    def _check(self, arguments: dict[str, Any]) -> None:
        if model := self._tool.input_model:
            _schema.validate(model.model_validate, self._with_bytes(arguments))

    async def _call(self, arguments: dict[str, Any], caller: Caller) -> Any:
        if caller.stop:
            raise ToolError("not called: a middleware has ended the agent's run")
        try:
            context = _internals.inner_context(self._tool, arguments, caller.context)
            if caller.middleware is None:
                return self._for_code(await _invoke(self._tool, context))
            return await self._through(caller.middleware, context)
        except (MiddlewareFailure, MiddlewareTermination) as stop:
            if not isinstance(caller.stop, MiddlewareFailure):
                caller.stop = stop
            raise ToolError("a middleware ended the agent's run at this call") from stop
        except TypeError as error:
            # The framework raises this from the error of the tool's input model.
            cause, model = error.__cause__, self._tool.input_model
            if model and isinstance(cause, ValidationError) and cause.title == model.__name__:
                raise _schema.as_bad_argument(cause) from error
            raise

    async def _through(
        self, middleware: _internals.FunctionMiddlewarePipeline, context: FunctionInvocationContext
    ) -> Any:
        """Middleware sees the answer as contents, and the code gets what it leaves of them."""
        is_text = self.output_schema.get("type") == "string"
        is_json = self.output_schema != {} and not is_text

        async def innermost(context: FunctionInvocationContext) -> Any:
            nonlocal is_text, is_json
            answer = await _invoke(self._tool, context)
            if self._tool.result_parser is SKIP_PARSING:
                return answer
            if _contents.holds_content(answer):
                return FunctionTool.parse_result(answer)
            # Not the framework's own text, which shortens a table and so would hide part of it.
            try:
                value = json.loads(self._answer.write(answer))
            except Exception as error:
                raise NotJson from error
            is_text, is_json = isinstance(value, str), not isinstance(value, str)
            return [Content.from_text(value if is_text else json.dumps(value, ensure_ascii=False))]

        identifier = f"code-call-{uuid.uuid4().hex}"
        context.metadata.update(call_id=identifier, function_call_occurrence_id=identifier)
        left = await middleware.execute(context, innermost)
        if isinstance(left, Content) and left.type == "function_approval_request":
            raise ToolError("a middleware wants this call approved, which it cannot ask from code")
        if not _contents.holds_content(left):
            return left if self._tool.result_parser is SKIP_PARSING else _Plain(left)
        first, *others = FunctionTool.parse_result(left)
        if first.type != "text" or others or not (is_text or is_json):
            return self._for_code(left)
        if is_json:
            with contextlib.suppress(ValueError):
                return _Plain(json.loads(first.text or ""))
        return _Plain(first.text)

    def _for_code(self, answer: Any) -> Any:
        if not _contents.holds_content(answer):
            return answer
        is_mcp = _internals.is_from_mcp(self._tool)
        return _Plain(_contents.value_of(answer, is_mcp=is_mcp))


async def _invoke(tool: FunctionTool, context: FunctionInvocationContext) -> Any:
    try:
        return await _awaited_to_its_end(tool).invoke(
            context=context, tool_call_id=context.metadata.get("call_id"), skip_parsing=True
        )
    finally:
        context.function = tool


def _awaited_to_its_end(tool: FunctionTool) -> FunctionTool:
    """`tool`, such that cancelling a call waits for the thread of a sync function.

    The framework's own way returns at once, and the runner would start the next call beside it.
    """
    function = tool.func.func if isinstance(tool.func, FunctionTool) else tool.func
    if inspect.iscoroutinefunction(function) or getattr(tool, "_invoke_sync_on_event_loop", False):
        return tool

    async def on_thread(*_instance: object, **arguments: Any) -> Any:
        # Through the original, which binds its own instance and counts its invocations.
        value = await _outlasting_cancellation(partial(tool, **arguments))
        return await value if inspect.isawaitable(value) else value

    stand_in = copy.copy(tool)
    stand_in.func = on_thread
    return stand_in


async def _outlasting_cancellation(job: Callable[[], Any]) -> Any:
    ended = asyncio.wrap_future(_threads.submit(job))
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError:
        await ended
        raise
