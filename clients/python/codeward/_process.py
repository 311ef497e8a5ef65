"""The `codeward serve` child process."""

from __future__ import annotations

import collections
import contextlib
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import weakref
from collections.abc import Iterator
from typing import IO, NamedTuple

from ._errors import CodewardError, RunnerDied, StartError, Undelivered

log = logging.getLogger("codeward")

# Below the size at which malloc maps fresh pages for each read.
READ_BYTES = 1 << 16
# A runner that is ending may have sessions to save.
EXIT_SECONDS = 60
# Far more than compiling policies and starting configured tools take.
START_SECONDS = 300
_LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}


def find_binary() -> str:
    """The `codeward` program: `$CODEWARD_BIN`, the one from this wheel, or one on `PATH`."""
    if named := os.environ.get("CODEWARD_BIN"):
        return named
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folders = [
        os.path.join(site, "bin"),  # pip install --target
        os.path.normpath(os.path.join(site, "..", "..", "..", "bin")),  # a prefix, or --user
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
        *os.get_exec_path(),
    ]
    if found := shutil.which("codeward", path=os.pathsep.join(folders)):
        return found
    raise StartError(
        "the codeward program is not installed: install the wheel, or set CODEWARD_BIN"
    )


class Launch(NamedTuple):
    """How to start the runner, fixed once so that a restart gives the same one."""

    arguments: list[str]
    folder: str
    configuration: bytes = b""


def _own_interpreter() -> str:
    """Empty in a frozen or embedding program, where `sys.executable` is that program."""
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    is_usable = sys.implementation.name == "cpython" and not getattr(sys, "frozen", False)
    return sys.executable if is_python and is_usable else ""


def _spawn(launch: Launch, *arguments: str, keep: tuple[int, ...] = ()) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [*launch.arguments, *arguments],
            cwd=launch.folder,
            # Lines that nobody wants would cost every run a thread's wake-up.
            env={
                "CODEWARD_LOG": "info" if log.isEnabledFor(logging.INFO) else "warn",
                "CODEWARD_PYTHON": _own_interpreter(),
                **os.environ,
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pass_fds=keep,
            # Ctrl-C is for the host, which then cancels the run that it was waiting for.
            start_new_session=True,
        )
    except OSError as error:
        raise StartError(f"cannot start the runner: {error}") from error


def _start(launch: Launch) -> subprocess.Popen[bytes]:
    if not launch.configuration:
        return _spawn(launch)
    if sys.platform == "win32":
        import tempfile

        # There a pipe has no name to pass.
        descriptor, path = tempfile.mkstemp(".toml")
        with open(descriptor, "wb") as file:
            file.write(launch.configuration)
        child = _spawn(launch, "--config", path)
        weakref.finalize(child, os.unlink, path)
        return child
    # Through a pipe, the options are never on disk and never on a command line.
    source, sink = os.pipe()
    with contextlib.suppress(BrokenPipeError), open(sink, "wb") as pipe:
        try:
            child = _spawn(launch, "--config", f"/dev/fd/{source}", keep=(source,))
        finally:
            os.close(source)
        pipe.write(launch.configuration)
    return child


class Process:
    """A running `codeward serve`. Its log goes to the `codeward` logger."""

    def __init__(self, launch: Launch) -> None:
        self._child = _start(launch)
        assert self._child.stdin and self._child.stdout
        self.requests: IO[bytes] = self._child.stdin
        self.replies: IO[bytes] = self._child.stdout
        self.pid = self._child.pid
        self.owner = os.getpid()
        self.started = False
        """Whether it has answered, and so accepted its configuration."""
        self.last_written: tuple[int | None, int] = None, 0
        """The number and size of the last message, if that was a request and was written whole."""
        self._killed_for = ""
        self._program = launch.arguments[0]
        _processes.add(self)
        self._last_words: collections.deque[str] = collections.deque(maxlen=40)
        self._logger = threading.Thread(target=self._relay_log, name="codeward-log", daemon=True)
        self._logger.start()
        if sys.platform == "linux":
            import fcntl

            # A large payload then crosses in one write. Past the user's quota, pipes stay small.
            with contextlib.suppress(OSError):
                for pipe in (self.requests, self.replies):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)

    def _relay_log(self) -> None:
        assert self._child.stderr
        with self._child.stderr as pipe, open(pipe.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                text = line.decode(errors="replace").rstrip()
                if level := re.search(r'"level":"(\w+)"', text):
                    log.log(_LEVELS.get(level[1], logging.DEBUG), "%s", text)
                if not level or level[1] == "ERROR":
                    self._last_words.append(text)

    def wait(self) -> int:
        """Wait for the end, which closing `requests` asks for; kill it if that takes too long."""
        try:
            return self._child.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
            return self._child.wait()

    def kill(self, fault: str = "") -> None:
        """End it now, for the `fault` that errors will name. Its workers end with it."""
        self._killed_for = self._killed_for or fault
        if sys.platform != "win32" and self._child.returncode is None:
            # Behind a wrapper script, the runner would live on and hold the pipes open.
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._child.kill()

    @contextlib.contextmanager
    def killed_after(self, seconds: float, fault: str = "") -> Iterator[None]:
        """Bound a block that waits for the process."""
        timer = threading.Timer(seconds, self.kill, [fault])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Around the first request. If that fails in any way, the process is ended."""
        try:
            with self.killed_after(START_SECONDS, f"did not answer within {START_SECONDS} seconds"):
                yield
        except BaseException as error:
            self.kill()
            if isinstance(error, CodewardError) and not isinstance(error, StartError):
                raise StartError(f"{self._program} does not answer as a runner: {error}") from error
            raise
        self.started = True

    def cause_of_death(self, pending: list[int]) -> Exception:
        """Why its output ended, with these requests unanswered."""
        status = self.wait()
        self._logger.join(1)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        how = self._killed_for or how
        words = "\n".join(self._last_words.copy())
        if not self.started:
            words = re.sub(r"/dev/fd/\d+", "<options>", words)
            is_own_account = words and status > 0 and not self._killed_for
            return StartError(
                words if is_own_account else f"{self._program} {how}\n{words}".rstrip()
            )
        request, size = self.last_written
        unread = pending == [request] and self._unread_bytes() >= size
        return (Undelivered if unread else RunnerDied)(f"the runner {how}\n{words}".rstrip())

    def _unread_bytes(self) -> int:
        if sys.platform != "linux" or self.requests.closed:
            return 0
        import fcntl
        import termios

        return int.from_bytes(fcntl.ioctl(self.requests, termios.FIONREAD, bytes(4)), sys.byteorder)


def _leave_to_parent() -> None:
    """A fork that held a runner's input open would keep it from ending."""
    for process in _processes:
        process.requests.close()


_processes: weakref.WeakSet[Process] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
