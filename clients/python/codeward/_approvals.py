"""Questions for a person, and the answers to them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rule:
    """One rule of one policy."""

    policy: str
    rule: str


@dataclass(frozen=True)
class ApprovalRequest:
    """A question for a person: about the whole run, or, if `tool` is set, about one call."""

    reason: str
    code: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    rules: tuple[Rule, ...] = ()
    """The rules that ask; none if only a tool's `requires_approval` does."""

    def __str__(self) -> str:
        return _shown(self)


@dataclass(frozen=True)
class Question:
    """What a paused run waits for. It is about the whole run or, if `tool` is set, one call."""

    id: str
    reason: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    code: str = ""
    """For a question about the whole run, the code that a yes covers."""
    rules: tuple[Rule, ...] = ()
    needs_reviewer: bool = False
    """Whether only a reviewer can approve it. The caller can still refuse it."""

    def __str__(self) -> str:
        return _shown(self)


def _shown(asked: ApprovalRequest | Question) -> str:
    """The question, with control characters escaped so that code cannot hide in a terminal."""
    subject = asked.code if asked.tool is None else f"{asked.tool}({asked.arguments!r})"
    text = f"{subject}\n{asked.reason}".expandtabs()
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True)
class Approval:
    """What an `approve` callback returns to say who decided, and why."""

    approved: bool
    approver: str | None = None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.approved is True


@dataclass(frozen=True)
class Answer:
    """The answer to the `Question` with this `id`."""

    id: str
    approved: bool
    approver: str | None = None
    reason: str | None = None


Decision = bool | Approval | Mapping[str, Any]
Approve = Callable[[ApprovalRequest], Decision | Awaitable[Decision]]


def answer_fields(answer: object) -> dict[str, Any]:
    """An `Answer`, an `Approval` or such a dict, as the runner takes it."""
    given = vars(answer) if isinstance(answer, Answer | Approval) else answer
    if not isinstance(given, Mapping):
        raise TypeError(f"an answer must be an Answer or a dict, not {type(answer).__name__}")
    for key in ("approver", "reason"):
        if not isinstance(given.get(key), str | None):
            raise TypeError(f"an answer's {key} must be a str, not {type(given[key]).__name__}")
    return {key: value for key, value in given.items() if value is not None}


def decision_fields(decision: object) -> dict[str, Any]:
    """What a callback returned, as the runner takes it."""
    is_detailed = isinstance(decision, Answer | Approval | Mapping)
    given = answer_fields(decision) if is_detailed else {"approved": decision}
    said = {key: given[key] for key in ("approver", "reason") if key in given}
    # Only True is a yes: the text "no", as `input` returns it, is truthy.
    return {"approved": given.get("approved") is True, **said}
