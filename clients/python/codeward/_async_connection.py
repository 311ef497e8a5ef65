"""One runner process, driven by an event loop."""

from __future__ import annotations

import asyncio
import copy
import inspect
import itertools
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from . import _protocol, _threads
from ._cancellation import Cancellation
from ._connection import READ_BYTES
from ._errors import RunnerDied, Undelivered
from ._host import Host
from ._process import Launch, Process
from ._protocol import Message


class _Exchange:
    """A request that awaits its response."""

    __slots__ = ("host", "response", "tasks", "last_output")

    def __init__(self, host: Host | None, response: asyncio.Future[Message]) -> None:
        self.host = host
        self.response = response
        self.tasks: set[asyncio.Task[None]] = set()
        self.last_output: asyncio.Task[None] | None = None


class AsyncConnection:
    """Sends requests to one process and awaits the responses."""

    def __init__(self, launch: Launch) -> None:
        self.loop = asyncio.get_running_loop()
        self.process = Process(launch)
        self.failure: Exception | None = None
        self._identifiers = itertools.count(1)
        self._pending: dict[int, _Exchange] = {}
        self._lines = _protocol.Lines()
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
        host: Host | None = None,
        cancel: Cancellation | None = None,
    ) -> Any:
        """Send a request and return its result."""
        identifier = next(self._identifiers)
        sent = self._write(_protocol.request(identifier, method, members), identifier)
        if not sent and self.process.started:
            self.failure = self.failure or RunnerDied("the runner has ended")
            raise Undelivered(str(self.failure))
        exchange = self._pending[identifier] = _Exchange(host, self.loop.create_future())
        if cancel:
            stop = partial(self._call_from_thread, self._cancel, identifier)
            cancel._listen(stop)
        try:
            response = await exchange.response
            if exchange.last_output:
                await exchange.last_output
        finally:
            if cancel:
                cancel._forget(stop)
            self._cancel(identifier)
            self._pending.pop(identifier, None)
            for task in exchange.tasks:
                task.cancel()
        return _protocol.result_of(response)

    async def close(self) -> None:
        """Cancel what is under way, and end the process."""
        for identifier in self._pending:
            self._cancel(identifier)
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

    def _cancel(self, identifier: int) -> None:
        if identifier in self._pending:
            self._write(_protocol.cancellation(identifier))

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
        if not chunk:
            self._fail_all()
        for line in self._lines.feed(chunk):
            try:
                message = _protocol.decode(line)
            except ValueError:  # Nothing after a broken message can be trusted.
                self.process.kill()
                return
            if "method" not in message:
                exchange = self._pending.pop(message["id"], None)
                if exchange and not exchange.response.done():
                    exchange.response.set_result(message)
                continue
            exchange = self._pending.get(message["params"].get("run"))
            if exchange is None or exchange.host is None or exchange.response.done():
                continue
            if "id" not in message:
                if message["method"] == "output":
                    self._output(exchange, exchange.host, message["params"])
            elif exchange.host.is_async(message):
                self._await_answer(exchange, exchange.host, message, None)
            else:
                _threads.spawn(partial(self._answer_on_thread, exchange, exchange.host, message))

    def _fail_all(self) -> None:
        cause = self.process.cause_of_death(list(self._pending))
        self.failure = self.failure or cause
        self._stop_writing()
        if sys.platform != "win32":
            self.loop.remove_reader(self.process.replies)
        self.process.requests.close()
        self.process.replies.close()
        while self._pending:
            response = self._pending.popitem()[1].response
            if not response.done():
                response.set_exception(copy.copy(cause))
        self._ended.set_result(None)

    def _answer_on_thread(self, exchange: _Exchange, host: Host, ask: Message) -> None:
        answer = host.answer(ask)
        if isinstance(answer, bytes):
            self._call_from_thread(self._write, answer)
        else:
            self._call_from_thread(self._await_answer, exchange, host, ask, answer)

    def _await_answer(
        self, exchange: _Exchange, host: Host, ask: Message, started: Awaitable[Any] | None
    ) -> None:
        task = self._start(exchange, host, self._respond(host, ask, started))
        if exchange.response.done():
            task.cancel()

    async def _respond(self, host: Host, ask: Message, started: Awaitable[Any] | None) -> None:
        self._write(await host.answer_async(ask, started))

    def _output(self, exchange: _Exchange, host: Host, params: Message) -> None:
        earlier = exchange.last_output

        async def deliver() -> None:
            if earlier:
                await earlier
            assert host.on_output
            if inspect.isawaitable(shown := host.on_output(params["stream"], params["text"])):
                await shown

        def stop_on_failure(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if error and not exchange.response.done():
                exchange.response.set_exception(error)

        exchange.last_output = self._start(exchange, host, deliver())
        exchange.last_output.add_done_callback(stop_on_failure)

    def _start(
        self, exchange: _Exchange, host: Host, work: Coroutine[Any, Any, None]
    ) -> asyncio.Task[None]:
        if sys.version_info >= (3, 12):
            # An eager task answers a tool that never waits without another turn of the loop.
            task = asyncio.Task(work, loop=self.loop, context=host.context.copy(), eager_start=True)
        else:
            task = host.context.run(self.loop.create_task, work)
        if not task.done():
            exchange.tasks.add(task)
            task.add_done_callback(exchange.tasks.discard)
        return task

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
