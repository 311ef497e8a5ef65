"""LangChain's tools, as tools that code can call."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import dataclasses
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, Tool, ToolException
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolInvocationError
from langgraph.runtime import Runtime
from pydantic import BaseModel

from .. import _schema
from .._adapter import Arguments, Declared, cannot_ask
from .._errors import ToolError
from .._mcp_values import Block, image_block, parsed, value_of

_SCRATCHPAD = "__pregel_scratchpad"
_UNSEEN = object()
_ONE_TEXT = {
    "type": "object",
    "properties": {"tool_input": {"type": "string"}},
    "required": ["tool_input"],
}


@dataclasses.dataclass
class _Answer:
    """The framework makes text of a tool's answer, and code wants the value."""

    value: Any = _UNSEEN
    content: Any = None
    """The message's content before any middleware saw it."""


_answer: contextvars.ContextVar[_Answer] = contextvars.ContextVar("codeward_answer")


class Calls:
    """Sends calls from code through a `ToolNode`, which injects state, store and context."""

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        middleware: Sequence[AgentMiddleware[Any, Any, Any]],
    ) -> None:
        self._tools = ToolNode(tools).tools_by_name
        if len(self._tools) < len(tools):
            raise ValueError("two tools have the same name")
        self._reviews = [it for it in middleware if isinstance(it, HumanInTheLoopMiddleware)]
        wrappers = [it for it in middleware if not isinstance(it, HumanInTheLoopMiddleware)]
        for each in wrappers:
            hooks = ("wrap_tool_call", "awrap_tool_call")
            if all(getattr(type(each), hook) is getattr(AgentMiddleware, hook) for hook in hooks):
                raise TypeError(f"{each.name} wraps no tool call, so it would guard nothing here")
        self._node = ToolNode(
            [_keeping_its_value(tool) for tool in self._tools.values()],
            handle_tool_errors=False,
            wrap_tool_call=_chained([it.wrap_tool_call for it in wrappers], _note_content),
            awrap_tool_call=_chained([it.awrap_tool_call for it in wrappers], _note_content_async),
        )

    def declared(self, runtime: ToolRuntime[Any, Any], is_async: bool) -> list[Declared]:
        """The tools, to be called within the call of `execute_code` that has this `runtime`."""
        return [self._declare(tool, runtime, is_async) for tool in self._tools.values()]

    def _declare(self, tool: BaseTool, runtime: ToolRuntime[Any, Any], is_async: bool) -> Declared:
        takes_one_text = isinstance(tool, Tool) and tool.args_schema is None
        model: Any = _ONE_TEXT if takes_one_text else tool.tool_call_schema
        is_model = isinstance(model, type) and issubclass(model, BaseModel)
        reviews = [
            it.interrupt_on[tool.name] for it in self._reviews if tool.name in it.interrupt_on
        ]
        if any("approve" not in review["allowed_decisions"] for review in reviews):
            raise TypeError(f"code cannot call {tool.name}, since nobody may approve its calls")

        def tool_call(arguments: Arguments) -> ToolCall:
            return ToolCall(type="tool_call", name=tool.name, args=arguments, id=uuid.uuid4().hex)

        def is_reviewed(arguments: Arguments) -> bool:
            request = ToolCallRequest(tool_call(arguments), tool, runtime.state, runtime)
            return any(review["when"](request) for review in reviews)

        def invocation(arguments: Arguments) -> tuple[Any, RunnableConfig]:
            given = {"tool_call": tool_call(arguments), "state": runtime.state}
            return {"__type": "tool_call_with_context", **given}, _apart(runtime.config)

        def call(arguments: Arguments) -> Any:
            with _answering(tool) as answer:
                output = self._node.invoke(*invocation(arguments), runtime=_of_graph(runtime))
            return _for_code(tool, output, answer)

        async def call_async(arguments: Arguments) -> Any:
            with _answering(tool) as answer:
                output = await self._node.ainvoke(
                    *invocation(arguments), runtime=_of_graph(runtime)
                )
            return _for_code(tool, output, answer)

        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        always = any(review.get("when") is None for review in reviews)
        return Declared(
            call_async if is_async else call,
            name=tool.name,
            description=tool.description,
            input_schema=_input_schema(model, tool.args_schema),
            validate=model.model_validate if is_model else None,
            function=function if tool.response_format == "content" else None,
            needs_approval=always or (is_reviewed if reviews else False),
        )


