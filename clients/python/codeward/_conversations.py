"""A session for each of an agent's conversations, and what the model is told of each run."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from . import _threads
from ._cancellation import Cancellation
from ._client import Answers, ResumeOptions, RunOptions, report_unseen
from ._errors import Busy, CodewardError, InvalidRequest, UnknownSession
from ._fingerprints import SCOPE, fingerprints, only_new
from ._given import KEYS
from ._outcome import File, Outcome
from ._process import log
from ._runner import Runner

_T = TypeVar("_T")
Loop = asyncio.AbstractEventLoop | None
State = MutableMapping[str, Any]
"""Plain JSON that the caller stores, so that a conversation can go on in another process."""

_REMEMBERED = 10_000
# Most conversations never come back, and must leave room in `limits.snapshots` for other uses.
_SAVED = 128
_STORED = ("session", "snapshot", "given", "serial")
# A file that is only named like an image, or is too large, can make a model's provider refuse the
# rest of the conversation.
_IMAGE_STARTS = {
    "image/png": b"\x89PNG\r\n\x1a\n",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
_IMAGE_BYTES = 3_750_000

_STARTED_AFRESH = "The session had ended, so the variables and files of earlier calls are gone."
_NO_ROOM = "No session was free, so this call ran alone, and its variables and files are not kept."
_ANOTHER_WAITS = (
    "Nothing was run, because another call of this turn was waiting for approval. "
    "Make this call again if you still need it."
)
_NOT_RESUMED = (
    "The program had stopped for approval, and could not go on: {}. It was not run again. "
    "It may have called tools already, so check their effects before you repeat any."
)


class Reply(NamedTuple):
    """What became of one call of `execute_code`."""

    text: str
    """For the model."""
    outcome: Outcome | None = None
    """None if no code ran."""

    @property
    def ok(self) -> bool:
        """Whether the code ran, and ended well."""
        return self.outcome is not None and self.outcome.ok

    @property
    def images(self) -> list[File]:
        """The files that a model can be shown."""
        return [
            file
            for file in (self.outcome.files if self.outcome else ())
            if file.data and len(file.data) <= _IMAGE_BYTES
            if file.data.startswith(_IMAGE_STARTS.get(file.media_type, ()))
        ]


@dataclass
class _Conversation:
    session: str | None = None
    snapshot: str | None = None
    """What it held when it gave up its session to another conversation."""
    given: dict[str, str] = field(default_factory=dict)
    """A fingerprint of each thing that the session has been given."""
    serial: int = 0
    """Counts its calls, so that of two processes' states the newer is known."""
    news: str | None = None
    """What the model must be told with its next outcome."""
    paused: str | None = None
    turn: Hashable = None
    """The model's turn in which the paused run began."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Conversations:
    """Keeps a session for each conversation, within the runner's limits. Threads may share it.

    The methods block. With a `loop`, async tools are awaited there.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._known: OrderedDict[str, _Conversation] = OrderedDict()
        """The least recently used comes first."""
        self._lock = threading.Lock()
        self._has_saved = False

    def run(
        self,
        name: str | None,
        turn: Hashable,
        code: str,
        options: RunOptions,
        loop: Loop = None,
        state: State | None = None,
    ) -> Reply:
        """Run `code` in the conversation's session, or without a `name` in a fresh worker.

        Of `files` and `inputs`, a session gets only what is new or changed. Other `mounts` or
        another `profile` start it afresh. A run cancels the one that is paused there, unless both
        are of one `turn` of the model.
        """
        if name is None:
            return _reply(self.runner._run(code, options, None, loop))
        given = fingerprints(options)
        with self._holding(name, state) as held:
            if held.paused and turn is not None and held.turn == turn:
                return Reply(_ANOTHER_WAITS)
            if (held.session or held.snapshot) and held.given.get(SCOPE) != given[SCOPE]:
                self._close(held)
                held.news = _STARTED_AFRESH
            outcome = None
            if held.session:
                try:
                    each_call = only_new(options, given, held.given)
                    outcome = self.runner._run(code, each_call, held.session, loop)
                except UnknownSession:
                    held.session, held.news = None, _STARTED_AFRESH
            if outcome is None:
                if not self._open(held, options, given):
                    return _reply(self.runner._run(code, options, None, loop), _NO_ROOM)
                each_call = only_new(options, given, held.given)
                outcome = self.runner._run(code, each_call, held.session, loop)
            # A run that was refused has not delivered what it brought.
            if outcome.ok or outcome.tool_calls or any(it.tool for it in outcome.pending):
                held.given = held.given | given
            held.turn = turn
            return _noted(held, outcome)

    def resume(
        self,
        name: str | None,
        paused: str,
        answers: Answers,
        options: ResumeOptions,
        loop: Loop = None,
        state: State | None = None,
    ) -> Reply:
        """Go on with a paused run. If it is not waiting for these answers, nothing runs."""
        resume = functools.partial(self.runner._resume, paused, list(answers), options, loop)
        with self._holding(name, state) as held:
            try:
                outcome = self._with_room(resume)
            except CodewardError as error:  # Told only of a failure, a model would run it again.
                log.warning("a paused run could not be resumed: %s", error)
                if held.paused == paused:
                    held.turn = None
                return Reply(_NOT_RESUMED.format(str(error).rstrip(".")))
            return _noted(held, outcome) if held.paused in (None, paused) else _reply(outcome)

    def end(self, name: str) -> None:
        """Close the conversation's session, once its run has ended, and cancel a paused run."""
        with self._holding(name, None) as held:
            self._close(held)

    def close(self) -> None:
        """Delete the sessions that were saved to make room, and end the runner."""
        self._forget_saved(keep=0)
        self.runner.close()

    def _forget_saved(self, keep: int) -> None:
        with self._lock:
            saved = [each for each in self._known.values() if each.snapshot]
        for idle in _unused(saved[: max(len(saved) - keep, 0)]):
            if idle.snapshot:
                self._drop_snapshot(idle)
                idle.news = _STARTED_AFRESH

    def _close(self, held: _Conversation) -> None:
        if held.session:
            report_unseen(self.runner.session(id=held.session).close())
        self._drop_snapshot(held)
        held.session = held.news = held.paused = None

    def _drop_snapshot(self, held: _Conversation) -> None:
        snapshot, held.snapshot = held.snapshot, None
        if snapshot:
            with contextlib.suppress(CodewardError):  # Then it expires.
                self.runner.delete_snapshot(snapshot)

    @contextlib.contextmanager
    def _holding(self, name: str | None, state: State | None) -> Iterator[_Conversation]:
        if name is None:
            yield _Conversation()
            return
        with self._lock:
            held = self._known.setdefault(name, _Conversation())
            self._known.move_to_end(name)
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        with held.lock:
            # A state that was copied to another conversation must not bring the session along.
            if state and state.get("conversation") == name and state["serial"] > held.serial:
                vars(held).update({key: state[key] for key in _STORED}, paused=None)
            try:
                yield held
            finally:
                held.serial += 1
                if state is not None:
                    state.update({key: getattr(held, key) for key in _STORED}, conversation=name)

    def _open(self, held: _Conversation, options: RunOptions, given: dict[str, str]) -> bool:
        while True:
            # A snapshot holds the files and variables as the code left them.
            keys = ("mounts", "profile") if held.snapshot else KEYS
            start: dict[str, Any] = {key: value for key, value in options.items() if key in keys}
            opening = functools.partial(self.runner.session, snapshot=held.snapshot, **start)
            try:
                held.session = self._with_room(opening).id
            except Busy:
                return False
            except (UnknownSession, InvalidRequest):
                if held.snapshot is None:
                    raise
                held.snapshot, held.news = None, _STARTED_AFRESH
            else:
                held.given = held.given if held.snapshot else given
                self._drop_snapshot(held)
                return True

    def _with_room(self, request: Callable[[], _T]) -> _T:
        """Make a request that needs a session, freeing others' until it has one."""
        while True:
            try:
                return request()
            except Busy:
                if not self._make_room():
                    raise

    def _make_room(self) -> bool:
        """Save and close the session that has been idle the longest. A paused one is kept."""
        with self._lock:
            candidates = [each for each in self._known.values() if each.session]
        with contextlib.closing(_unused(candidates)) as unused:
            for idle in unused:
                if idle.session and not idle.paused:
                    self._put_away(idle, idle.session)
                    return True
        return False

    def _put_away(self, idle: _Conversation, identifier: str) -> None:
        self._forget_saved(keep=_SAVED - 1)
        if not self._has_saved:
            self._has_saved = True
            atexit.register(_close_if_alive, weakref.ref(self))
        session = self.runner.session(id=identifier)
        try:
            idle.snapshot = session.save().snapshot
        except CodewardError as error:
            log.info("an idle conversation's session could not be saved: %s", error)
            idle.news = _STARTED_AFRESH
        idle.session = None
        report_unseen(session.close())


