"""Runs checked code as `__main__`, the way `python script.py` would, plus top-level `await`."""

from __future__ import annotations

import builtins
import gc
import io
import os
import sys

from . import failure
from .channel import DONE, EXCEEDED, Channel
from .tools import ToolError, Tools, report_forgotten_awaits
from .values import decode, encode, encode_readably

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Coroutine
    from types import CodeType
    from typing import Any

_ALLOW_TOP_LEVEL_AWAIT = 0x2000
_CO_COROUTINE = 0x80
_FILE_TYPES = frozenset((io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))
_SHOWS_SOURCE = ("traceback", "inspect", "logging", "warn")
_ABSENT = object()
_RUN_ENDED = encode("the run that made this call has ended")


class Script:
    """One `__main__`. In a session it runs many pieces of code."""

    # Handlers run only once in a process, and belong to the real code.
    is_rehearsal = False

    def __init__(self, channel: Channel, payload_limit: int, confined: bool) -> None:
        self._channel = channel
        self._payload_limit = payload_limit
        self._confined = confined
        self._pieces = 0
        self._loop: AbstractEventLoop | None = None
        sys.argv[:] = ["script.py"]
        sys.modules["__main__"] = type(sys)("__main__")
        self._globals = sys.modules["__main__"].__dict__
        self._globals.update(__builtins__=builtins, __file__=f"{os.getcwd()}{os.sep}script.py")
        self._tools = Tools(channel, payload_limit, self._globals)
        builtins.__dict__["ToolError"] = ToolError

    def serve(self) -> None:
        own = os.getpid()
        while True:
            kind, payload = self.run(self._channel.next_run())
            if os.getpid() != own:
                os._exit(0 if kind == DONE else 1)
            self._channel.send(kind, 0, payload)

    def run(self, request: bytes) -> tuple[int, bytes]:
        order = decode(request)
        source, last, tools = order["source"], order["last_expression"], order["tools"]
        assigns_result, needs_loop = order["assigns_result"], order["needs_event_loop"]
        in_session = order["afterwards"] == "wait"
        self._pieces += 1
        file = "<code>" if self._pieces == 1 else f"<code {self._pieces}>"
        self._tools.declare(tools)
        earlier = _ABSENT if assigns_result else self._globals.get("result", _ABSENT)
        try:
            self._provide(source, file, bool(tools), in_session)
            ending = self._result(self._execute(_compile(source, last, file), needs_loop), earlier)
        except BaseException as error:
            ending = self._raised(error, source, file, earlier, in_session)
        del earlier
        if in_session:
            self._channel.refuse_waiting(_RUN_ENDED)
        else:
            self._exit(imports="import" in source)
        _flush((sys.stdout, sys.stderr))
        return ending

    def close_loop(self) -> None:
        if self._loop:
            self._loop.close()
            # As if none had been set, so that `get_event_loop` behaves as in a new interpreter.
            sys.modules["asyncio.events"]._event_loop_policy = None  # type: ignore[attr-defined]

    def _provide(self, source: str, file: str, has_tools: bool, in_session: bool) -> None:
        """Sets up what this code may use, and no more: imports are most of a cold start."""
        if has_tools or "call_tool" in source:
            report_forgotten_awaits()
        if "asyncio" in source and "asyncio" not in self._globals:
            self._globals["asyncio"] = __import__("asyncio")
        # Only a library can show source before the code ends, unless a later piece does.
        may_show = in_session or "import" in source or "asyncio" in source
        if may_show and ("linecache" in sys.modules or any(w in source for w in _SHOWS_SOURCE)):
            _remember(source, file)

    def _execute(self, parts: list[CodeType], needs_loop: bool) -> object:
        body, last = parts
        if not (body.co_flags | last.co_flags) & _CO_COROUTINE:
            exec(body, self._globals)
            return eval(last, self._globals)
        main = self._await(parts)
        value, error = self._event_loop().run_until_complete(main) if needs_loop else _drive(main)
        if error is not None:
            raise error
        return value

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

    def _event_loop(self) -> AbstractEventLoop:
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop

    def _result(self, value: object, earlier: object) -> tuple[int, bytes]:
        if value is None:
            value = self._globals.get("result", earlier)
            if value is earlier:
                return DONE, b""
        payload = encode_readably(value)
        if len(payload) <= self._payload_limit:
            return DONE, payload
        message = f"the result is {len(payload)} bytes; result_bytes is {self._payload_limit}"
        fields = {"type": "LimitExceeded", "message": message, "traceback": f"{message}\n"}
        return EXCEEDED, encode(fields)

    def _raised(
        self, error: BaseException, source: str, file: str, earlier: object, in_session: bool
    ) -> tuple[int, bytes]:
        if isinstance(error, SystemExit):
            if error.code is None or (isinstance(error.code, int) and error.code == 0):
                return self._result(None, earlier)
            if not isinstance(error.code, int):
                print(error.code, file=sys.stderr)
        elif isinstance(error, MemoryError):
            _release(error, None if in_session else self._globals)
        _remember(source, file)
        return failure.describe(error, file, self._confined)

    def _exit(self, imports: bool) -> None:
        """What a script can observe of the interpreter's exit, without the cost of a real one."""
        try:
            if self._loop and not self._loop.is_closed():
                _wind_down(self._loop)
            if not self.is_rehearsal:
                _run_exit_handlers()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        alive = gc.get_objects()
        # Without a library's objects, only a finaliser could tell that nothing was freed.
        if not imports and not any(hasattr(kind, "__del__") for kind in set(map(type, alive))):
            return
        _flush([found for found in alive if type(found) in _FILE_TYPES])
        del alive
        # Finalisers run while the globals that they use are still whole.
        sys.modules.pop("__main__", None)
        del self._globals, self._tools
        gc.collect()


