"""SIGINT, with which the runner asks the code to stop without losing its session.

Where the signal may raise is read from the stack when it comes, so waiting for it costs nothing.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any, TypeVar

    T = TypeVar("T")

# `signal` would import `enum`.
_signal: Any = __import__("_signal")
_CHANNEL = f"{__package__}.channel"
_LOOP_MODULES = ("asyncio", "selectors", __package__)


def listen() -> None:
    """Takes the signal, whatever the runner's parent or earlier code did with it."""
    _signal.signal(_signal.SIGINT, _on_signal)
    if hasattr(_signal, "pthread_sigmask"):
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGINT])


def run_code(work: Callable[..., T], *arguments: object) -> T:
    """The signal is ignored anywhere but in this call."""
    return work(*arguments)


def pause(wait: Callable[..., object], *arguments: object) -> None:
    """The one place in the channel where an exception leaves no frame half read or half sent."""
    wait(*arguments)


def _on_signal(_: int, frame: FrameType | None) -> None:
    stack = list(_outwards(frame))
    if not (run := _run_of(stack)):
        return
    only_the_loop = True
    for it in stack:
        module = str(it.f_globals.get("__name__"))
        if it.f_code is pause.__code__ or it.f_code is run_code.__code__:
            break
        if module == _CHANNEL:
            sys.setprofile(_try_again)
            return
        only_the_loop = only_the_loop and module.partition(".")[0] in _LOOP_MODULES
        if only_the_loop and it.f_code.co_name == "run_forever":
            # An exception in the loop's own steps could make it lose a task.
            loop = it.f_locals["self"]
            loop.call_soon_threadsafe(_raise_in_loop, loop, run)
            return
    raise KeyboardInterrupt


def _try_again(frame: FrameType, event: str, argument: object) -> None:
    """CPython calls this at each call and return, until one is outside the channel."""
    if frame.f_globals is not globals() or frame.f_code is pause.__code__:
        sys.setprofile(None)
        _on_signal(0, frame)


def _raise_in_loop(loop: Any, run: FrameType) -> None:
    """Points the traceback at the `await` that the main task has stopped at."""
    from asyncio import all_tasks
    from inspect import currentframe
    from types import TracebackType

    if run is not _run_of(list(_outwards(currentframe()))):
        return  # The loop stopped first, and this is a later call of the session.

    def rank(task: Any) -> tuple[bool, int, str]:
        top_level = any(it.f_code.co_name == "<module>" for it in _awaiting(task))
        return not top_level, len(task.get_name()), task.get_name()  # Tasks are numbered.

    trace: TracebackType | None = None
    for frame in reversed(list(_awaiting(min(all_tasks(loop), key=rank, default=None)))):
        trace = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno or 0)
    raise KeyboardInterrupt().with_traceback(trace)


def _run_of(stack: list[FrameType]) -> FrameType | None:
    return next((it for it in stack if it.f_code is run_code.__code__), None)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _awaiting(task: Any) -> Iterator[FrameType]:
    coroutine = task and task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
