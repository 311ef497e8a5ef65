"""A snapshot's bytes: sections, each after its length. Large ones are not copied on the way."""

from __future__ import annotations

import io
import marshal
import sys

from ..channel import CHUNK, Channel

if sys.platform == "linux":
    import mmap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The most that `frame.rs` takes at once.
CHUNK_BYTES = 1 << 18
_HUGE_BYTES = 4 << 20


class Writer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._small = bytearray()

    def record(self, *fields: Any) -> None:
        """Says what the next sections are."""
        self.section(marshal.dumps(fields))

    def section(self, *parts: Any) -> None:
        self._small += sum(map(len, parts)).to_bytes(8, "little")
        for part in parts:
            if len(self._small) + len(part) > CHUNK_BYTES:
                self.flush()
            if len(part) <= CHUNK_BYTES:
                self._small += part
            else:
                self._send(part)

    def flush(self) -> None:
        small, self._small = self._small, bytearray()
        self._send(small)

    def _send(self, data: Any) -> None:
        view = memoryview(data)
        for at in range(0, len(view), CHUNK_BYTES):
            self._channel.send_large(CHUNK, view[at : at + CHUNK_BYTES])


class Reader:
    """The runner sends all `size` bytes, in no frame, once it is asked to. Until they have been
    read, nothing may ask it for a service, as an import can."""

    def __init__(self, channel: Channel, size: int) -> None:
        self._input = io.BufferedReader(_Raw(channel, size), 1 << 16)
        channel.send(CHUNK, 0, b"")

    def record(self) -> Any:
        """`None` at the end."""
        return marshal.loads(self.section()) if self._input.peek(1) else None

    def section(self) -> bytes:
        return self._input.read(self._length())

    def writable_section(self) -> Any:
        memory = _allocate(self._length())
        self._input.readinto(memory)
        return memory

    def _length(self) -> int:
        return int.from_bytes(self._input.read(8), "little")


class _Raw(io.RawIOBase):
    def __init__(self, channel: Channel, size: int) -> None:
        self._channel = channel
        self._left = size

    def readable(self) -> bool:
        return True

    def readinto(self, memory: Any) -> int:
        room = memoryview(memory)[: self._left]
        count = self._channel.receive_into(room) if room else 0
        self._left -= count
        return count


def _allocate(size: int) -> Any:
    """Asks for huge pages, as numpy does. Faulting in small ones is most of a restore's time."""
    if sys.platform != "linux" or size < _HUGE_BYTES:
        return bytearray(size)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    try:
        memory.madvise(mmap.MADV_HUGEPAGE)
    except (AttributeError, OSError):
        pass  # This Python or this kernel has none.
    return memory
