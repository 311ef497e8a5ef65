"""A codeward policy: code may not sleep for long. Make the rule your own.

Import all that you need at the top: a built policy has no files to import from.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from codeward_sdk import Finding, Program, Rule, Validator

LONG_SLEEP = Rule(
    id="long-sleep",
    summary="Code may not sleep for long",
    # The model reads this, so say what to write instead.
    help="Call `time.sleep` directly, with a small literal number of seconds.",
)


@dataclass
class NoLongSleep(Validator):
    """The fields are read from `settings` in the configuration, or in a case."""

    max_seconds: float = 5

    rules = (LONG_SLEEP,)

    def __post_init__(self) -> None:
        # A ValueError here stops the policy from being loaded.
        if self.max_seconds < 0:
            raise ValueError("`max_seconds` cannot be negative")

    def instructions(self) -> str:
        """Given to the model before it writes any code."""
        return f"Do not sleep for more than {self.max_seconds} seconds."

    def validate(self, program: Program) -> Iterator[Finding]:
        # `uses` finds the function under any alias, and wherever it or its module is passed on.
        for fact in program.uses("time.sleep"):
            seconds = fact.literal(0, "secs") if fact.is_call else None
            # Allow only what is seen to be harmless; deny what cannot be seen.
            if not (isinstance(seconds, int | float) and seconds <= self.max_seconds):
                message = f"this may sleep for more than {self.max_seconds} seconds"
                yield LONG_SLEEP.at(fact.span, message)
