"""Frames to and from the runner. Any thread or event loop that waits may read for all of them."""

from __future__ import annotations

import _socket
import _thread
import os
import select
import sys
from struct import Struct
from time import monotonic, sleep

from .interrupt import pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future
    from collections.abc import Callable
    from typing import Any

    Frame = tuple[int, bytes]

# The kinds of frame; `frame.rs` describes them.
RUN, ANSWER, REFUSAL = b"RAN"
CALL, ABANDON, SERVICE, EXITING, DONE, FAILED, EXCEEDED = b"CXSEDFL"
CHUNK, LEFT_OUT = b"BK"
PROBE, IDLE, READINGS = b"PIT"

_HEADER = Struct("<BII")
_CHUNK = 1 << 16
_ALERT_SECONDS = 0.0003


class LastingSocket(_socket.socket):
    """Leaves it to the kernel to close the channel, which tells the runner that all is over."""

    def __del__(self) -> None:
        self.detach()


class Channel:
    def __init__(self, socket: _socket.socket) -> None:
        self._socket = socket
        self._reading = _thread.allocate_lock()
        self._writing = _thread.allocate_lock()
        self._next_id = iter(range(1, 1 << 32)).__next__
        self._runs: list[Frame] = []
        self._waiting: dict[int, list[Frame] | Future[Frame]] = {}
        self._watcher: Callable[[], AbstractEventLoop | None] = lambda: None
        self._has_reader_thread = False
        # Present during a run that may pause.
        self.record: Any = None
        self.reads = 0
        self._poll: Callable[[int], object] | None = None
        if sys.platform == "linux":
            poller = select.poll()
            poller.register(socket, select.POLLIN)
            self._poll = poller.poll

    def send(self, kind: int, number: int, payload: bytes) -> None:
        with self._writing:
            self._socket.sendall(_HEADER.pack(kind, number, len(payload)) + payload)

    def send_large(self, kind: int, payload: memoryview) -> None:
        """As `send`, with no copy."""
        with self._writing:
            self._socket.sendall(_HEADER.pack(kind, 0, len(payload)))
            self._socket.sendall(payload)

    def receive_into(self, memory: memoryview) -> int:
        """For bytes that come in no frame. No code may have run yet, as its threads could read."""
        return self._socket.recv_into(memory) or os._exit(1)

    def next_run(self) -> bytes:
        return self._wait(self._runs)[1]

    def ask(self, kind: int, payload: bytes) -> Frame:
        """Blocks the thread until the runner answers."""
        number = self._next_id()
        box: list[Frame] = []
        self._waiting[number] = box
        self.send(kind, number, payload)
        try:
            self._stay_alert(number)
            return self._wait(box)
        finally:
            if self._waiting.pop(number, None) is not None and kind == CALL:
                self.send(ABANDON, number, b"")

    async def ask_on(self, loop: AbstractEventLoop, kind: int, payload: bytes) -> Frame:
        if self._watcher() is not loop:
            self._watch(loop)
        number = self._next_id()
        future: Future[Frame] = loop.create_future()
        self._waiting[number] = future
        self.send(kind, number, payload)
        try:
            idle: Any = loop
            # A quick answer then costs no turn of the loop, and delays nothing else on it.
            if not getattr(idle, "_ready", True) and not idle._scheduled:
                self._stay_alert(number)
            return await future
        finally:
            if self._waiting.pop(number, None) is not None:
                self.send(ABANDON, number, b"")

    def refuse_waiting(self, payload: bytes) -> None:
        """The runner answers no call of a run that has ended."""
        for number in list(self._waiting):
            self._deliver(number, (REFUSAL, payload))

    def _stay_alert(self, number: int) -> None:
        """Polls briefly, since waking a sleeping core takes longer than most calls."""
        if self._poll is None or not self._reading.acquire(False):
            return
        try:
            until = monotonic() + _ALERT_SECONDS
            while number in self._waiting and monotonic() < until:
                os.sched_yield()
                if self._poll(0):
                    self._read(0)
        finally:
            self._reading.release()

    def _wait(self, box: list[Frame]) -> Frame:
        while not box:
            # The thread that holds the lock may deliver our frame and go on reading.
            if self._reading.acquire(True, 0.002):
                try:
                    if not box:
                        if box is not self._runs:
                            pause(self._socket.recv, 1, _socket.MSG_PEEK)
                        self._read(0)
                finally:
                    self._reading.release()
            else:
                pause(sleep, 0)
        return box.pop(0)

    def _watch(self, loop: AbstractEventLoop) -> None:
        self._watcher = sys.modules["weakref"].ref(loop)
        try:
            loop.add_reader(self._socket.fileno(), self._read_if_ready)
        except NotImplementedError:
            # Windows' default loop cannot watch a socket that it does not own.
            if not self._has_reader_thread:
                self._has_reader_thread = True
                _thread.start_new_thread(self._wait, ([],))

    def _read_if_ready(self) -> None:
        if self._reading.acquire(False):
            try:
                self._read(getattr(_socket, "MSG_DONTWAIT", 0))
            except BlockingIOError:
                pass
            finally:
                self._reading.release()

    def _read(self, flags: int) -> None:
        """Delivers whole frames: once a frame has begun, the rest is on its way."""
        data = self._socket.recv(_CHUNK, flags) or self._exactly(1)
        at = 0
        self.reads += 1
        while at < len(data):
            if len(data) - at < _HEADER.size:
                data, at = data[at:] + self._exactly(at + _HEADER.size - len(data)), 0
            kind, number, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            payload = data[at - size : at]
            if len(payload) < size:
                payload += self._exactly(size - len(payload))
            if kind == RUN:
                self._runs.append((kind, payload))
            elif kind != PROBE:
                self._deliver(number, (kind, payload))
            elif self.record:
                self.record.report_when_idle(self._watcher())
            else:
                self.send(IDLE, 0, b"")

    def _exactly(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(self._socket.recv(size, _socket.MSG_WAITALL))
            if not parts[-1]:
                os._exit(1)
            size -= len(parts[-1])
        return b"".join(parts)

    def _deliver(self, number: int, frame: Frame) -> None:
        waiter = self._waiting.pop(number, None)
        if isinstance(waiter, list):
            waiter.append(frame)
        elif waiter is not None:
            loop = waiter.get_loop()
            if loop is not running_loop():
                if not loop.is_closed():
                    loop.call_soon_threadsafe(_resolve, waiter, frame)
            elif self.record:
                self.record.pace(loop, lambda: _resolve(waiter, frame))
            else:
                _resolve(waiter, frame)
        elif self.record and not number:
            self.record.go_on()


def _resolve(future: Future[Frame], frame: Frame) -> None:
    if not future.done():
        future.set_result(frame)


def running_loop() -> AbstractEventLoop | None:
    try:
        asyncio = sys.modules.get("asyncio")
        return asyncio.get_running_loop() if asyncio else None
    except (RuntimeError, AttributeError):  # There is none, or a thread is still importing asyncio.
        return None
