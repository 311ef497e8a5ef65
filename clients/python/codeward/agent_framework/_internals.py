"""All that is used of the framework beyond its public interface.

It has no public way to send a call through the middleware of the run under way, nor to ask about
anything but the model's own call. If one of these names goes, importing fails: nothing is bypassed.
"""

from __future__ import annotations

import asyncio
import inspect
import types
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Any

from agent_framework import (
    AgentSession,
    Content,
    FunctionInvocationContext,
    FunctionTool,
    MiddlewareFailure,
    RawAgent,
)
from agent_framework._mcp import _MCP_IS_TOOL_KEY, MCPTool
from agent_framework._middleware import (
    _ACTIVE_FUNCTION_MIDDLEWARE_CONTEXT,
    FunctionMiddlewarePipeline,
)
from agent_framework._tools import (
    _APPROVAL_REQUEST_ID_KEY,
    _AUTO_ARGUMENT_PREPARATION_CONTEXT_KEY,
    _PARENT_TOOL_APPROVAL_SOURCE_IDS_CONTEXT_KEY,
    _load_pending_approval_requests,
    _save_pending_approval_requests,
)

__all__ = ["FunctionMiddlewarePipeline", "MCPTool"]

_PREPARING_A_RUN = RawAgent._prepare_run_context.__code__

_IS_FOLLOW_UP = "_replacement_approval_request"
FOLLOW_UP = {_IS_FOLLOW_UP: True}
"""Marks a request that only an answer with its own id can settle, not one to an earlier request."""


def middleware_around(context: FunctionInvocationContext) -> FunctionMiddlewarePipeline | None:
    """The middleware that the call with this context is passing through, if there is any.

    Only the pipeline's own frame knows all of it: the client's, the agent's, the run's and that of
    context providers.
    """
    active, task = _ACTIVE_FUNCTION_MIDDLEWARE_CONTEXT.get() or (None, None)
    if active is not context and "call_id" not in context.metadata:
        return None
    for frame in _frames(task):
        is_pipeline = frame.f_code is FunctionMiddlewarePipeline.execute.__code__
        if is_pipeline and frame.f_locals["context"] is context:
            pipeline: FunctionMiddlewarePipeline = frame.f_locals["self"]
            return pipeline
    raise MiddlewareFailure("no code was run, as the agent's function middleware was not found")


def _frames(task: asyncio.Task[Any] | None) -> Iterator[types.FrameType]:
    """This task's frames, and then those of `task`, in case a middleware started a new one."""
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back
    waiting: Any = task and task.get_coro()
    while getattr(waiting, "cr_frame", None):
        yield waiting.cr_frame
        waiting = waiting.cr_await


def is_for_one_run(session: AgentSession) -> bool:
    """In `before_run`: whether the agent made `session` itself, so that nobody can continue it."""
    scopes = (frame.f_locals for frame in _frames(None) if frame.f_code is _PREPARING_A_RUN)
    return any(
        each["framework_created_session"] and each["active_session"] is session for each in scopes
    )


def inner_context(
    tool: FunctionTool, arguments: dict[str, Any], outer: FunctionInvocationContext
) -> FunctionInvocationContext:
    """The context of a call from code, with its arguments converted as for the model's calls."""
    inherited = (
        _AUTO_ARGUMENT_PREPARATION_CONTEXT_KEY,
        _PARENT_TOOL_APPROVAL_SOURCE_IDS_CONTEXT_KEY,
    )
    context = FunctionInvocationContext(
        function=tool,
        arguments=arguments,
        session=outer.session,
        metadata={key: outer.metadata[key] for key in inherited if key in outer.metadata},
        kwargs=outer.kwargs,
        parent_service_session_state_keys=outer.parent_service_session_state_keys,
    )
    tool._prepare_context_arguments(context, arguments)
    return context


def request_answered_by(response: Content) -> str:
    """The request's id. Once the framework has matched a response, its own id is the call's."""
    return str(response.additional_properties.get(_APPROVAL_REQUEST_ID_KEY, response.id))


def open_requests(session: AgentSession) -> dict[str, Content]:
    """The requests that await an answer, by id, as the framework recorded them."""
    return _load_pending_approval_requests(session)


def approval_of(
    call: Content, request: str, session: AgentSession, said: dict[str, Any]
) -> Content:
    """Record `call` as the subject of this open request, and return the yes that makes it.

    The yes has the call's id: only then does the history drop it when another request follows.
    """
    pending = _load_pending_approval_requests(session)
    pending[request].function_call = call
    pending[request].additional_properties.pop(_IS_FOLLOW_UP, None)
    _save_pending_approval_requests(session, pending)
    properties = {**said, _APPROVAL_REQUEST_ID_KEY: request}
    return Content.from_function_approval_response(
        True, str(call.id), call, additional_properties=properties
    )


def is_from_mcp(tool: FunctionTool) -> bool:
    """Whether an MCP server is behind `tool`."""
    return bool((tool.additional_properties or {}).get(_MCP_IS_TOOL_KEY))


def functions_of(server: MCPTool) -> list[FunctionTool]:
    """A server's allowed tools. Under progressive disclosure, `functions` has only its loaders."""
    return server._filtered_functions()


def closed_with(agent: Any) -> AsyncExitStack:
    """Where an agent keeps the MCP servers that it has connected to."""
    stack: AsyncExitStack = agent._async_exit_stack
    return stack
