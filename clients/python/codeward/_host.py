"""The application's side of one run: its callbacks, and what the code may learn from them."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Awaitable, Callable
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any, Literal

from ._approvals import ApprovalRequest, Approve, decision_fields
from ._dispatcher import Ask
from ._errors import NotJson, ToolError
from ._outcome import asked
from ._process import log
from ._tools import Toolbox
from ._values import why_not_json

if TYPE_CHECKING:
    import asyncio

OnOutput = Callable[[Literal["stdout", "stderr"], str], object]

_PLAIN = frozenset([dict, list, str, int, float, bool, type(None)])


class Host:
    """The callbacks of one run, and the context variables of whoever started it."""

    __slots__ = ("toolbox", "approve", "on_output", "detailed_errors", "context", "loop")

    def __init__(
        self,
        toolbox: Toolbox,
        approve: Approve | None = None,
        on_output: OnOutput | None = None,
        detailed_errors: bool = False,
    ) -> None:
        self.toolbox = toolbox
        self.approve = approve
        self.on_output = on_output
        self.detailed_errors = detailed_errors
        self.context = contextvars.copy_context()
        self.loop: asyncio.AbstractEventLoop | None = None
        """Where a sync runner awaits async callbacks, if not on its own background loop."""

    def is_async(self, ask: Ask) -> bool:
        """Whether the callback for this request of the runner is a coroutine function."""
        if ask.method != "tool.call":
            return ask.method == "approval.request" and inspect.iscoroutinefunction(self.approve)
        tool = self.toolbox.by_name.get(ask.params["name"])
        return tool is not None and tool._is_async

    def answer(self, ask: Ask) -> bytes | Awaitable[Any]:
        """Run a sync callback. If it hands back an awaitable, pass that on to `answer_async`."""
        if ask.withdrawn:
            return ask.fail()
        try:
            value = self.context.copy().run(self._call, ask)
        except BaseException as error:  # Even SystemExit only fails this one call.
            return self._failed(ask, error)
        if type(value) not in _PLAIN and inspect.isawaitable(value):
            return value
        return self._answered(ask, value)

    async def answer_async(self, ask: Ask, started: Awaitable[Any] | None = None) -> bytes:
        """Await an async callback. Set `ask.work` first, so that no withdrawal is missed."""
        if ask.withdrawn:
            if inspect.iscoroutine(started):
                started.close()
            return ask.fail()
        try:
            value = await (started or self._call(ask))
        except GeneratorExit:
            raise
        except BaseException as error:  # A tool that is cancelled from within has failed too.
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise
            return self._failed(ask, error)
        return self._answered(ask, value)

    def _call(self, ask: Ask) -> Any:
        if ask.method == "tool.call":
            return self.toolbox.by_name[ask.params["name"]]._invoke(ask.params["arguments"])
        if ask.method == "tool.check":
            return self.toolbox.by_name[ask.params["name"]]._check(ask.params["arguments"])
        if ask.method == "approval.request":
            return self.approve is not None and self.approve(asked(ApprovalRequest, ask.params))
        raise ToolError(f"this client does not know the method {ask.method}")

    def _answered(self, ask: Ask, value: Any) -> bytes:
        if ask.method == "approval.request":
            try:
                return ask.answer(decision_fields(value))
            except Exception as error:
                return self._failed(ask, error)
        if ask.method == "tool.check":
            return ask.answer(None)
        try:
            return ask.answer(value, self.toolbox.by_name[ask.params["name"]]._answer.write)
        except BaseException as error:  # Encoding runs the application's serialisers.
            return self._not_json(ask, error)

    def _not_json(self, ask: Ask, error: BaseException) -> bytes:
        log.warning("the tool %r gave no JSON", ask.params.get("name"), exc_info=error)
        why = why_not_json(error) or self._told(error)
        return ask.fail(f"the tool ran, but its answer is not JSON: {why}")

    def _failed(self, ask: Ask, error: BaseException) -> bytes:
        if ask.withdrawn and not isinstance(error, Exception):  # It was cancelled, as asked.
            return ask.fail()
        if ask.method == "approval.request":
            log.error("the approval callback failed, so the answer is no", exc_info=error)
            return ask.answer({"approved": False})
        if isinstance(error, NotJson) and error.__cause__:
            return self._not_json(ask, error.__cause__)
        report = log.info if isinstance(error, ToolError) else log.warning
        report("the tool %r failed", ask.params.get("name"), exc_info=error)
        return ask.fail(self._told(error))

    def _told(self, error: BaseException) -> str:
        """What the code, and so the model, learns of an exception, whose text may hold a secret."""
        name = type(error).__name__
        try:
            if isinstance(error, ToolError):
                return str(error) or name
            return f"{name}: {error}" if self.detailed_errors and str(error) else name
        except Exception:  # Its `__str__` failed, and the call must still be answered.
            return name


NOBODY = Host(Toolbox())
"""For requests that run no code of the caller's: it has no tools, and approves nothing."""
