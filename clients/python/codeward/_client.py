"""What the sync and async runners share: their options, and how requests are worded."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable, Mapping
from json.encoder import encode_basestring_ascii as quoted
from typing import TYPE_CHECKING, Any, TypedDict, cast

from ._approvals import Answer, Approve, answer_fields
from ._cancellation import Cancellation
from ._errors import InvalidRequest
from ._given import KEYS, Given, member, with_given
from ._host import Host, OnOutput
from ._options import Options, StrPath, launch
from ._outcome import Outcome, Saved
from ._process import log
from ._tools import Toolbox, Tools

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Longer declarations take more time to send and read than a small run does.
_INLINE_CHARACTERS = 4096

CANCELLED_BEFORE_START = {
    "status": "cancelled",
    "text": "The run was cancelled before it started.",
    "stdout": "",
    "stderr": "",
    "stdout_truncated": False,
    "stderr_truncated": False,
    "findings": [],
    "files": [],
    "tool_calls": [],
}
CANCELLED_BEFORE_RESUMING = CANCELLED_BEFORE_START | {
    "text": "The request was cancelled before it was sent, so the run is still paused."
}


class ResumeOptions(TypedDict, total=False):
    """Keyword arguments of a run that do not outlast a pause, and so are those of `resume` too."""

    tools: Tools | None
    """Functions that the code may call, as a list or by name."""
    on_output: OnOutput | None
    """Given the stream's name and the text, as the code prints."""
    traceparent: str | None
    """A W3C Trace Context header, which puts the run in the caller's trace."""
    cancel: Cancellation | None
    """Stops the run from elsewhere."""


class RunOptions(Given, ResumeOptions, total=False):
    """Keyword arguments of a run."""

    approve: Approve | None
    """Asked when approval is needed. Without it, or unless it says yes, the answer is no."""
    pause: bool
    """A question ends the request with status `paused`, in place of a call of `approve`."""
    timeout_seconds: float | None
    """A shorter time limit than the configured one."""
    labels: Mapping[str, str] | None
    """Shown to the policies, and recorded in the audit log."""
    output_folder: StrPath | None
    """Saves new and changed files there, whatever their size, in place of returning their data."""
    end_session: bool
    """In a session: the interpreter exits after this call, and the session closes."""


Answers = Iterable[Answer | Mapping[str, Any]]
_RESUME_OPTIONS = frozenset(ResumeOptions.__annotations__)
_RUN_OPTIONS = frozenset(RunOptions.__annotations__)


