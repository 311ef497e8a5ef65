"""What a policy is, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from ._call import Call, Content
from ._program import Program, Span, Tool


@dataclass(frozen=True)
class Finding:
    """An objection, or the reason for a question. A `Rule` makes it."""

    rule: str
    message: str
    help: str
    span: Span | None = None


@dataclass(frozen=True)
class Decision:
    """An approver's answer: `ALLOW`, `Rule.ask` or `Rule.deny`."""

    verdict: Literal["allow", "ask", "deny"]
    finding: Finding | None = None


ALLOW = Decision("allow")


@dataclass(frozen=True)
class Treatment:
    """A filter's answer: `KEEP`, `Rule.replace` or `Rule.refuse`."""

    verdict: Literal["keep", "replace", "refuse"]
    finding: Finding | None = None
    text: str | None = None


KEEP = Treatment("keep")


@dataclass(frozen=True)
class Rule:
    """Something that a policy can object to. `help` tells a model what to write instead."""

    id: str
    summary: str
    help: str

    def at(self, span: Span, message: str) -> Finding:
        """A finding about one place in the code."""
        return Finding(self.id, message, self.help, span)

    def because(self, message: str) -> Finding:
        """A finding about the run or the call as a whole."""
        return Finding(self.id, message, self.help)

    def ask(self, message: str) -> Decision:
        """An approver's question for a person."""
        return Decision("ask", self.because(message))

    def deny(self, message: str) -> Decision:
        """An approver's refusal."""
        return Decision("deny", self.because(message))

    def replace(self, text: str, message: str) -> Treatment:
        """A filter's text in place of the one it saw. The message must not quote what it hides."""
        return Treatment("replace", self.because(message), text)

    def refuse(self, message: str) -> Treatment:
        """A filter's refusal. The message must not quote what it hides."""
        return Treatment("refuse", self.because(message))


class Policy:
    """To refuse settings, raise `ValueError` in `__post_init__`."""

    rules: ClassVar[Sequence[Rule]] = ()
    """Every rule that the policy can report."""

    needs_origins: ClassVar[bool] = False
    """Whether the policy reads `Call.origins`. The runner keeps track of them only if one does."""

    def mentioned_tools(self) -> Iterable[str]:
        """The tools that the settings name. The runner reports a name that matches no tool."""
        return ()

    def instructions(self) -> str:
        """Tells a model the rules in force, so that its first attempt passes."""
        return ""


class Validator(Policy, ABC):
    """Judges code before it runs."""

    @abstractmethod
    def validate(self, program: Program) -> Iterable[Finding]:
        """Any finding denies the run."""


class Approver(Policy):
    """Decides whether a run, and then each tool call, may go ahead."""

    def approve_run(self, program: Program) -> Decision:
        """Decides about the whole run, once the validators have accepted the code."""
        return ALLOW

    def approve_call(self, program: Program, call: Call) -> Decision:
        """Decides about one call of a tool that the policy watches."""
        return ALLOW

    def watches(self, tool: Tool) -> bool:
        """Whether calls of this tool need deciding. Calls of the others cost nothing."""
        return True

    def covers(self, tool: Tool) -> bool:
        """Whether a yes to the question of `approve_run` settles this `requires_approval`."""
        return False


class Filter(Policy, ABC):
    """Sees a tool's answer or error before the code does, and the outcome before the caller."""

    @abstractmethod
    def treat(self, program: Program, content: Content) -> Treatment:
        """Keeps, replaces or refuses one text."""

    def sees_tool(self, program: Program, tool: Tool) -> bool:
        """Whether it sees this tool's answers and errors. Those of the others cost nothing."""
        return True

    def sees_outcome(self, program: Program) -> bool:
        """Whether it sees what goes to the caller."""
        return True
