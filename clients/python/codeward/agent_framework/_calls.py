"""The framework's function tools, as tools that code can call."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_framework import FunctionInvocationContext, FunctionTool
from pydantic import ValidationError

from .. import _schema, _threads
from .._tools import Tool


class _Declared(Tool):
    """The framework converts the arguments itself, with the tool's input model."""

    def __init__(self, tool: FunctionTool, outer: FunctionInvocationContext | None) -> None:
        async def call(**arguments: Any) -> Any:
            assert outer, "this declaration is only for a description"
            return await _invoke(tool, self._with_bytes(arguments), outer)

        self._model = tool.input_model
        self._input = _schema.model_input(self._model) if self._model else None
        function = tool.func.func if isinstance(tool.func, FunctionTool) else tool.func
        call.__qualname__ = tool.name
        call.__annotations__["return"] = _schema.return_annotation(function or tool)
        super().__init__(
            call,
            name=tool.name,
            description=tool.description,
            input_schema=self._input.schema if self._input else tool.parameters(),
            requires_approval=tool.approval_mode == "always_require",
        )

    def _with_bytes(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._input.with_bytes(arguments) if self._input else arguments

    def _check(self, arguments: dict[str, Any]) -> None:
        if self._model:
            _schema.validate(self._model.model_validate, self._with_bytes(arguments))


def declare(tool: FunctionTool, outer: FunctionInvocationContext | None = None) -> Tool:
    """`tool`, to be called within the `execute_code` call whose context is `outer`."""
    return _Declared(tool, outer)


async def _invoke(
    tool: FunctionTool, arguments: dict[str, Any], outer: FunctionInvocationContext
) -> Any:
    context = FunctionInvocationContext(
        function=tool, arguments=arguments, session=outer.session, kwargs=outer.kwargs
    )
    try:
        return await _awaited_to_its_end(tool).invoke(
            arguments=arguments, context=context, skip_parsing=True
        )
    except TypeError as error:
        # The framework raises this from the error of the tool's input model.
        cause = error.__cause__
        is_input = tool.input_model and tool.input_model.__name__ == getattr(cause, "title", None)
        if is_input and isinstance(cause, ValidationError):
            raise _schema.as_bad_argument(cause) from error
        raise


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