class Client:
    """Options, and defaults for every run."""

    def __init__(
        self,
        *,
        tools: Tools | None = None,
        approve: Approve | None = None,
        on_output: OnOutput | None = None,
        include_detailed_errors: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self._launch = launch(options)
        self._toolbox = self._last_toolbox = Toolbox().holding(tools or ())
        self._approve = approve
        self._on_output = on_output
        self._detailed_errors = include_detailed_errors
        self._closed = False
        self._locks: dict[int, threading.Lock] = {}

    def _toolbox_of(self, tools: Tools | None) -> Toolbox:
        if tools is None:
            return self._toolbox
        toolbox = self._last_toolbox = self._last_toolbox.holding(tools)
        return toolbox

    def _hosting(self, options: Mapping[str, Any]) -> tuple[str, Host]:
        """Who answers for a run, and the parameters that tell the runner so."""
        host = Host(
            self._toolbox_of(options.get("tools")),
            options.get("approve", self._approve),
            options.get("on_output", self._on_output),
            self._detailed_errors,
        )
        members = ',"stream":true' if host.on_output else ""
        if (parent := options.get("traceparent")) is not None:
            members += member("traceparent", parent)
        return members, host

    def _resumption(
        self, paused: str, answers: Answers, options: ResumeOptions
    ) -> tuple[str, Host]:
        """The parameters of `resume`, and who answers for the run."""
        _expect(_RESUME_OPTIONS, options, "resume")
        if isinstance(answers, Answer | Mapping):
            raise TypeError("answers must be a list, even of one answer")
        hosting, host = self._hosting(options)
        listed = member("answers", [answer_fields(answer) for answer in answers])
        members = f'"paused":{_text(paused, "paused")}{listed}'
        return members + _declaring(host.toolbox) + hosting, host

    def _execution(self, code: str, options: RunOptions, session: str | None) -> tuple[str, Host]:
        """The parameters of `execute`, and who answers for the run."""
        _expect(_RUN_OPTIONS, options, "run")
        hosting, host = self._hosting(options)
        members = _program(code, host.toolbox, options.get("labels")) + hosting
        if session is not None:
            members += f",{naming(session)}"
        if options.get("pause"):
            members += ',"pause":true'
        if (seconds := options.get("timeout_seconds")) is not None:
            if seconds != seconds:  # It would be sent as null, which means no limit of its own.
                raise InvalidRequest("timeout_seconds cannot be NaN")
            members += member("timeout_seconds", seconds)
        if (folder := options.get("output_folder")) is not None:
            members += member("output_folder", os.path.abspath(folder))
        if options.get("end_session"):
            members += ',"end_session":true'
        return with_given(members, options), host

    def _check(
        self, code: str, tools: Tools | None, labels: Mapping[str, str] | None, given: Given
    ) -> tuple[str, Toolbox]:
        _expect(KEYS, given, "check")
        toolbox = self._toolbox_of(tools)
        return with_given(_program(code, toolbox, labels), given), toolbox

    def _describe(self, tools: Tools | None, given: Given) -> tuple[str, Toolbox]:
        _expect(KEYS, given, "describe")
        toolbox = self._toolbox_of(tools)
        return with_given(_declaring(toolbox).removeprefix(","), given), toolbox

    def _search(self, query: str, tools: Tools | None, given: Given) -> tuple[str, Toolbox]:
        _expect(KEYS, given, "find_tools")
        toolbox = self._toolbox_of(tools)
        return with_given(f'"query":{_text(query, "query")}{_declaring(toolbox)}', given), toolbox


def opening(
    identifier: str | None, snapshot: Saved | str | None, options: RunOptions
) -> tuple[str, RunOptions]:
    """The parameters of `session.open`, and the options that are left for each call."""
    _expect(_RUN_OPTIONS, options, "session")
    defaults = {key: value for key, value in options.items() if key not in KEYS}
    members = with_given("" if snapshot is None else naming_snapshot(snapshot), options)
    if identifier is not None and members:
        raise TypeError("a session that is open already takes no snapshot, and nothing is given")
    return members, cast(RunOptions, defaults)


def for_resuming(defaults: RunOptions, options: ResumeOptions) -> ResumeOptions:
    """`options`, laid over those of a session's defaults that `resume` takes."""
    kept = {key: value for key, value in defaults.items() if key in _RESUME_OPTIONS}
    return cast(ResumeOptions, kept) | options


def _text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"{name} must be a str, not {type(value).__name__}")
    return quoted(value)


def _expect(known: frozenset[str], options: Mapping[str, object], method: str) -> None:
    if not known.issuperset(options):
        unknown = min(options.keys() - known)
        raise TypeError(f"{method}() got an unexpected keyword argument {unknown!r}")


def _declaring(toolbox: Toolbox) -> str:
    """The tools, or for many only a name. A runner that does not know it asks for them."""
    declarations = toolbox.declarations
    return declarations if len(declarations) <= _INLINE_CHARACTERS else _toolset(declarations)


@functools.lru_cache(16)
def _toolset(declarations: str) -> str:
    return f',"toolset":"{os.urandom(16).hex()}"'


def naming(session: str) -> str:
    """The parameter that names a session."""
    return f'"session":{_text(session, "a session id")}'


def naming_snapshot(snapshot: Saved | str) -> str:
    """The parameter that names a saved session."""
    identifier = snapshot.snapshot if isinstance(snapshot, Saved) else snapshot
    return f'"snapshot":{_text(identifier, "snapshot")}'


def ending_of(closed: Mapping[str, Any]) -> Outcome | None:
    """The outcome in the result of `session.close`, if there is one."""
    return Outcome(closed["outcome"]) if "outcome" in closed else None


def report_unseen(ending: Outcome | None) -> None:
    """Log a failed ending that no caller receives, as at the end of a `with` block."""
    if ending and not ending.ok:
        log.warning("a session ended with status %s: %r", ending.status, ending.error)


def _program(code: str, toolbox: Toolbox, labels: Mapping[str, str] | None) -> str:
    members = f'"code":{_text(code, "code")}{_declaring(toolbox)}'
    return members + member("labels", dict(labels)) if labels else members
