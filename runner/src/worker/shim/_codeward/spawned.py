"""A worker that is started from nothing, where there is no template to fork."""

from __future__ import annotations

import _socket
import os
import sys

from . import bytecode, interrupt, services, startup
from .channel import DONE, Channel, LastingSocket
from .script import Script
from .values import decode, encode


def _connect() -> _socket.socket:
    if sys.platform == "win32":
        port, token, runner = sys.stdin.readline().split()
        socket = LastingSocket()
        socket.connect(("127.0.0.1", int(port)))
        socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        socket.sendall(token.encode() + socket.share(int(runner)))
    else:
        os.closerange(3, 1024)
        socket = LastingSocket(fileno=os.dup(0))
    with open(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    return socket


def main() -> None:
    channel = Channel(_connect())
    services.use(channel)
    setup = decode(channel.next_run())
    startup.preload(setup["preload"])
    if sys.platform != "win32":
        startup.set_limits(setup["limits"], startup.address_space())
    sys.meta_path.insert(0, services.FontList)
    bytecode.leave_to_runner(services.bytecode)
    interrupt.listen()
    script = Script(channel, setup["payload_limit"], confined=False)
    channel.send(DONE, 0, encode(startup.identity()))
    script.serve()
