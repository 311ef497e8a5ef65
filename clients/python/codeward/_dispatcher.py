"""The state of one connection: bytes go in, and events and bytes come out.

Nothing here reads, writes, waits or calls the application. The sync and async connections do that.
One thread at a time may call `feed` and `end`; any thread may call the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from . import _protocol
from ._protocol import Message
from ._values import encode

_WITHDRAWN = "the call was withdrawn"


class Exchange:
    """A request of the client that awaits its response."""

    __slots__ = ("id", "asks", "abandoned")

    def __init__(self) -> None:
        self.id = 0
        self.asks: dict[int, Ask] = {}
        """What the runner has asked on its behalf, and has no answer to yet."""
        self.abandoned = False


class Ask:
    """Event: a request of the runner. It gets one answer, once its work has really ended.

    That holds for a withdrawn one too: the runner counts a tool call as in flight until then.
    """

    __slots__ = ("id", "method", "params", "exchange", "withdrawn", "work")

    def __init__(self, message: Message, exchange: Any) -> None:
        self.id: int = message["id"]
        self.method: str = message["method"]
        self.params: Message = message["params"]
        self.exchange = exchange
        self.withdrawn = False
        self.work: Any = None
        """For the connection: what to stop if it is withdrawn."""

    def answer(self, value: object, write: Callable[[Any], str] = encode) -> bytes:
        """The line that answers it. Raises, and stays open, if JSON cannot hold the value."""
        if self.withdrawn:
            return self.fail(_WITHDRAWN)
        line = _protocol.answer(self.id, write(value))
        self.exchange.asks.pop(self.id, None)
        return line

    def fail(self, text: str = _WITHDRAWN) -> bytes:
        """The line that fails it. The code can read `text`; to an approval, this is a no."""
        self.exchange.asks.pop(self.id, None)
        return _protocol.failure(self.id, text)


class Response(NamedTuple):
    """Event: the exchange is over."""

    exchange: Any
    message: Message


class Output(NamedTuple):
    """Event: the code has printed."""

    exchange: Any
    stream: Any
    text: str


class Withdrawn(NamedTuple):
    """Event: nobody needs this answer any more, so stop its work if that is possible."""

    ask: Ask


class Send(NamedTuple):
    """Event: write this line."""

    line: bytes


class Broken(NamedTuple):
    """Event: the runner sent something that is no message. Nothing after it can be trusted."""


Event = Ask | Response | Output | Withdrawn | Send | Broken
_E = TypeVar("_E", bound=Exchange)


class Dispatcher(Generic[_E]):
    """Matches each message of the runner to the exchange that it belongs to."""

    def __init__(self) -> None:
        self.pending: dict[int, _E] = {}
        self._identifiers = itertools.count(1)
        self._lines = _protocol.Lines()
        self._broken = False

    def open(self, exchange: _E, method: str, members: str) -> bytes:
        """Begin an exchange, and return the line of its request."""
        exchange.id = next(self._identifiers)
        line = _protocol.request(exchange.id, method, members)
        self.pending[exchange.id] = exchange
        return line

    def forget(self, exchange: _E) -> None:
        """Drop an exchange whose request could not be written."""
        self.pending.pop(exchange.id, None)

    def cancel(self, exchange: _E) -> list[Event]:
        """Ask the runner to stop. The response still comes, and says so."""
        return [Send(_protocol.cancellation(exchange.id))] if exchange.id in self.pending else []

    def abandon(self, exchange: _E) -> list[Event]:
        """The caller has left: cancel the run, and start nothing more for it."""
        exchange.abandoned = True
        return self.cancel(exchange) + _withdraw_all(exchange)

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that `chunk` completes.

        All of it is read before any event is acted on, so a call that is withdrawn later in the
        same chunk never starts.
        """
        events: list[Event] = []
        if not self._broken:
            try:
                for line in self._lines.feed(chunk):
                    self._receive(_protocol.decode(line), events)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                self._broken = True
                events.append(Broken())
        return events

    def end(self) -> tuple[list[_E], list[Event]]:
        """The runner is gone: the exchanges that it left unanswered, and the work to stop."""
        unanswered = []
        while self.pending:
            unanswered.append(self.pending.popitem()[1])
        return unanswered, [event for each in unanswered for event in _withdraw_all(each)]

    def _receive(self, message: Message, events: list[Event]) -> None:
        if "method" not in message:
            if exchange := self.pending.pop(message["id"], None):
                if exchange.asks:
                    events += _withdraw_all(exchange)
                events.append(Response(exchange, message))
            return
        params = message["params"]
        exchange = self.pending.get(params.get("run"))
        if exchange is None or exchange.abandoned:
            if "id" in message:
                events.append(Send(_protocol.failure(message["id"], _WITHDRAWN)))
        elif "id" in message:
            ask = exchange.asks[message["id"]] = Ask(message, exchange)
            events.append(ask)
        elif message["method"] == "output":
            events.append(Output(exchange, params["stream"], params["text"]))
        elif message["method"] == "withdraw" and (asked := exchange.asks.get(params["id"])):
            events += _withdraw(asked)


def _withdraw(ask: Ask) -> list[Event]:
    # Only once: a second cancellation would interrupt the tool's own cleaning up.
    if ask.withdrawn:
        return []
    ask.withdrawn = True
    return [Withdrawn(ask)]


def _withdraw_all(exchange: Exchange) -> list[Event]:
    return [event for ask in list(exchange.asks.values()) for event in _withdraw(ask)]
