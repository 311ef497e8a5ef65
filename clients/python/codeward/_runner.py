"""The runner for code that does not use asyncio."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ._client import (
    CANCELLED_BEFORE_RESUMING,
    CANCELLED_BEFORE_START,
    Answers,
    Client,
    ResumeOptions,
    RunOptions,
    ending_of,
    for_resuming,
    naming,
    naming_snapshot,
    opening,
    report_unseen,
)
from ._connection import Connection
from ._errors import (
    CodewardError,
    RunnerDied,
    StartError,
    Undelivered,
    UnknownSession,
    UnknownToolset,
)
from ._given import Given
from ._outcome import Description, Outcome, Saved, Verdict, record
from ._protocol import GREETING
from ._tools import Toolbox, Tools

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from typing_extensions import Self, Unpack


class Runner(Client):
    """Runs code through a `codeward serve` process of its own. Threads may share it.

    The process starts on entry or at first use, and again if it has died.
    """

    _connection: Connection | None = None
    _end_process: Callable[[], object] | None = None

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """The runner's process id, while it has one."""
        connection = self._connection
        return connection.process.pid if connection and not connection.failure else None

    def run(self, code: str, **options: Unpack[RunOptions]) -> Outcome:
        """Run `code` in a fresh worker. A failure or a denial is an outcome, not an exception."""
        return self._run(code, options, None)

    def resume(self, paused: str, answers: Answers, **options: Unpack[ResumeOptions]) -> Outcome:
        """Answer a paused run's questions, and go on with it. Bring its tools again."""
        return self._resume(paused, answers, options)

    def check(
        self,
        code: str,
        *,
        tools: Tools | None = None,
        labels: Mapping[str, str] | None = None,
        **given: Unpack[Given],
    ) -> Verdict:
        """Ask the policies about `code`, without running it."""
        return Verdict(self._request("check", *self._check(code, tools, labels, given)))

    def describe(self, *, tools: Tools | None = None, **given: Unpack[Given]) -> Description:
        """What to tell a model about `execute_code`, these tools and the rules in force."""
        return record(Description, self._request("describe", *self._describe(tools, given)))

    def find_tools(self, query: str, *, tools: Tools | None = None, **given: Unpack[Given]) -> str:
        """The full stubs of the tools that best match a few words, or names."""
        return str((self._request("find_tools", *self._search(query, tools, given)))["text"])

    def session(
        self,
        *,
        id: str | None = None,
        snapshot: Saved | str | None = None,
        **options: Unpack[RunOptions],
    ) -> Session:
        """Open a session, whose calls share variables and files.

        It starts with `snapshot`, `profile`, `files`, `inputs` and `mounts`, unless `id` names one
        that is open already. Other keywords apply to each call.
        """
        members, defaults = opening(id, snapshot, options)
        self._connect()
        opened = self._request("session.open", members)["session"] if id is None else id
        return Session(self, opened, defaults)

    def delete_snapshot(self, snapshot: Saved | str) -> bool:
        """Remove a saved session from the store; false if it was not there."""
        return bool((self._request("snapshot.delete", naming_snapshot(snapshot)))["deleted"])

    def close(self) -> None:
        """Cancel any runs and end the process."""
        with self._starting():
            self._closed = True
        if self._end_process:
            self._end_process()

    def _starting(self) -> threading.Lock:
        # One lock for each process: a fork may copy the parent's while another thread holds it.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _run(
        self,
        code: str,
        options: RunOptions,
        session: str | None,
        loop: AbstractEventLoop | None = None,
    ) -> Outcome:
        members, host = self._execution(code, options, session)
        host.loop = loop
        cancel = options.get("cancel")
        if cancel and cancel.cancelled:
            return Outcome(dict(CANCELLED_BEFORE_START))
        # Only a guess, which chooses the thread that reads first.
        expect_asks = bool(host.toolbox.by_name) and "await" in code
        return Outcome(self._request("execute", members, host.toolbox, host, cancel, expect_asks))

    def _resume(
        self,
        paused: str,
        answers: Answers,
        options: ResumeOptions,
        loop: AbstractEventLoop | None = None,
    ) -> Outcome:
        members, host = self._resumption(paused, answers, options)
        host.loop = loop
        cancel = options.get("cancel")
        if cancel and cancel.cancelled:
            return Outcome(dict(CANCELLED_BEFORE_RESUMING))
        return Outcome(self._request("resume", members, host.toolbox, host, cancel, True))

    def _request(self, method: str, members: str, tools: Toolbox | None = None, *rest: Any) -> Any:
        try:
            return self._deliver(method, members, *rest)
        except UnknownToolset:
            assert tools, "only a request with tools names a toolset"
            return self._deliver(method, members + tools.declarations, *rest)

    def _deliver(self, *request: Any) -> Any:
        try:
            return self._connect().request(*request)
        except Undelivered:
            return self._connect().request(*request)

    def _connect(self) -> Connection:
        connection = self._connection
        if connection and not connection.failure and connection.process.owner == os.getpid():
            return connection
        with self._starting():
            if self._closed:
                raise CodewardError("the runner is closed")
            if self._connection is connection or not self._connection:
                if self._end_process:
                    self._end_process()
                self._connection = None
                fresh = Connection(self._launch)
                self._end_process = weakref.finalize(self, fresh.close)
                try:
                    with fresh.process.starting():
                        fresh.request(*GREETING)
                except BaseException:
                    self._end_process()
                    raise
                self._connection = fresh
            return self._connection


class Session:
    """One worker, kept across calls. Made by `Runner.session`."""

    def __init__(self, runner: Runner, identifier: str, defaults: RunOptions) -> None:
        self.id = identifier
        self._runner = runner
        self._defaults = defaults

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        report_unseen(self.close())

    def run(self, code: str, **options: Unpack[RunOptions]) -> Outcome:
        """Run `code` with the variables and files that earlier calls left."""
        return self._runner._run(code, self._defaults | options, self.id)

    def resume(self, paused: str, answers: Answers, **options: Unpack[ResumeOptions]) -> Outcome:
        """`Runner.resume`, with this session's tools and callbacks."""
        return self._runner._resume(paused, answers, for_resuming(self._defaults, options))

    def save(self) -> Saved:
        """Store the variables and files as they are now. The session goes on."""
        return record(Saved, self._runner._request("session.save", naming(self.id)))

    def close(self) -> Outcome | None:
        """Let the interpreter exit, as after a script, unless the session has ended already.

        Returns an outcome if that printed, failed or changed files.
        """
        # Even after the runner's death, the store may hold the session or its paused run.
        if not self._runner._closed:
            with contextlib.suppress(UnknownSession, RunnerDied, StartError):
                return ending_of(self._runner._request("session.close", naming(self.id)))
        return None
