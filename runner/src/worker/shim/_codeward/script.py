"""Runs checked code as `__main__`, the way `python script.py` would, plus top-level `await`."""

from __future__ import annotations

import builtins
import gc
import io
import os
import sys

from . import display, ending, failure, helpers, interrupt, notebook, open_files, repeat, tables
from .channel import DONE, EXCEEDED, EXITING, Channel
from .compiler import compile_parts
from .ending import forget_exit_handlers
from .hooks import when_imported
from .results import TooLarge, encode_readably
from .startup import give_up
from .tools import ToolError, Tools, report_forgotten_awaits
from .values import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task
    from collections.abc import Callable, Coroutine
    from types import CodeType
    from typing import Any, NoReturn

    from .channel import Frame

__all__ = ["Script", "forget_exit_handlers"]

_CO_COROUTINE = 0x80
_ABSENT = object()
_RUN_ENDED = encode("the run that made this call has ended")

# Before any preloading, so that the template adapts a library once for all its workers.
display.install()
tables.install()


class Script:
    """One `__main__`. In a session it runs many pieces of code."""

    def __init__(self, channel: Channel, payload_limit: int, confined: bool) -> None:
        self._channel = channel
        self._payload_limit = payload_limit
        self._confined = confined
        self._pieces = 0
        self._before_code: Callable[[], None] | None = None
        self._modules: set[str] = set()
        self._loop: AbstractEventLoop | None = None
        self._folder = os.getcwd()
        self._start: tuple[dict[str, str], list[str]] | None = None
        sys.argv[:] = ["script.py"]
        sys.modules["__main__"] = type(sys)("__main__")
        self._globals = vars(sys.modules["__main__"])
        self._tools = Tools(channel, payload_limit)
        self._globals.update(
            __builtins__=builtins,
            __file__=f"{self._folder}{os.sep}script.py",
            call_tool=self._tools.call_tool,
        )
        vars(builtins).update(ToolError=ToolError, display=display.display)

    def serve(self, before_code: Callable[[], None] | None = None) -> NoReturn:
        """Runs code until the runner kills the process, or raises the `SystemExit` that ends it."""
        self._before_code = before_code
        try:
            status = self._serve()
        except BaseException as error:
            give_up(f"failed: {type(error).__name__}: {error}")
        # A traceback may keep this object, which must not keep the code's variables in turn.
        vars(self).clear()
        ending.finalise(status)

    def _serve(self) -> int:
        own = os.getpid()
        gc.freeze()
        while True:
            (kind, payload), must_finalise = self.run(self._channel.next_run())
            if os.getpid() != own:
                return 0 if kind == DONE else 1  # Unconfined code has forked.
            if must_finalise:
                self._channel.send(EXITING, 0, b"")
            self._channel.send(kind, 0, payload)
            if must_finalise:
                return 0

    def run(self, request: bytes) -> tuple[Frame, bool]:
        """The report on one piece of code, and whether CPython's finalisation must follow."""
        order = decode(request)
        if "snapshot" in order:
            return self._transfer(order), False
        source, in_session = order["source"], order["afterwards"] == "wait"
        if in_session:
            self._note_start()
        self._pieces += 1
        file = "<code>" if self._pieces == 1 else f"<code {self._pieces}>"
        self._tools.declare(order["tools"], self._globals)
        self._globals.update(order.pop("inputs"))
        earlier = _ABSENT if order["assigns_result"] else self._globals.get("result", _ABSENT)
        try:
            report = interrupt.run_code(self._evaluate, order, file, earlier)
        except BaseException as error:
            report = self._raised(error, source, file, earlier, in_session)
        del earlier
        if in_session:
            interrupt.listen()
            repeat.end(self._channel)
            self._channel.refuse_waiting(_RUN_ENDED)
            open_files.flush()
        elif self._loop:
            self._close_loop()
        _flush_output()
        # What a helper imports is among the modules, as if it were the code's own text.
        return report, not in_session and ending.is_observable(self._modules - {*order["helpers"]})

    def _note_start(self) -> None:
        """A snapshot keeps only what the code has changed of these."""
        self._start = self._start or (dict(os.environ), sys.path[:])

    def _transfer(self, order: dict[str, Any]) -> Frame:
        """Saves the session, or restores one."""
        self._note_start()
        package = f"{__package__}.snapshots"
        if package not in sys.modules:
            folder = os.path.join(failure.SHIM, "snapshots")
            helpers.provide(
                {
                    f"{package}.{name}".removesuffix(".__init__"): (f"{folder}/{name}.py", source)
                    for name, source in order["package"].items()
                }
            )
        from .snapshots.session import Session

        parts = dict(channel=self._channel, tools=self._tools, loop=self._loop, start=self._start)
        session = Session(pieces=self._pieces, modules=self._modules, **parts)
        report = session.perform(order)
        self._pieces = session.pieces
        self._channel.refuse_waiting(_RUN_ENDED)
        return report

    def _evaluate(self, order: dict[str, Any], file: str, earlier: object) -> Frame:
        self._provide(order, file, order["afterwards"] == "wait")
        parts = compile_parts(order["source"], order["last_expression"], order["returns"], file)
        return self._result(self._execute(parts, order), earlier)

    def _provide(self, order: dict[str, Any], file: str, in_session: bool) -> None:
        """Sets up what this code may use, and no more: imports are most of a cold start."""
        source, modules = order["source"], order["modules"]
        earlier_modules = self._modules.copy()
        self._modules.update(modules)
        display.begin(self._folder)
        if self._before_code and self._pieces == 1:
            self._before_code()
        if order["repeat"]:
            repeat.begin(self._channel, order, earlier_modules)
        if order["helpers"]:
            helpers.provide(order["helpers"])
            self._modules.update(order["helpers"])
        if "IPython" in modules:
            notebook.provide()
        if order["calls_tools"]:
            report_forgotten_awaits()
        if "asyncio" in modules and "asyncio" not in self._globals:
            self._globals["asyncio"] = __import__("asyncio")
        # Only a library can show source before the code ends, unless a later piece does.
        if modules or in_session:
            when_imported("linecache", lambda linecache: _remember(linecache, source, file))

    def _execute(self, parts: list[CodeType], order: dict[str, Any]) -> object:
        body, last = parts
        if not (body.co_flags | last.co_flags) & _CO_COROUTINE:
            exec(body, self._globals)
            return eval(last, self._globals)
        main = self._await(parts)
        if order["needs_event_loop"]:
            value, error = _run_on(self._event_loop(order["afterwards"] == "wait"), main)
        else:
            value, error = _drive(main)
        try:
            if error is not None:
                raise error
            return value
        finally:
            del error  # Its traceback holds this frame, and a cycle would put off finalisers.

    async def _await(self, parts: list[CodeType]) -> tuple[object, BaseException | None]:
        """Returns the exception, which a task would take for its own if it were a cancellation."""
        try:
            for part in parts:
                value = eval(part, self._globals)
                if part.co_flags & _CO_COROUTINE:
                    value = await value
        except BaseException as error:
            return None, error
        return value, None

    def _event_loop(self, in_session: bool) -> AbstractEventLoop:
        import asyncio

        self._modules.add("asyncio")
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        if in_session:
            asyncio.set_event_loop(self._loop)
        return self._loop

    def _close_loop(self) -> None:
        """Ends what is left on the loop, as `asyncio.run` does."""
        import asyncio

        loop, self._loop = self._loop, None
        if loop is None or loop.is_closed():
            return
        try:
            _cancel(loop, asyncio.all_tasks(loop))
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)

    def _result(self, value: object, earlier: object) -> Frame:
        screen = display.Value()
        if (value := screen.show(value)) is None:
            value = self._globals.get("result", earlier)
            if value is earlier:
                return DONE, b""
            if value is not None and (value := screen.show(value)) is None:
                return DONE, b""  # It was a chart.
        try:
            return DONE, encode_readably(value, self._payload_limit, screen.file_of)
        except TooLarge as size:
            message = f"the result is {size} bytes; result_bytes is {self._payload_limit}"
        fields = {"type": "LimitExceeded", "message": message, "traceback": f"{message}\n"}
        return EXCEEDED, encode(fields)

    def _raised(
        self, error: BaseException, source: str, file: str, earlier: object, in_session: bool
    ) -> Frame:
        if not in_session and not isinstance(error, SystemExit):
            # As CPython does, which keeps the frames' variables until after the exit handlers.
            sys.last_value = error
        if isinstance(error, SystemExit):
            if error.code is None or (isinstance(error.code, int) and error.code == 0):
                return self._result(None, earlier)
            if not isinstance(error.code, int):
                print(error.code, file=sys.stderr)
        elif isinstance(error, MemoryError):
            _release(error, None if in_session else self._globals)
        _remember(__import__("linecache"), source, file)
        return failure.describe(error, file, self._confined, self._tools)


