"""A signal that stops runs."""

import threading
from collections.abc import Callable


class Cancellation:
    """Stops the runs that it is passed to, from any thread. They end with status `cancelled`."""

    def __init__(self) -> None:
        # Re-entrant, so that a signal handler may cancel.
        self._lock = threading.RLock()
        self._cancelled = False
        self._listeners: set[Callable[[], object]] = set()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Stop the runs under way, and any that are given this object later."""
        with self._lock:
            self._cancelled = True
            while self._listeners:
                self._listeners.pop()()

    def _listen(self, listener: Callable[[], object]) -> None:
        with self._lock:
            self._listeners.add(listener)
            if self._cancelled:
                self.cancel()

    def _forget(self, listener: Callable[[], object]) -> None:
        with self._lock:
            self._listeners.discard(listener)
