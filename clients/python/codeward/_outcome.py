"""What the runner reports, as typed objects."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._approvals import Question, Rule

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Status = Literal[
    "ok", "error", "denied", "not_approved", "timeout", "limit_exceeded", "cancelled", "paused"
]
_Record = TypeVar("_Record", bound="DataclassInstance")


def record(kind: type[_Record], values: Mapping[str, Any]) -> _Record:
    """Build a dataclass from JSON, passing over keys that a newer runner added."""
    return kind(**{item.name: values[item.name] for item in fields(kind) if item.name in values})


@dataclass(frozen=True)
class CodeError:
    """Why code did not end well."""

    type: str
    message: str
    line: int | None = None
    traceback: str = ""


@dataclass(frozen=True)
class Finding:
    """One objection of one policy. `enforced` is false for a policy in monitor mode."""

    policy: str
    rule: str
    message: str
    help: str
    line: int
    column: int
    enforced: bool

    def __str__(self) -> str:
        advice = f" ({self.help})" if self.help else ""
        return f"line {self.line}: {self.message} [{self.policy}: {self.rule}]{advice}"


@dataclass(frozen=True)
class File:
    """A file that the code made or changed.

    It has `data`, or the path on the `host` where it was saved, or the reason it was `omitted`.
    """

    path: str
    media_type: str
    size: int
    data: bytes | None = field(default=None, repr=False)
    omitted: str | None = None
    host: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """A call that the code made, and how it ended."""

    name: str
    status: Status


def asked(kind: type[_Record], question: Mapping[str, Any]) -> _Record:
    """An `ApprovalRequest` or a `Question`, from JSON."""
    rules = tuple(record(Rule, rule) for rule in question.get("rules", ()))
    return record(kind, {**question, "rules": rules})


@dataclass(frozen=True)
class Saved:
    """A saved session. Pass it, or its `snapshot`, to `Runner.session`."""

    snapshot: str
    left_out: list[str]
    """The variables that could not be kept."""


@dataclass(frozen=True)
class Description:
    """What a model needs to know to call `execute_code`."""

    description: str
    instructions: str
    input_schema: dict[str, Any]
    find_tools: dict[str, Any] | None = None
    """The `description` and `input_schema` of a second tool, if not every stub had room."""


class Verdict:
    """Whether code would be allowed to run: `ok`, `denied`, or `error` if it is sure to fail."""

    # A view of the reply, so that a run pays only for the fields that are read.
    __slots__ = ("_reply",)

    def __init__(self, reply: dict[str, Any]) -> None:
        self._reply = reply

    @property
    def status(self) -> Status:
        """How it ended."""
        status: Status = self._reply["status"]
        return status

    @property
    def ok(self) -> bool:
        """Whether the status is `ok`."""
        return self.status == "ok"

    @property
    def findings(self) -> list[Finding]:
        """What the policies found."""
        return [record(Finding, finding) for finding in self._reply.get("findings", ())]

    @property
    def error(self) -> CodeError | None:
        """The exception, or the runner's reason for ending the run."""
        error = self._reply.get("error")
        return record(CodeError, error) if error else None

    def to_dict(self) -> dict[str, Any]:
        """The reply as the runner sent it, ready for `json.dumps`."""
        return dict(self._reply)

    def __repr__(self) -> str:
        shown = (
            f"{key}={value!r}"
            for key, value in self._reply.items()
            if key not in ("files", "text") and (value or key == "result")
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Outcome(Verdict):
    """Everything that one run did, whatever its status."""

    __slots__ = ()

    @property
    def id(self) -> str | None:
        """The run's id, as in the audit log. None if the runner began no run."""
        return self._reply.get("id") or None

    @property
    def text(self) -> str:
        """All that a model should read of the run, within `limits.text_chars`."""
        return str(self._reply["text"])

    @property
    def result(self) -> Any:
        """The last expression, or else the variable `result`, or else `None`."""
        return self._reply.get("result")

    @property
    def stdout(self) -> str:
        """What was printed."""
        return str(self._reply.get("stdout", ""))

    @property
    def stderr(self) -> str:
        """What was printed to standard error."""
        return str(self._reply.get("stderr", ""))

    @property
    def stdout_truncated(self) -> bool:
        """Whether `stdout` was cut at its limit."""
        return bool(self._reply.get("stdout_truncated"))

    @property
    def stderr_truncated(self) -> bool:
        """Whether `stderr` was cut at its limit."""
        return bool(self._reply.get("stderr_truncated"))

    @property
    def files(self) -> list[File]:
        """New and changed files."""
        return [
            record(
                File, {**file, "data": base64.b64decode(file["data"])} if "data" in file else file
            )
            for file in self._reply.get("files", ())
        ]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every tool call, in the order made."""
        return [
            ToolCall(call["name"], call["status"]) for call in self._reply.get("tool_calls", ())
        ]

    @property
    def session_lost(self) -> bool:
        """Whether this call ended its session, and with it the variables and files."""
        return bool(self._reply.get("session_lost"))

    @property
    def left_out(self) -> list[str]:
        """On the first call after its session was restored, what the session no longer has."""
        return list(self._reply.get("left_out", ()))

    @property
    def paused(self) -> str | None:
        """If the status is `paused`, the id to give `resume`."""
        return self._reply.get("paused")

    @property
    def pending(self) -> list[Question]:
        """The questions that a paused run waits for."""
        return [asked(Question, question) for question in self._reply.get("pending", ())]
