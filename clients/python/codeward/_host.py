"""The host's side of one run: answering tool calls and approval requests."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from threading import current_thread, main_thread
from typing import Any, Literal

from . import _protocol
from ._errors import ToolError
from ._outcome import ApprovalRequest, record
from ._process import log
from ._protocol import Message
from ._tools import Toolbox

Approve = Callable[[ApprovalRequest], bool | Awaitable[bool]]
OnOutput = Callable[[Literal["stdout", "stderr"], str], object]

_PLAIN = frozenset([dict, list, str, int, float, bool, type(None)])


class Host:
    """The callbacks of one run, and the context variables of whoever started it."""

    __slots__ = ("toolbox", "approve", "on_output", "context")

    def __init__(
        self, toolbox: Toolbox, approve: Approve | None, on_output: OnOutput | None
    ) -> None:
        self.toolbox = toolbox
        self.approve = approve
        self.on_output = on_output
        self.context = contextvars.copy_context()

    def is_async(self, ask: Message) -> bool:
        """Whether the callback for this request of the runner is a coroutine function."""
        if ask["method"] != "tool.call":
            return inspect.iscoroutinefunction(self.approve)
        tool = self.toolbox.by_name.get(ask["params"]["name"])
        return tool is not None and tool._is_async

    def answer(self, ask: Message) -> bytes | Awaitable[Any]:
        """Run a sync callback. If it hands back an awaitable, pass that on to `answer_async`."""
        try:
            value = self.context.copy().run(self._call, ask)
        except BaseException as error:  # Even SystemExit only fails this one call.
            return _failed(ask, error)
        if type(value) not in _PLAIN and inspect.isawaitable(value):
            return value
        return _answered(ask, value)

    async def answer_async(self, ask: Message, started: Awaitable[Any] | None = None) -> bytes:
        """Await an async callback."""
        try:
            return _answered(ask, await (started or self._call(ask)))
        except GeneratorExit:
            raise
        except BaseException as error:  # A tool that is cancelled from within has failed too.
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise
            return _failed(ask, error)

    def _call(self, ask: Message) -> Any:
        params = ask["params"]
        if ask["method"] == "tool.call":
            return self.toolbox.by_name[params["name"]]._invoke(params["arguments"])
        if ask["method"] == "approval.request":
            return self.approve is not None and self.approve(record(ApprovalRequest, params))
        raise ToolError(f"this client does not know the method {ask['method']}")


def _answered(ask: Message, value: Any) -> bytes:
    if ask["method"] == "approval.request":
        # Only True is a yes: the text "no", as `input` returns it, is truthy.
        value = {"approved": value is True}
    return _protocol.answer(ask["id"], value)


def _failed(ask: Message, error: BaseException) -> bytes:
    if ask["method"] != "approval.request":
        log.debug("the tool %r failed", ask["params"].get("name"), exc_info=error)
        return _protocol.failure(ask["id"], error)
    if isinstance(error, Exception):
        log.error("the approval callback failed, so the answer is no", exc_info=error)
    return _answered(ask, False)