def _run_on(loop: AbstractEventLoop, main: Coroutine[Any, Any, Any]) -> Any:
    """After an interrupt, the tasks that this code started must not go on in the next call."""
    import asyncio

    earlier = asyncio.all_tasks(loop)
    interrupted = True
    try:
        value, error = loop.run_until_complete(main)
        interrupted = isinstance(error, KeyboardInterrupt)
        return value, error
    finally:
        error = None
        if interrupted and not loop.is_closed():
            _cancel(loop, asyncio.all_tasks(loop) - earlier)


def _cancel(loop: AbstractEventLoop, tasks: set[Task[Any]]) -> None:
    import asyncio

    if tasks:
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


def _drive(main: Coroutine[Any, Any, tuple[object, BaseException | None]]) -> Any:
    """Runs a coroutine that awaits only tools, whose calls then simply block."""
    try:
        while True:
            main.send(None)
    except StopIteration as stop:
        return stop.value


def _release(error: BaseException, variables: dict[str, Any] | None) -> None:
    """Frees memory, since reporting its lack takes some."""
    step = error.__traceback__
    while step:
        try:
            step.tb_frame.clear()
        except RuntimeError:
            pass  # The frame is still running.
        step = step.tb_next
    if variables is not None:
        variables.clear()


def _remember(linecache: Any, source: str, file: str) -> None:
    # Not `splitlines`, which also breaks at characters that end no line of Python.
    linecache.cache[file] = (len(source), None, io.StringIO(source).readlines(), file)


def _flush_output() -> None:
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            pass  # The code closed or replaced it.
