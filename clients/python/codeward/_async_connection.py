"""One runner process, driven by an event loop."""

from __future__ import annotations

import asyncio
import collections
import copy
import inspect
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from . import _protocol, _threads
from ._cancellation import Cancellation
from ._dispatcher import Ask, Dispatcher, Event, Exchange, Output, Response, Send, Withdrawn
from ._errors import RunnerDied, Undelivered
from ._host import NOBODY, Host
from ._process import READ_BYTES, Launch, Process
from ._protocol import Message


class _Awaited(Exchange):
    """An exchange that a task awaits."""

    __slots__ = ("host", "response", "outputs")

    def __init__(self, host: Host, response: asyncio.Future[Message]) -> None:
        Exchange.__init__(self)
        self.host = host
        self.response = response
        self.outputs: collections.deque[asyncio.Task[None]] | None = None
        """Calls of the output callback that have not ended. Each waits for the one before."""


class AsyncConnection:
    """Sends requests to one process and awaits the responses."""

    def __init__(self, launch: Launch) -> None:
        self.loop = asyncio.get_running_loop()
        self.process = Process(launch)
        self.failure: Exception | None = None
        self._dispatcher: Dispatcher[_Awaited] = Dispatcher()
        self._unsent = bytearray()
        self._ended: asyncio.Future[None] = self.loop.create_future()
        if sys.platform == "win32":  # Its event loops cannot watch an anonymous pipe.
            _threads.spawn(self._read_on_thread)
        else:
            os.set_blocking(self.process.requests.fileno(), False)
            self.loop.add_reader(self.process.replies, self._read)

    async def request(
        self,
        method: str,
        members: str,
        host: Host = NOBODY,
        cancel: Cancellation | None = None,
    ) -> Any:
        """Send a request and return its result."""
        exchange = _Awaited(host, self.loop.create_future())
        sent = self._write(self._dispatcher.open(exchange, method, members), exchange.id)
        if not sent and self.process.started:
            self._dispatcher.forget(exchange)
            self.failure = self.failure or RunnerDied("the runner has ended")
            raise Undelivered(str(self.failure))
        if cancel:
            stop = partial(self._call_from_thread, self._cancel, exchange)
            cancel._listen(stop)
        try:
            response = await exchange.response
            if exchange.outputs:
                await exchange.outputs[-1]
        except BaseException:  # The task was cancelled, or the output callback failed.
            self._act(self._dispatcher.abandon(exchange))
            for task in exchange.outputs or ():
                task.cancel()
            raise
        finally:
            if cancel:
                cancel._forget(stop)
        return _protocol.result_of(response)

    async def close(self) -> None:
        """Cancel what is under way, and end the process."""
        for exchange in self._dispatcher.pending.values():
            self._cancel(exchange)
        self.failure = self.failure or RunnerDied("the runner was closed")
        self._stop_writing()
        self.process.requests.close()
        await asyncio.to_thread(self.process.wait)
        await asyncio.shield(self._ended)

    def abandon(self) -> None:
        """End the process without the loop, which may have been closed."""
        if self.process.owner == os.getpid():
            self.process.requests.close()
            self.process.wait()
            if self.loop.is_closed():
                self.process.replies.close()

    def _cancel(self, exchange: _Awaited) -> None:
        self._act(self._dispatcher.cancel(exchange))

    def _call_from_thread(self, callback: Callable[..., object], *arguments: Any) -> None:
        try:
            self.loop.call_soon_threadsafe(callback, *arguments)
        except RuntimeError:  # The loop is closed, so nobody is waiting.
            pass

    def _read(self) -> None:
        self._receive(self.process.replies.read(READ_BYTES))

    def _read_on_thread(self) -> None:
        while chunk := self.process.replies.read(READ_BYTES):
            self._call_from_thread(self._receive, chunk)
        self._call_from_thread(self._receive, b"")

    def _receive(self, chunk: bytes) -> None:
        if chunk:
            self._act(self._dispatcher.feed(chunk))
        else:
            self._fail_all()

    def _act(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is Ask:
                if event.exchange.host.is_async(event):
                    self._answer_on_loop(event, None)
                else:
                    _threads.spawn(partial(self._answer_on_thread, event))
            elif type(event) is Response:
                if not event.exchange.response.done():
                    event.exchange.response.set_result(event.message)
            elif type(event) is Output:
                self._show(event)
            elif type(event) is Withdrawn:
                if event.ask.work:
                    event.ask.work.cancel()
            elif type(event) is Send:
                self._write(event.line)
            else:
                self.process.kill(_protocol.NO_MESSAGE)

    def _fail_all(self) -> None:
        cause = self.process.cause_of_death(list(self._dispatcher.pending))
        self.failure = self.failure or cause
        self._stop_writing()
        if sys.platform != "win32":
            self.loop.remove_reader(self.process.replies)
        self.process.requests.close()
        self.process.replies.close()
        unanswered, events = self._dispatcher.end()
        self._act(events)
        for exchange in unanswered:
            if not exchange.response.done():
                exchange.response.set_exception(copy.copy(cause))
        self._ended.set_result(None)

    def _answer_on_thread(self, ask: Ask) -> None:
        answer = ask.exchange.host.answer(ask)
        if isinstance(answer, bytes):
            self._call_from_thread(self._write, answer)
        else:
            self._call_from_thread(self._answer_on_loop, ask, answer)

    def _answer_on_loop(self, ask: Ask, started: Awaitable[Any] | None) -> None:
        self._start(ask.exchange.host, self._respond(ask, started))

    async def _respond(self, ask: Ask, started: Awaitable[Any] | None) -> None:
        ask.work = asyncio.current_task(self.loop)
        self._write(await ask.exchange.host.answer_async(ask, started))

    def _show(self, output: Output) -> None:
        exchange: _Awaited = output.exchange
        outputs = exchange.outputs = exchange.outputs or collections.deque()
        earlier = outputs[-1] if outputs else None

        async def deliver() -> None:
            if earlier:
                await earlier
            assert exchange.host.on_output
            if inspect.isawaitable(shown := exchange.host.on_output(output.stream, output.text)):
                await shown

        def ended(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if error is None:
                outputs.remove(task)
            elif not exchange.response.done():
                exchange.response.set_exception(error)

        outputs.append(self._start(exchange.host, deliver()))
        outputs[-1].add_done_callback(ended)

    def _start(self, host: Host, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        if sys.version_info >= (3, 12):
            # An eager task answers a tool that never waits without another turn of the loop.
            return asyncio.Task(work, loop=self.loop, context=host.context.copy(), eager_start=True)
        return host.context.run(self.loop.create_task, work)

    def _write(self, data: bytes, request: int | None = None) -> bool:
        """Write `data` now or when the pipe has room; false if the process is gone."""
        self.process.last_written = None, 0
        if self._unsent:
            self._unsent += data
            return True
        try:
            written = self.process.requests.write(data) or 0
        except (OSError, ValueError):
            return False
        if written < len(data):
            self._unsent += memoryview(data)[written:]
            self.loop.add_writer(self.process.requests, self._flush)
        else:
            self.process.last_written = request, written
        return True

    def _flush(self) -> None:
        try:
            written = self.process.requests.write(self._unsent) or 0
        except (OSError, ValueError):  # The reader is about to see the end too.
            written = len(self._unsent)
        if written == len(self._unsent):
            self._stop_writing()
        else:
            del self._unsent[:written]

    def _stop_writing(self) -> None:
        if self._unsent:
            self._unsent.clear()
            self.loop.remove_writer(self.process.requests)
