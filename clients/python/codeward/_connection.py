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
import copy
import itertools
import os
import queue
import threading
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _protocol, _threads
from ._cancellation import Cancellation
from ._errors import RunnerDied, Undelivered
from ._host import Host
from ._process import Launch, Process
from ._protocol import Message

if TYPE_CHECKING:
    from concurrent.futures import Future

# How long a sync tool may hold up the calls behind it.
_MOMENT_SECONDS = 0.001
# Below the size at which malloc maps fresh pages for each read.
READ_BYTES = 1 << 16


class _Exchange:
    """A request that awaits its response."""

    __slots__ = ("host", "mailbox", "asks", "answering", "watched")

    def __init__(self, host: Host | None) -> None:
        self.host = host
        # For the caller: output, the response, the runner's death, or None for "start watching".
        self.mailbox: queue.SimpleQueue[Message | Exception | None] = queue.SimpleQueue()
        self.asks = 0
        self.answering: dict[int, Future[None] | None] = {}
        self.watched = False


_Ask = tuple[_Exchange, Message]


class Connection:
    """Sends requests to one process and waits for the responses."""

    def __init__(self, launch: Launch) -> None:
        self.process = Process(launch)
        self.failure: Exception | None = None
        self._identifiers = itertools.count(1)
        self._pending: dict[int, _Exchange] = {}
        self._turn = threading.Lock()
        self._lines = _protocol.Lines()
        self._unread: collections.deque[bytes] = collections.deque()
        self._writing = threading.Lock()

    def request(
        self,
        method: str,
        members: str,
        host: Host | None = None,
        cancel: Cancellation | None = None,
        expect_asks: bool = False,
    ) -> Any:
        """Send a request and return its result."""
        identifier = next(self._identifiers)
        exchange = self._pending[identifier] = _Exchange(host)
        stop = None
        try:
            if not self._write(_protocol.request(identifier, method, members), identifier):
                self._pending.pop(identifier, None)
                self.failure = self.failure or self.process.cause_of_death([])
                raise Undelivered(str(self.failure)) if self.process.started else self.failure
            if cancel:
                stop = partial(_threads.spawn, partial(self._cancel, identifier))
                cancel._listen(stop)
            if expect_asks:
                # The helper wakes while the runner is still checking the code.
                exchange.watched = True
                _threads.spawn(self._help)
            response = self._wait(exchange, may_read=not expect_asks)
        except BaseException:  # KeyboardInterrupt, or a fault in the output callback.
            exchange.host = None
            _threads.spawn(partial(self._cancel, identifier))
            raise
        finally:
            if cancel and stop:
                cancel._forget(stop)
            if exchange.answering:
                for awaited in list(exchange.answering.values()):
                    if awaited:
                        awaited.cancel()
        return _protocol.result_of(response)

    def close(self) -> None:
        """Cancel what is under way, and end the process."""
        if self.process.owner != os.getpid():
            return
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

    def _cancel(self, identifier: int) -> None:
        if identifier in self._pending:
            self._write(_protocol.cancellation(identifier))
            self._help()

    def _wait(self, exchange: _Exchange, may_read: bool) -> Message:
        mailbox = exchange.mailbox
        if may_read and self._turn.acquire(False):
            ask = None
            try:
                while ask is None and mailbox.empty():
                    ask = self._read()
            finally:
                self._turn.release()
                if self._pending:
                    _threads.spawn(partial(self._help, ask))
        while True:
            asks = exchange.asks
            try:
                item = mailbox.get(timeout=_MOMENT_SECONDS if exchange.watched else None)
            except queue.Empty:
                if exchange.asks == asks:
                    exchange.watched = False
                    if not self._turn.locked():
                        _threads.spawn(self._help)
                continue
            if item is None:
                continue
            if isinstance(item, Exception):
                raise copy.copy(item)
            if "method" not in item:
                return item
            if exchange.host and exchange.host.on_output:
                exchange.host.on_output(item["params"]["stream"], item["params"]["text"])

    def _help(self, ask: _Ask | None = None) -> None:
        """Answer `ask`, then read and answer until nothing is due or another thread reads."""
        while True:
            if ask:
                self._answer(*ask)
                ask = None
            if not self._pending or not self._turn.acquire(False):
                return
            try:
                while ask is None and self._pending:
                    ask = self._read()
            finally:
                self._turn.release()

    def _read(self) -> _Ask | None:
        """Deliver one message, or return it if it needs an answer. The turn must be held."""
        try:
            while not self._unread:
                chunk = self.process.replies.read(READ_BYTES)
                if not chunk:
                    self._fail_all()
                    return None
                self._unread.extend(self._lines.feed(chunk))
            message = _protocol.decode(self._unread.popleft())
        except (OSError, ValueError):  # Nothing after a broken message can be trusted.
            self.process.kill()
            self._fail_all()
            return None
        if "method" not in message:
            if exchange := self._pending.pop(message["id"], None):
                exchange.mailbox.put(message)
        elif exchange := self._pending.get(message["params"].get("run")):
            if "id" in message:
                return exchange, message
            if message["method"] == "output":
                exchange.mailbox.put(message)
        return None

    def _fail_all(self) -> None:
        cause = self.process.cause_of_death(list(self._pending))
        self.failure = self.failure or cause
        while self._pending:
            self._pending.popitem()[1].mailbox.put(cause)

    def _answer(self, exchange: _Exchange, ask: Message) -> None:
        host = exchange.host
        if host is None:  # The caller has left, and the run is being cancelled.
            return
        if host.is_async(ask):
            self._answer_on_loop(exchange, host, ask, None)
            return
        exchange.asks += 1
        if self._unread or exchange.answering or len(self._pending) > 1:
            _threads.spawn(self._help)
        elif not exchange.watched:
            exchange.watched = True
            exchange.mailbox.put(None)
        exchange.answering[ask["id"]] = None
        answer = host.answer(ask)
        del exchange.answering[ask["id"]]
        if isinstance(answer, bytes):
            self._write(answer)
        else:
            self._answer_on_loop(exchange, host, ask, answer)

    def _answer_on_loop(
        self, exchange: _Exchange, host: Host, ask: Message, started: Awaitable[Any] | None
    ) -> None:
        import asyncio

        async def respond() -> None:
            self._write(await host.answer_async(ask, started))

        loop = _threads.background_loop()
        awaited = host.context.copy().run(asyncio.run_coroutine_threadsafe, respond(), loop)
        exchange.answering[ask["id"]] = awaited
        awaited.add_done_callback(lambda _: exchange.answering.pop(ask["id"]))
        if ask["params"]["run"] not in self._pending:
            awaited.cancel()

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
