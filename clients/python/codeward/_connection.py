"""One runner process, shared by any number of threads.

Waking a thread costs as much as a whole tool call, so there is no reader thread. Instead one thread
at a time holds the *turn* to read:

- A caller takes the turn if it is free, and so a plain run never leaves its thread.
- A caller never runs a tool, since it must be free to return when the run times out. A helper
  thread does, and then goes on reading, so calls in a row all stay on that helper.
- Whoever gives up the turn while replies are due summons a helper to take it. The exception is a
  helper that answers the only call of the only run: it expects to be back at once. The caller
  watches, and summons another helper if that takes more than a moment.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import os
import queue
import threading
from collections.abc import Awaitable
from functools import partial
from typing import Any

from . import _protocol, _threads
from ._cancellation import Cancellation
from ._dispatcher import Ask, Dispatcher, Event, Exchange, Output, Response, Send, Withdrawn
from ._errors import RunnerDied, Undelivered
from ._host import NOBODY, Host
from ._process import EXIT_SECONDS, READ_BYTES, Launch, Process
from ._protocol import Message

# How long a sync tool may hold up the calls behind it.
_MOMENT_SECONDS = 0.001


class _Waiting(Exchange):
    """An exchange that a thread waits for."""

    __slots__ = ("host", "mailbox", "calls", "watched")

    def __init__(self, host: Host) -> None:
        Exchange.__init__(self)
        self.host = host
        # An exception is the runner's death, and None means "start watching".
        self.mailbox: queue.SimpleQueue[Output | Response | Exception | None] = queue.SimpleQueue()
        self.calls = 0
        self.watched = False


class Connection:
    """Sends requests to one process and waits for the responses."""

    def __init__(self, launch: Launch) -> None:
        self.process = Process(launch)
        self.failure: Exception | None = None
        self._dispatcher: Dispatcher[_Waiting] = Dispatcher()
        self._pending = self._dispatcher.pending
        self._unstarted: collections.deque[Ask] = collections.deque()
        self._turn = threading.Lock()
        self._writing = threading.Lock()

    def request(
        self,
        method: str,
        members: str,
        host: Host = NOBODY,
        cancel: Cancellation | None = None,
        expect_asks: bool = False,
    ) -> Any:
        """Send a request and return its result."""
        exchange = _Waiting(host)
        stop = None
        try:
            if not self._write(self._dispatcher.open(exchange, method, members), exchange.id):
                self._dispatcher.forget(exchange)
                self.failure = self.failure or self.process.cause_of_death([])
                raise Undelivered(str(self.failure)) if self.process.started else self.failure
            if cancel:
                stop = partial(self._cancel, exchange)
                cancel._listen(stop)
            if expect_asks:
                # The helper wakes while the runner is still checking the code.
                exchange.watched = True
                _threads.spawn(self._help)
            response = self._wait(exchange, may_read=not expect_asks)
        except BaseException:  # KeyboardInterrupt, or a fault in the output callback.
            self._act(self._dispatcher.abandon(exchange))
            raise
        finally:
            if cancel and stop:
                cancel._forget(stop)
        return _protocol.result_of(response)

    def close(self) -> None:
        """Cancel what is under way, and end the process."""
        if self.process.owner != os.getpid():
            return
        # A runner that has stopped reading can hold up a write, and so the lock.
        is_busy = self._pending or self._writing.locked()
        with self.process.killed_after(EXIT_SECONDS) if is_busy else contextlib.nullcontext():
            for identifier in list(self._pending):
                self._write(_protocol.cancellation(identifier))
            self.failure = self.failure or RunnerDied("the runner was closed")
            with self._writing:
                self.process.requests.close()
        self.process.wait()
        with self._turn:
            while self._pending:
                self._read()
            self.process.replies.close()

    def _cancel(self, exchange: _Waiting) -> None:
        self._act(self._dispatcher.cancel(exchange))

    def _wait(self, exchange: _Waiting, may_read: bool) -> Message:
        mailbox = exchange.mailbox
        if may_read and self._turn.acquire(False):
            try:
                while not self._unstarted and mailbox.empty():
                    self._read()
            finally:
                self._turn.release()
                if self._pending or self._unstarted:
                    _threads.spawn(self._help)
        while True:
            calls = exchange.calls
            try:
                item = mailbox.get(timeout=_MOMENT_SECONDS if exchange.watched else None)
            except queue.Empty:
                if exchange.calls == calls:
                    exchange.watched = False
                    if not self._turn.locked():
                        _threads.spawn(self._help)
                continue
            if type(item) is Response:
                return item.message
            if isinstance(item, Exception):
                raise copy.copy(item)
            if type(item) is Output and exchange.host.on_output:
                exchange.host.on_output(item.stream, item.text)

    def _help(self) -> None:
        """Answer and read, until nothing is due or another thread reads."""
        unstarted = self._unstarted
        while True:
            while unstarted:
                try:
                    ask = unstarted.popleft()
                except IndexError:  # Another helper was quicker.
                    break
                self._answer(ask)
            if not self._pending or not self._turn.acquire(False):
                return
            try:
                while not unstarted and self._pending:
                    self._read()
            finally:
                self._turn.release()

    def _read(self) -> None:
        """Wait for more from the runner, and act on it. The turn must be held."""
        try:
            chunk = self.process.replies.read(READ_BYTES)
        except (OSError, ValueError):
            self.process.kill()
            chunk = b""
        if chunk:
            self._act(self._dispatcher.feed(chunk))
        else:
            self._fail_all()

    def _act(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is Ask:
                self._unstarted.append(event)
            elif type(event) is Response or type(event) is Output:
                event.exchange.mailbox.put(event)
            elif type(event) is Withdrawn:
                if task := event.ask.work:
                    with contextlib.suppress(RuntimeError):  # Its loop is closed.
                        task.get_loop().call_soon_threadsafe(task.cancel)
            elif type(event) is Send:
                # A write can block, and this thread may hold the turn or be in a signal handler.
                _threads.spawn(partial(self._write_and_help, event.line))
            else:
                self.process.kill(_protocol.NO_MESSAGE)
                self._fail_all()

    def _write_and_help(self, line: bytes) -> None:
        self._write(line)
        self._help()

    def _fail_all(self) -> None:
        cause = self.process.cause_of_death(list(self._pending))
        self.failure = self.failure or cause
        unanswered, events = self._dispatcher.end()
        self._act(events)
        for exchange in unanswered:
            exchange.mailbox.put(cause)

    def _answer(self, ask: Ask) -> None:
        exchange: _Waiting = ask.exchange
        if exchange.host.is_async(ask):
            self._answer_on_loop(ask, None)
            return
        exchange.calls += 1
        alone = len(exchange.asks) == len(self._pending) == 1 and exchange.id in self._pending
        if not alone or self._unstarted or exchange.abandoned:
            _threads.spawn(self._help)
        elif not exchange.watched:
            exchange.watched = True
            exchange.mailbox.put(None)
        answer = exchange.host.answer(ask)
        if isinstance(answer, bytes):
            self._write(answer)
        else:
            self._answer_on_loop(ask, answer)

    def _answer_on_loop(self, ask: Ask, started: Awaitable[Any] | None) -> None:
        import asyncio

        host: Host = ask.exchange.host

        async def respond() -> None:
            ask.work = asyncio.current_task()
            line = await host.answer_async(ask, started)
            if host.loop:  # The application's loop must not wait for a full pipe.
                _threads.spawn(partial(self._write, line))
            else:
                self._write(line)

        work, loop = respond(), host.loop or _threads.background_loop()
        try:
            loop.call_soon_threadsafe(loop.create_task, work, context=host.context.copy())
        except RuntimeError:
            work.close()
            self._write(ask.fail("the application's event loop is closed"))

    def _write(self, data: bytes, request: int | None = None) -> bool:
        """Write all of `data`; false if the process is gone."""
        with self._writing:
            self.process.last_written = None, 0
            try:
                written = self.process.requests.write(data)
                while written < len(data):
                    written += self.process.requests.write(memoryview(data)[written:])
            except (OSError, ValueError):
                return False
            except BaseException:
                # Pipes take a small write whole or not at all. Half a line would spoil the next.
                if len(data) > 512:
                    self.process.kill()
                raise
            self.process.last_written = request, written
        return True
