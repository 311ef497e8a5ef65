"""Files that the code has left open for writing."""

from __future__ import annotations

import gc
import io
import os
import select
import stat
import sys

_WRITERS = frozenset((io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))

if sys.platform == "linux":
    import fcntl

    # A process's table of descriptors has this size until the code needs a larger one.
    _FIRST_TABLE = 64

    def _poller(descriptors: int) -> select.poll:
        poller = select.poll()
        for descriptor in range(3, descriptors):
            poller.register(descriptor, 0)
        return poller

    _first_table = _poller(_FIRST_TABLE + 1)

    def any_open() -> bool:
        """Asks the kernel, so it sees native libraries' files, and costs the same on any heap."""
        try:
            # Linux ignores a closed descriptor only if it lies beyond the table: see select(2).
            select.select((), (), (_FIRST_TABLE,), 0)
            count, poller = _FIRST_TABLE + 1, _first_table
        except OSError:
            count = os.sysconf("SC_OPEN_MAX")
            poller = _poller(count)
        closed = dict(poller.poll(0))
        return any(
            _is_written(descriptor)
            for descriptor in range(3, count)
            if closed.get(descriptor) != select.POLLNVAL
        )

    def _is_written(descriptor: int) -> bool:
        try:
            mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            return mode != os.O_RDONLY and stat.S_ISREG(os.fstat(descriptor).st_mode)
        except OSError:
            return False  # Another thread has closed it.

else:

    def any_open() -> bool:
        return True


def flush() -> None:
    """Empties Python's buffers. A compressor keeps its own, as flushing would alter its output."""
    if not any_open():
        return
    for file in gc.get_objects():
        if type(file) in _WRITERS:
            try:
                if type(getattr(file, "buffer", file).raw) is io.FileIO:
                    file.flush()
            except Exception:
                pass  # It is closed, or closing it will report the same error.
