"""The process that workers are forked from. It never sees a request."""

from __future__ import annotations

import _socket
import gc
import os
import sys
from _struct import pack

from . import bytecode, interrupt, services, startup, steps
from .channel import Channel, LastingSocket
from .entry import receive
from .script import Script, forget_exit_handlers
from .values import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# The orders, and the descriptors that steps expect; `template.rs` and `steps.rs` describe them.
_FORK, _STATUS = b"FS"
_RULESET, _CHANNEL, _WORKING_FOLDER = 62, 63, 3
_SIGKILL = 9


def main(orders: _socket.socket, start: dict[str, Any]) -> None:
    _import(start)
    preloaded = startup.address_space()
    catch_up = None
    if start["packages"]:
        # They count against the memory limit, as they do when the code imports them.
        packages = sys.modules[f"{__package__}.packages"]
        packages.load(start["packages"], start["fonts"], start["memory_bytes"])
        catch_up = packages.catch_up
    orders.send(b"null")
    plan = receive(orders)
    if plan["delegate_metadata"]:
        services.delegate_metadata()
    if plan["pipes"] and (threadpoolctl := sys.modules.get("threadpoolctl")):
        # It looked for `/proc` when it was preloaded, and the private root has none.
        vars(threadpoolctl)["_HAS_PROCFS"] = False
    sys.meta_path.insert(0, services.FontList)
    steps.set_thread_stack(plan["thread_stack_bytes"])
    startup.set_limits(plan["limits"], preloaded)
    steps.perform(steps.prepare(plan["template"]))
    steps.install_filters(steps.prepare(plan["template_filters"]))
    forget_exit_handlers()
    workers = _Workers(plan, bool(start["common"]), catch_up)
    # A collection in a worker then copies none of the template's pages.
    gc.freeze()
    _pass(orders, b"null", steps.open_own_pidfd())
    _take_orders(orders, workers)


def _pass(socket: _socket.socket, message: bytes, *descriptors: int) -> None:
    """Sends descriptors to the runner, and closes them here."""
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, pack("i" * len(descriptors), *descriptors))
    socket.sendmsg([message], [rights])
    for descriptor in descriptors:
        os.close(descriptor)


def _import(start: dict[str, Any]) -> None:
    if start["common"] and (start["preload"] or start["packages"]):
        startup.preload([f"{__package__}.generators"])
        sys.modules[f"{__package__}.generators"].watch()
    startup.preload(start["preload"])
    if start["common"]:
        # No socket can be opened, and TLS's libraries would slow every fork.
        hidden = start["confined"] and "ssl" not in sys.modules
        if hidden:
            sys.modules["ssl"] = None  # type: ignore[assignment]
        startup.preload([*start["common"], f"{__package__}.warmth"])
        if hidden:
            del sys.modules["ssl"]
    if start["packages"]:
        startup.preload([f"{__package__}.packages"])


def _take_orders(orders: _socket.socket, workers: _Workers) -> None:
    # Unconfined code may start processes of its own, which end with its process group.
    groups: set[int] | None = None if workers.confined else set()
    statuses: dict[int, int] = {}
    while True:
        order, passed, _, _ = orders.recvmsg(4200, 64)
        if not order:
            for pid in groups or ():
                _kill_group(pid)
            os._exit(0)
        if order[0] != _FORK:
            _reap(groups, statuses)
            if order[0] == _STATUS:
                orders.send(encode(statuses.pop(int(order[1:]), -_SIGKILL)))
            continue
        descriptors = memoryview(passed[0][2]).cast("i")
        try:
            pid = os.fork()
        except OSError as error:
            os.write(descriptors[2], f"cannot be forked: {error.strerror}".encode())
            pid = -1
        if pid == 0:
            # Or its finaliser would close the worker's standard input.
            orders.detach()
            workers.become(order[1], order[2], order[3:], descriptors)
        if pid > 0 and groups is not None:
            groups.add(pid)
        if statuses:
            statuses.pop(pid, None)
        for descriptor in descriptors:
            os.close(descriptor)


def _reap(groups: set[int] | None, statuses: dict[int, int]) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if not pid:
            return
        if groups is not None:
            groups.discard(pid)
            _kill_group(pid)
        if status != _SIGKILL:
            statuses[pid] = os.waitstatus_to_exitcode(status)
            if len(statuses) > 1000:
                del statuses[next(iter(statuses))]


