"""A template's first steps. They come before the rest of the shim is imported, so that the runner
plans meanwhile, and the process that stays outside the namespaces is small."""

from __future__ import annotations

import _socket
import os

from . import startup, steps
from .values import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def enter() -> tuple[_socket.socket, dict[str, Any]]:
    """Returns the socket for the runner's orders, and the first of them."""
    orders = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, 0)
    orders.send(encode(startup.identity()))
    start = receive(orders)
    if start["forget"]:
        del os.environ[start["forget"]]
    steps.perform(steps.prepare(start["first"]))
    refused = steps.attempt(steps.prepare(start["namespaces"]))
    if refused and refused[0] > 0:
        startup.give_up(refused[1])
    orders.send(encode(refused and refused[1]))
    if start["namespaces"] and not refused:
        # The first child is the PID namespace's init: when it dies, so does every worker.
        if init := os.fork():
            os.close(0)
            os.waitpid(init, 0)
            os._exit(0)
        steps.perform(steps.prepare(start["init"]))
    return orders, start


def receive(socket: _socket.socket, message: bytes = b"") -> Any:
    """The rest of one message, which may come in parts and ends with a newline."""
    while not message.endswith(b"\n"):
        message += socket.recv(1 << 16) or os._exit(0)
    return decode(message)
