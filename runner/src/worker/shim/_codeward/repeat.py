"""Makes chance and clocks come out the same when a paused run's code is run again.

Random bytes follow from a seed. Readings of clocks go to the runner ahead of the next tool call,
and come back with the code. Both are counted by the place in the code that asks, and not at all
while a library is imported, since another worker may have it loaded already.
"""

from __future__ import annotations

import gc
import os
import sys
import time
from itertools import count

from .channel import IDLE, READINGS, Channel
from .hooks import when_imported
from .values import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import FrameType
    from typing import Any

_READINGS_AT_ONE_PLACE, _READINGS_IN_ALL, _READINGS_IN_A_FRAME = 100_000, 250_000, 10_000
# How many turns of a busy event loop are waited for, before it counts as idle.
_TURNS = 1000
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
# How many arguments each takes before the time that it may be given.
_OF_NOW = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
_REAL = {name: getattr(time, f"{name}_ns") for name in _CLOCKS}
_urandom = os.urandom
_imports_under_way = sys.modules["_frozen_importlib"]._module_locks

_record: Record | None = None
# In nanoseconds: the time spent paused, and what keeps a clock in step with its earlier readings.
_paused = 0
_shifts = dict.fromkeys(_CLOCKS, 0)
_originals: list[object] = []


class Record:
    """What one run has read, and is to read again."""

    def __init__(self, channel: Channel, order: dict[str, Any]) -> None:
        self._channel = channel
        self._key = bytes.fromhex(order["repeat"]["seed"])
        self._own_modules = set(order["helpers"])
        self._counts: dict[str, Iterator[int]] = {}
        self._total = self._last_read = 0
        self._idle_since: int | None = None
        self._delayed: list[tuple[int, Callable[[], None]]] = []
        self._earlier: dict[str, list[int]] = {}
        self._unsent: list[tuple[str, int]] = []
        for place, values in order["repeat"]["readings"]:
            self._earlier.setdefault(place, []).extend(values)

    def is_importing(self) -> bool:
        """Whether this thread is running the top level of a library."""
        frame: FrameType | None = sys._getframe() if _imports_under_way else None
        while frame:
            if frame.f_code.co_name == "_find_and_load":
                return frame.f_locals.get("name") not in self._own_modules
            frame = frame.f_back
        return False

    def reading(self, place: str, now: int) -> int:
        number = self._next_at(place)
        if number > _READINGS_AT_ONE_PLACE:
            return now
        self._total += 1
        earlier = self._earlier.get(place, ())
        if number <= len(earlier):
            return earlier[number - 1]
        if self._total <= _READINGS_IN_ALL:
            self._unsent.append((place, now))
        return now

    def random_bytes(self, place: str, size: int) -> bytes:
        from _blake2 import blake2b

        number = self._next_at(place)
        names = (f"{place} {number} {block}".encode() for block in range(-(-size // 64)))
        return b"".join(blake2b(name, key=self._key).digest() for name in names)[:size]

    def send_readings(self) -> None:
        while part := self._unsent[:_READINGS_IN_A_FRAME]:
            del self._unsent[: len(part)]
            by_place: dict[str, list[int]] = {}
            for place, value in part:
                by_place.setdefault(place, []).append(value)
            for readings in by_place.items():
                self._channel.send(READINGS, 0, encode(readings))

    def pace(self, loop: Any, deliver: Callable[[], None]) -> None:
        """Answers that first came apart do so again, though the runner repeats them all at once."""
        is_apart, self._last_read = self._channel.reads != self._last_read, self._channel.reads
        was_apart = self.reading("answer", int(is_apart))
        if not self._delayed and (is_apart or not was_apart):
            return deliver()
        self._delayed.append((was_apart, deliver))
        if len(self._delayed) == 1:
            loop.call_soon(_when_idle, loop, lambda: self._deliver_delayed(loop))

    def report_when_idle(self, loop: Any) -> None:
        """Tells the runner once the code has made every call that it can without an answer."""

        def report() -> None:
            if self._delayed:
                loop.call_later(0.001, _when_idle, loop, report)
                return
            self._idle_since = _REAL["monotonic"]()
            self._channel.ask(IDLE, b"")
            self.go_on()

        if hasattr(loop, "_ready") and loop.is_running():
            loop.call_soon_threadsafe(_when_idle, loop, report)
        else:
            self._idle_since = _REAL["monotonic"]()
            self._channel.send(IDLE, 0, b"")

    def go_on(self) -> None:
        """The runner has answered that report. The wait must not use up the code's time-outs."""
        global _paused
        if self._idle_since is not None:
            _paused += _REAL["monotonic"]() - self._idle_since
        self._idle_since = None

    def _deliver_delayed(self, loop: Any) -> None:
        self._delayed.pop(0)[1]()
        while self._delayed and not self._delayed[0][0]:
            self._delayed.pop(0)[1]()
        if self._delayed:
            loop.call_soon(_when_idle, loop, lambda: self._deliver_delayed(loop))

    def _next_at(self, place: str) -> int:
        """Atomic, so that no two threads get the same random bytes."""
        return next(self._counts.setdefault(place, count(1)))


def begin(channel: Channel, order: dict[str, Any], earlier_modules: set[str]) -> None:
    global _record
    if not _originals:
        _install()
    _record = channel.record = record = Record(channel, order)
    for name in ("random", "numpy.random"):
        # A session's generators go on from where its earlier calls left them.
        if not record.reading(
            name, int(name in sys.modules and name.partition(".")[0] in earlier_modules)
        ):
            when_imported(name, _seed)


def end(channel: Channel) -> None:
    global _record
    _record = channel.record = None


def _when_idle(loop: Any, action: Callable[[], None], turns: int = _TURNS) -> None:
    if turns and getattr(loop, "_ready", None):
        loop.call_soon(_when_idle, loop, action, turns - 1)
    else:
        action()


def _read(clock: str, caller: FrameType) -> int:
    now: int = _REAL[clock]()
    if clock in ("monotonic", "perf_counter"):
        now -= _paused
    module = caller.f_globals.get("__name__")
    # The loop's timers must run on, however quickly the earlier answers come.
    if module == "asyncio.base_events":
        return now
    now += _shifts[clock]
    if _record is None or _record.is_importing():
        return now
    value = _record.reading(f"{clock} {module!s:.200} {caller.f_lineno}", now)
    if clock != "time":
        _shifts[clock] += value - now
    return value


def _random_bytes(size: int, /) -> bytes:
    fresh = _urandom(size)
    if _record is None or _record.is_importing():
        return fresh
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    return _record.random_bytes(f"line {frame and frame.f_lineno}", len(fresh))


def _seed(module: Any) -> None:
    if _record:
        seed = _record.random_bytes(module.__name__, 32)
        module.seed(seed if module.__name__ == "random" else list(seed))


class _StandIn:
    """Takes a built-in function's place. Like one, it is no method when a class holds it."""

    def __init__(self, module: Any, name: str, function: Callable[..., object]) -> None:
        self._original, self._function = getattr(module, name), function
        self.__module__, self.__name__, self.__qualname__ = module.__name__, name, name
        self.__doc__ = self._original.__doc__
        setattr(module, name, self)
        # An earlier call of the session may have imported it by name.
        own = vars(sys.modules["__main__"])
        own.update({key: self for key, value in list(own.items()) if value is self._original})

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self._function(sys._getframe(1), *arguments, **keywords)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> str:
        return self.__name__


def _install() -> None:
    _originals.append(_urandom)
    if hasattr(os, "register_at_fork"):
        # Unconfined code can fork, and its children must not share random bytes.
        os.register_at_fork(after_in_child=lambda: globals().update(_record=None))
    for clock in _CLOCKS:
        _StandIn(time, f"{clock}_ns", lambda caller, clock=clock: _read(clock, caller))
        _StandIn(time, clock, lambda caller, clock=clock: _read(clock, caller) / 1e9)
    localtime = time.localtime
    for name, before in _OF_NOW.items():
        as_time = localtime if name in ("asctime", "strftime") else int
        _StandIn(time, name, _of_now(getattr(time, name), before, as_time))
    _StandIn(os, "urandom", lambda _, size: _random_bytes(size))
    when_imported("random", _adapt_random)
    when_imported("uuid", _adapt_uuid)
    when_imported("datetime", _adapt_datetime)
    when_imported("zipfile", _adapt_zipfile)
    when_imported("asyncio.tasks", lambda tasks: setattr(tasks, "set", _InOrder))


def _of_now(function: Any, before: int, as_time: Callable[[int], object]) -> Callable[..., object]:
    def call(caller: FrameType, *arguments: object) -> object:
        if len(arguments) == before or (as_time is int and arguments == (None,)):
            arguments = (*arguments[:before], as_time(_read("time", caller) // 10**9))
        return function(*arguments)

    return call


def _adapt_random(random: Any) -> None:
    usual = random.Random.seed

    def seed(self: object, a: object = None, version: int = 2) -> None:
        usual(self, _random_bytes(32) if a is None else a, version)

    random._urandom, random.Random.seed = _random_bytes, seed
    random.seed = random._inst.seed


def _adapt_uuid(uuid: Any) -> None:
    """Given both numbers, `uuid1` asks `time`, and not the system's generator."""
    usual = uuid.uuid1

    def uuid1(_: FrameType, node: int | None = None, clock_seq: int | None = None) -> object:
        bits = int.from_bytes(_random_bytes(8), "big")
        # This bit marks a node that is no hardware address.
        node = bits >> 16 | 1 << 40 if node is None else node
        return usual(node, bits & 0x3FFF if clock_seq is None else clock_seq)

    _StandIn(uuid, "uuid1", uuid1)


def _adapt_zipfile(zipfile: Any) -> None:
    """An archive, and so a workbook, holds the time at which each of its files was written."""
    usual = zipfile.ZipInfo.from_file.__func__

    def from_file(*arguments: object, **keywords: object) -> object:
        info = usual(*arguments, **keywords)
        if record := _record:
            info.date_time = tuple(record.reading("zipfile", part) for part in info.date_time)
        return info

    zipfile.ZipInfo.from_file = classmethod(from_file)


class _InOrder(set):  # type: ignore[type-arg]
    """For `asyncio.wait` and `as_completed`, whose sets would follow their items' addresses."""

    def __init__(self, items: Iterable[object] = ()) -> None:
        self._places = {item: place for place, item in enumerate(items)}
        super().__init__(self._places)

    def __iter__(self) -> Iterator[object]:
        return iter(sorted(super().__iter__(), key=self._rank))

    def pop(self) -> object:
        if not self:
            return super().pop()
        self.remove(first := min(super().__iter__(), key=self._rank))
        return first

    def _rank(self, item: Any) -> tuple[int, int, str]:
        name = item.get_name() if hasattr(item, "get_name") else ""  # Tasks are numbered.
        return self._places.get(item, -1), len(name), name


def _adapt_datetime(datetime: Any) -> None:
    """The classes are written in C and read the system's clock. They stay the same classes."""

    def at(cls: Any, zone: object) -> Any:
        seconds, rest = divmod(_read("time", sys._getframe(2)), 10**9)
        return cls.fromtimestamp(seconds, zone).replace(microsecond=rest // 1000)

    def now(cls: Any, tz: object = None) -> Any:
        return at(cls, tz)

    def utcnow(cls: Any) -> Any:
        return at(cls, datetime.timezone.utc).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(_read("time", sys._getframe(1)) / 1e9)

    for cls, method in (
        (datetime.datetime, now),
        (datetime.datetime, utcnow),
        (datetime.date, today),
    ):
        (attributes,) = gc.get_referents(vars(cls))
        # Code that has run may still point at the original, without owning it.
        _originals.append(attributes[method.__name__])
        attributes[method.__name__] = classmethod(method)
    getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()  # type: ignore[misc]
