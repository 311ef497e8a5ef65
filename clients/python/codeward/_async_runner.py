"""The runner for code that uses asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any

from ._async_connection import AsyncConnection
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
    from typing_extensions import Self, Unpack


class AsyncRunner(Client):
    """`Runner` for asyncio. Cancelling the task that awaits a run cancels the run.

    The tasks of one event loop may share it.
    """

    _connection: AsyncConnection | None = None
    _end_process: Callable[[], object]
    _greeting: asyncio.Future[None] | None = None

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def pid(self) -> int | None:
        """The runner's process id, while it has one."""
        connection = self._connection
        return connection.process.pid if connection and not connection.failure else None

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Outcome:
        """Run `code` in a fresh worker. A failure or a denial is an outcome, not an exception."""
        return await self._run(code, options, None)

    async def resume(
        self, paused: str, answers: Answers, **options: Unpack[ResumeOptions]
    ) -> Outcome:
        """Answer a paused run's questions, and go on with it. Bring its tools again."""
        members, host = self._resumption(paused, answers, options)
        cancel = options.get("cancel")
        if cancel and cancel.cancelled:
            return Outcome(dict(CANCELLED_BEFORE_RESUMING))
        return Outcome(await self._request("resume", members, host.toolbox, host, cancel))

    async def check(
        self,
        code: str,
        *,
        tools: Tools | None = None,
        labels: Mapping[str, str] | None = None,
        **given: Unpack[Given],
    ) -> Verdict:
        """Ask the policies about `code`, without running it."""
        return Verdict(await self._request("check", *self._check(code, tools, labels, given)))

    async def describe(self, *, tools: Tools | None = None, **given: Unpack[Given]) -> Description:
        """What to tell a model about `execute_code`, these tools and the rules in force."""
        return record(Description, await self._request("describe", *self._describe(tools, given)))

    async def find_tools(
        self, query: str, *, tools: Tools | None = None, **given: Unpack[Given]
    ) -> str:
        """The full stubs of the tools that best match a few words, or names."""
        return str((await self._request("find_tools", *self._search(query, tools, given)))["text"])

    def session(
        self,
        *,
        id: str | None = None,
        snapshot: Saved | str | None = None,
        **options: Unpack[RunOptions],
    ) -> AsyncSession:
        """A session, opened by `async with` or `await`. Keywords are as for `Runner.session`."""
        return AsyncSession(self, id, *opening(id, snapshot, options))

    async def delete_snapshot(self, snapshot: Saved | str) -> bool:
        """Remove a saved session from the store; false if it was not there."""
        return bool((await self._request("snapshot.delete", naming_snapshot(snapshot)))["deleted"])

    async def close(self) -> None:
        """Cancel any runs and end the process."""
        self._closed = True
        connection, self._connection = self._connection, None
        if connection and connection.loop is asyncio.get_running_loop():
            await connection.close()
        if connection:
            self._end_process()

    async def _run(self, code: str, options: RunOptions, session: str | None) -> Outcome:
        members, host = self._execution(code, options, session)
        cancel = options.get("cancel")
        if cancel and cancel.cancelled:
            return Outcome(dict(CANCELLED_BEFORE_START))
        return Outcome(await self._request("execute", members, host.toolbox, host, cancel))

    async def _request(
        self, method: str, members: str, tools: Toolbox | None = None, *rest: Any
    ) -> Any:
        try:
            return await self._deliver(method, members, *rest)
        except UnknownToolset:
            assert tools, "only a request with tools names a toolset"
            return await self._deliver(method, members + tools.declarations, *rest)

    async def _deliver(self, *request: Any) -> Any:
        try:
            return await (await self._connect()).request(*request)
        except Undelivered:
            return await (await self._connect()).request(*request)

    async def _connect(self) -> AsyncConnection:
        if self._closed:
            raise CodewardError("the runner is closed")
        connection = self._connection
        if connection and connection.loop is not asyncio.get_running_loop():
            if not connection.loop.is_closed():
                raise CodewardError("this AsyncRunner is in use by another event loop")
            self._end_process()
            connection = None
        if connection is None or connection.failure:
            if connection:
                self._end_process()
            connection = self._connection = AsyncConnection(self._launch)
            self._end_process = weakref.finalize(self, connection.abandon)
            self._greeting = asyncio.ensure_future(_greet(connection))
        if not connection.process.started and self._greeting:
            # Other tasks may be waiting for the same start.
            await asyncio.shield(self._greeting)
        return connection


async def _greet(connection: AsyncConnection) -> None:
    try:
        with connection.process.starting():
            await connection.request(*GREETING)
    except CodewardError:
        await connection.close()
        raise


class AsyncSession:
    """One worker, kept across calls. Made by `AsyncRunner.session`."""

    def __init__(
        self, runner: AsyncRunner, identifier: str | None, members: str, defaults: RunOptions
    ) -> None:
        self.id = identifier
        self._runner = runner
        self._opening = members
        self._defaults = defaults

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._runner._connect()
        if self.id is None:
            self.id = (await self._runner._request("session.open", self._opening))["session"]
            self._opening = ""
        return self

    async def __aexit__(self, *exception: object) -> None:
        report_unseen(await self.close())

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Outcome:
        """Run `code` with the variables and files that earlier calls left."""
        return await self._runner._run(code, self._defaults | options, self._opened())

    async def resume(
        self, paused: str, answers: Answers, **options: Unpack[ResumeOptions]
    ) -> Outcome:
        """`AsyncRunner.resume`, with this session's tools and callbacks."""
        return await self._runner.resume(paused, answers, **for_resuming(self._defaults, options))

    async def save(self) -> Saved:
        """Store the variables and files as they are now. The session goes on."""
        return record(Saved, await self._runner._request("session.save", naming(self._opened())))

    async def close(self) -> Outcome | None:
        """Let the interpreter exit, as after a script, unless the session has ended already.

        Returns an outcome if that printed, failed or changed files.
        """
        # Even after the runner's death, the store may hold the session or its paused run.
        if self.id is not None and not self._runner._closed:
            with contextlib.suppress(UnknownSession, RunnerDied, StartError):
                return ending_of(await self._runner._request("session.close", naming(self.id)))
        return None

    def _opened(self) -> str:
        if self.id is None:
            raise UnknownSession("the session is not open: use `async with runner.session()`")
        return self.id
