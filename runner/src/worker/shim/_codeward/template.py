"""The process that workers are forked from. It never sees a request."""

from __future__ import annotations

import _socket
import gc
import os
import sys
from _struct import Struct

from . import services, startup, steps
from .channel import Channel
from .script import Script
from .values import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# The orders, and the descriptors that steps expect; `template.rs` and `plan.rs` describe them.
_FORK, _FORK_AND_REHEARSE, _REAP, _STATUS = b"FWRS"
_RULESET, _CHANNEL, _WORKING_FOLDER = 62, 63, 3
_SIGKILL = 9
_INTEGER = Struct("i")

_REHEARSAL = """\
def total(rows):
    return sum(row["n"] * 2 for row in rows if row)
rows = [{"n": n, "text": f"{n:3} {n / 2}"} for n in range(3)]
print(end="")
{"total": total(rows), "rows": sorted([1.5, len(rows)])}"""
_REHEARSAL_RUN = encode([_REHEARSAL, [_REHEARSAL.rfind("\n") + 1, len(_REHEARSAL)], 0, 0, 0, {}])


def main() -> None:
    orders = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, 0)
    orders.send(encode(startup.identity()))
    _start(orders, _receive(orders))
    preloaded = startup.address_space()
    orders.send(b"null")
    plan = _receive(orders)
    if plan["delegate_metadata"]:
        services.delegate_metadata()
    sys.meta_path.insert(0, services.FontList)
    startup.set_limits(plan["limits"], preloaded)
    steps.perform(steps.prepare(plan["template"]))
    steps.install_filters(steps.prepare(plan["template_filters"]))
    for name in ("worker", "worker_filters"):
        plan[name] = steps.prepare(plan[name])
    if atexit := sys.modules.get("atexit"):
        atexit._clear()
    # A collection in a worker then copies none of the template's pages.
    gc.freeze()
    orders.send(b"null")
    _take_orders(orders, plan)


def _receive(orders: _socket.socket) -> Any:
    """One message, which comes in packets and ends with a newline."""
    message = b""
    while not message.endswith(b"\n"):
        message += orders.recv(1 << 16) or os._exit(0)
    return decode(message)


def _start(orders: _socket.socket, start: dict[str, Any]) -> None:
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
    startup.preload(start["preload"])
    if start["common"]:
        # No socket can be opened, and TLS's libraries would slow every fork.
        hidden = start["confined"] and "ssl" not in sys.modules
        if hidden:
            sys.modules["ssl"] = None  # type: ignore[assignment]
        startup.preload(start["common"])
        if hidden:
            del sys.modules["ssl"]


def _take_orders(orders: _socket.socket, plan: dict[str, Any]) -> None:
    alive: set[int] = set()
    statuses: dict[int, int] = {}
    while True:
        order, passed, _, _ = orders.recvmsg(1 << 13, 64)
        if not order:
            for pid in alive:
                _kill_group(pid)
            os._exit(0)
        if order[0] in (_REAP, _STATUS):
            _reap(alive, statuses)
            if order[0] == _STATUS:
                orders.send(encode(statuses.pop(int(order[1:]), -_SIGKILL)))
            continue
        descriptors = [number for (number,) in _INTEGER.iter_unpack(passed[0][2])]
        try:
            if (pid := os.fork()) == 0:
                orders.detach()
                _become_worker(plan, order, descriptors)
            alive.add(pid)
            statuses.pop(pid, None)
        except OSError as error:
            os.write(descriptors[2], f"cannot fork: {error}\n".encode())
        for descriptor in descriptors:
            os.close(descriptor)


def _reap(alive: set[int], statuses: dict[int, int]) -> None:
    while alive and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
        alive.discard(pid)
        _kill_group(pid)
        if code != -_SIGKILL:
            statuses[pid] = code
        if len(statuses) > 1000:
            del statuses[next(iter(statuses))]


def _kill_group(pid: int) -> None:
    """Unconfined code may have started processes of its own."""
    try:
        os.killpg(pid, _SIGKILL)
    except OSError:
        pass


def _become_worker(plan: dict[str, Any], order: bytes, descriptors: list[int]) -> NoReturn:
    try:
        _prepare_worker(plan, order, descriptors).serve()
    except BaseException as error:
        startup.give_up(f"the worker failed: {type(error).__name__}: {error}")
    finally:
        os._exit(70)


def _prepare_worker(plan: dict[str, Any], order: bytes, descriptors: list[int]) -> Script:
    for descriptor, place in zip(descriptors, (_CHANNEL, 1, 2, _RULESET)):  # noqa: B905
        os.dup2(descriptor, place, place < 3)
    home = "/tmp"
    if scratch := os.fsdecode(order[1:]):
        os.chdir(f"{scratch}/work")
        home = f"{scratch}/tmp"
    steps.perform(plan["worker"])
    for name in plan["private_variables"]:
        os.environ[name] = home
    if tempfile := sys.modules.get("tempfile"):
        tempfile.__dict__["tempdir"] = None
    # `random` reseeds itself after a fork.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()

    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, _CHANNEL)
    channel = Channel(socket)
    services.use(channel)
    own = os.getpid()
    handles = [_WORKING_FOLDER, steps.open_own_pidfd()]
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(map(_INTEGER.pack, handles)))
    socket.sendmsg([_INTEGER.pack(own)], [rights])
    for handle in handles:
        os.close(handle)
    steps.install_filters(plan["worker_filters"])
    if order[0] == _FORK_AND_REHEARSE:
        # Copies now the pages that a run would otherwise fault in while its caller waits.
        Script(channel, plan["payload_limit"], plan["confined"]).run(_REHEARSAL_RUN)
    return Script(channel, plan["payload_limit"], plan["confined"])
