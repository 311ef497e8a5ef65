"""Threads for tools. All are daemons: a tool that never returns must not keep the host alive."""

from __future__ import annotations

import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_T = TypeVar("_T")
Job = Callable[[], object]

_IDLE_SECONDS = 60

_idle: list[queue.SimpleQueue[Job]] = []
_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()


def spawn(job: Job) -> None:
    """Run `job` at once on another thread. The runner's limits bound how many there are."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="codeward-tool", daemon=True).start()
    inbox.put(job)


def submit(job: Callable[[], _T]) -> Future[_T]:
    """`spawn`, with the caller's context variables, for a job whose result is wanted."""
    from concurrent.futures import Future

    ended: Future[_T] = Future()
    ended.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def work() -> None:
        try:
            ended.set_result(context.run(job))
        except (
            StopIteration
        ) as error:  # asyncio refuses to carry this one, and would wait for ever.
            ended.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            ended.set_exception(error)

    spawn(work)
    return ended


def _work(inbox: queue.SimpleQueue[Job]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            try:
                _idle.remove(inbox)
                return
            except ValueError:  # Someone took this thread just now, and its job is on the way.
                continue
        _idle.append(inbox)


def background_loop() -> asyncio.AbstractEventLoop:
    """The one event loop on which every sync runner awaits async tools."""
    import asyncio

    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="codeward-loop", daemon=True).start()
        return _loop


def _forget_threads() -> None:
    global _loop, _loop_lock
    _idle.clear()
    _loop, _loop_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