def _kill_group(pid: int) -> None:
    try:
        os.killpg(pid, _SIGKILL)
    except OSError:
        pass


class _Workers:
    """All that workers have in common, made once."""

    def __init__(
        self, plan: dict[str, Any], warm: bool, catch_up: Callable[[], None] | None
    ) -> None:
        self._catch_up = catch_up
        self.confined: bool = plan["confined"]
        self._steps = [steps.prepare(listed) for listed in plan["worker"]]
        self._filters = steps.prepare(plan["worker_filters"])
        self._payload_limit: int = plan["payload_limit"]
        self._pipes: list[str] = plan["pipes"]
        self._private_variables: list[list[str]] = plan["private_variables"]
        self._name_temporary_folder("/tmp")
        if tempfile := sys.modules.get("tempfile"):
            tempfile.__dict__["tempdir"] = None
        generators = sys.modules.get(f"{__package__}.generators")
        self._seeders: list[Callable[[], object]] = generators.seeders() if generators else []
        # Each worker puts its own socket under this number.
        os.dup2(0, _CHANNEL)
        self._socket = LastingSocket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, _CHANNEL)
        self._channel = Channel(self._socket)
        services.use(self._channel)
        interrupt.listen()
        self._rehearse: Callable[[int, Channel], None] | None = None
        if warm:
            warmth = sys.modules[f"{__package__}.warmth"]
            warmth.settle(self._channel)
            self._rehearse = warmth.rehearse

    def become(
        self, rehearsal: int, waits: int, scratch: bytes, descriptors: memoryview
    ) -> NoReturn:
        try:
            self._prepare(waits, scratch, descriptors)
            for seed in self._seeders:
                seed()
            if self._rehearse and rehearsal:
                self._rehearse(rehearsal, self._channel)
            pid = os.getpid().to_bytes(4, sys.byteorder)
            pidfd = steps.open_own_pidfd()
            _pass(self._socket, pid, _WORKING_FOLDER, pidfd, *self._write_to_named_pipes())
            if waits:
                self._take_seal()
            steps.install_filters(self._filters)
            bytecode.leave_to_runner(services.bytecode)
            script = Script(self._channel, self._payload_limit, self.confined)
        except BaseException as error:
            startup.give_up(f"failed: {type(error).__name__}: {error}")
        script.serve(self._catch_up)  # Never returns: its SystemExit ends the interpreter.

    def _prepare(self, waits: int, scratch: bytes, descriptors: memoryview) -> None:
        for descriptor, place in zip(descriptors, (_CHANNEL, 1, 2, _RULESET)):  # noqa: B905
            os.dup2(descriptor, place, place < 3)
        if scratch:
            os.chdir(scratch + b"/output")
            self._name_temporary_folder(os.fsdecode(scratch + b"/tmp"))
        steps.perform(self._steps[waits])

    def _name_temporary_folder(self, path: str) -> None:
        for name, added in self._private_variables:
            os.environ[name] = path + added

    def _write_to_named_pipes(self) -> list[int]:
        """Returns their reading ends."""
        ends = [os.open(pipe, os.O_RDONLY | os.O_NONBLOCK) for pipe in self._pipes]
        for place, pipe in enumerate(self._pipes, 1):
            writer = os.open(pipe, os.O_WRONLY)
            os.dup2(writer, place)
            os.close(writer)
        return ends

    def _take_seal(self) -> None:
        """Waits to learn its mounts, and confines itself to them."""
        # A rehearsal, since from the seal on a run is waiting.
        steps.prepare(decode(b'[["", [0, "00"]]]'))
        start, passed, _, _ = self._socket.recvmsg(1 << 13, 64)
        for _, _, descriptor in passed:
            ruleset = int.from_bytes(descriptor, sys.byteorder)
            os.dup2(ruleset, _RULESET)
            os.close(ruleset)
        seal = receive(self._socket, start)
        steps.perform(steps.prepare(seal["steps"]))
        steps.install_filters(steps.prepare(seal["filters"]))
        _pass(self._socket, b".", *steps.open_listeners(steps.prepare(seal["watch"])))