def _compile(source: str, last: list[int] | None, file: str) -> list[CodeType]:
    """The statements, and the last expression apart, so that its value can be had."""
    expression = "None"
    if last:
        start, end = last
        body = source[:start]
        # The padding keeps the expression's line and column.
        padding = "\n" * body.count("\n") + " " * len(body[body.rfind("\n") + 1 :].encode())
        expression = f"({padding}{source[start:end]}\n)" if start else f"({source[:end]}\n)"
        source = body + "pass" if body[-1:] not in ("", "\n") or body[-2:] == "\\\n" else body
    return [
        compile(source, file, "exec", _ALLOW_TOP_LEVEL_AWAIT, True),
        compile(expression, file, "eval", _ALLOW_TOP_LEVEL_AWAIT, True) if last else _NOTHING,
    ]


_NOTHING = compile("None", "<code>", "eval")


def _drive(main: Coroutine[Any, Any, tuple[object, BaseException | None]]) -> Any:
    """Runs a coroutine that awaits only tools, whose calls then simply block."""
    try:
        while True:
            main.send(None)
    except StopIteration as stop:
        return stop.value


def _wind_down(loop: AbstractEventLoop) -> None:
    """Ends what is left on the loop, as `asyncio.run` does."""
    import asyncio

    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
    if getattr(loop, "_asyncgens", True):
        loop.run_until_complete(loop.shutdown_asyncgens())


def _run_exit_handlers() -> None:
    modules = sys.modules
    if (threading := modules.get("threading")) and len(threading._active) > 1:
        threading._shutdown()
    if atexit := modules.get("atexit"):
        atexit._run_exitfuncs()
    if (logging := modules.get("logging")) and len(logging._handlerList) > 1:
        logging.shutdown()


def forget_exit_handlers() -> None:
    """Those registered so far would clean up after the template, not after a run."""
    if atexit := sys.modules.get("atexit"):
        atexit._clear()
    if weakref := sys.modules.get("weakref"):
        weakref.finalize._registered_with_atexit = False
        for finalizer in list(weakref.finalize._registry):
            finalizer.atexit = False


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


def _remember(source: str, file: str) -> None:
    import linecache

    # Not `splitlines`, which also breaks at characters that end no line of Python.
    linecache.cache[file] = (len(source), None, io.StringIO(source).readlines(), file)


def _flush(files: Any) -> None:
    for file in files:
        try:
            file.flush()
        except Exception:
            pass  # The code closed or replaced it.