def _unused(conversations: list[_Conversation]) -> Generator[_Conversation]:
    """Those that no call is using, each locked until the next is taken."""
    for each in conversations:
        if each.lock.acquire(blocking=False):
            try:
                yield each
            finally:
                each.lock.release()


def _close_if_alive(reference: weakref.ref[Conversations]) -> None:
    if conversations := reference():
        conversations.close()


def _reply(outcome: Outcome, news: str | None = None) -> Reply:
    return Reply(f"{news}\n\n{outcome.text}" if news else outcome.text, outcome)


def _noted(held: _Conversation, outcome: Outcome) -> Reply:
    held.paused = outcome.paused
    if outcome.session_lost:
        held.session = None
    if outcome.paused:  # The model reads only the last outcome.
        return _reply(outcome)
    news, held.news = held.news, None
    return _reply(outcome, news)


async def off_loop(job: Callable[[asyncio.AbstractEventLoop, Cancellation], _T]) -> _T:
    """Run a blocking job, which is given this loop, and a signal for when the task is cancelled.

    The sync runner belongs to no event loop, so one adapter can serve many. The loop's own executor
    is too small to hold the runs that wait.
    """
    loop, cancel = asyncio.get_running_loop(), Cancellation()
    try:
        return await asyncio.wrap_future(_threads.submit(lambda: job(loop, cancel)))
    finally:
        cancel.cancel()