def _input_schema(model: Any, full: Any) -> dict[str, Any]:
    if isinstance(model, dict):
        return model
    # The framework drops an unknown argument in silence, which would hide a misspelt one.
    takes_any = getattr(full, "model_config", {}).get("extra") == "allow"
    schema = model.model_json_schema() if issubclass(model, BaseModel) else model.schema()
    return {"additionalProperties": takes_any, **schema}


def _of_graph(runtime: ToolRuntime[Any, Any]) -> Runtime[Any]:
    shared = ("context", "store", "stream_writer", "execution_info", "server_info")
    return Runtime(**{name: getattr(runtime, name) for name in shared})


def _apart(config: RunnableConfig) -> RunnableConfig:
    """A tool's own interrupt must not take the answer to another question, nor a graph within it
    take up the checkpoints of an earlier call."""
    settings: dict[str, Any] = {**config.get("configurable", {}), CONFIG_KEY_CHECKPOINTER: None}
    if _SCRATCHPAD in settings:
        settings[_SCRATCHPAD] = dataclasses.replace(
            settings[_SCRATCHPAD],
            resume=[],
            get_null_resume=lambda consume=False: None,
            interrupt_counter=itertools.count().__next__,
        )
    return {**config, "configurable": settings}


@contextlib.contextmanager
def _answering(tool: BaseTool) -> Iterator[_Answer]:
    _answer.set(answer := _Answer())  # Each call from code has a context of its own.
    try:
        yield answer
    except ToolInvocationError as error:
        raise _schema.as_bad_argument(error.source) from error
    except ToolException as error:  # Its text is written for the model.
        raise ToolError(str(error)) from error
    except GraphInterrupt as error:
        raise cannot_ask(tool.name) from error


def _keeping_its_value(tool: BaseTool) -> BaseTool:
    """A copy that notes what it returns. The framework reads the wrapped methods' parameters."""

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        value = _answer.get().value = tool._run(*args, **kwargs)
        return value

    @functools.wraps(tool._arun)
    async def run_async(*args: Any, **kwargs: Any) -> Any:
        value = _answer.get().value = await tool._arun(*args, **kwargs)
        return value

    stand_in = copy.copy(tool)
    vars(stand_in).update(_run=run, _arun=run_async)
    return stand_in


def _chained(wrappers: Sequence[Callable[..., Any]], innermost: Callable[..., Any]) -> Any:
    def wrap(request: ToolCallRequest, execute: Callable[..., Any]) -> Any:
        handler: Callable[..., Any] = functools.partial(innermost, execute)
        for wrapper in reversed(wrappers):
            handler = functools.partial(_with_handler, wrapper, handler)
        return handler(request)

    return wrap


def _with_handler(wrapper: Callable[..., Any], handler: object, request: ToolCallRequest) -> Any:
    return wrapper(request, handler)


def _note_content(execute: Callable[..., Any], request: ToolCallRequest) -> Any:
    return _noted(execute(request))


async def _note_content_async(execute: Callable[..., Any], request: ToolCallRequest) -> Any:
    return _noted(await execute(request))


def _noted(message: Any) -> Any:
    _answer.get().content = copy.deepcopy(getattr(message, "content", None))
    return message


def _for_code(tool: BaseTool, output: Any, answer: _Answer) -> Any:
    messages = output.get("messages", []) if isinstance(output, dict) else []
    if len(messages) != 1 or not isinstance(message := messages[0], ToolMessage):
        raise ToolError("the tool ran, but its Command was dropped: code cannot update the graph")
    if message.status == "error":
        raise ToolError(message.text)
    is_unchanged = message.content == answer.content
    is_plain = answer.value is not _UNSEEN and not isinstance(answer.value, ToolMessage)
    if is_unchanged and is_plain and tool.response_format == "content":
        return answer.value
    # What middleware has rewritten, the code must not get by another way.
    artifact = message.artifact if is_unchanged and isinstance(message.artifact, dict) else {}
    if isinstance(message.content, str):
        return parsed(message.content)
    return value_of([*map(_block, message.content)], artifact.get("structured_content"))


def _block(block: Block) -> Block:
    if isinstance(block, dict) and block.get("type") == "image" and "base64" in block:
        return image_block(block["mime_type"], block["base64"])
    return block["text"] if isinstance(block, dict) and block.get("type") == "text" else block
