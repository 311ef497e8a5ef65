"""Tool calls as approvers see them, and texts as filters see them."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

MILLION = 1_000_000
MAX_AMOUNT = 9e12


@dataclass(frozen=True)
class Budget:
    """A limit on the sum of amounts within a sliding window. The runner keeps the totals."""

    name: str
    """What is counted, such as the id of a rule."""
    key: str
    """Whose total it is, such as a tenant."""
    limit: float
    window_seconds: int


@dataclass(frozen=True)
class EarlierCall:
    """A call that came before the one being decided, in this run or its session."""

    tool: str
    arguments: dict[str, Any]
    status: str
    """`pending`, `ok`, `error`, `denied`, `not_approved` or `cancelled`."""

    @property
    def was_refused(self) -> bool:
        """Whether the call was kept from its tool. Any other may have had its effect."""
        return self.status in ("denied", "not_approved")


class Call:
    """A tool call that waits for a decision."""

    def __init__(self, host: Any, account: Callable[[str, str, int], Any]) -> None:
        self._host = host
        self._new_account = account
        self.tool: str = host.tool()

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The real arguments. The code chose them, so check their types."""
        return dict(json.loads(self._host.arguments()))

    def count(self, tool: str | None = None) -> int:
        """How many calls of a tool, or of any, were attempted before this one."""
        return int(self._host.count(tool))

    def earlier(self, tool: str | None = None) -> list[EarlierCall]:
        """The earlier calls of a tool, or of all, oldest first."""
        calls = self._host.earlier(tool)
        return [EarlierCall(call.tool, json.loads(call.arguments), call.status) for call in calls]

    def called(self, *, distinct: bool = False) -> list[str]:
        """The tool of each earlier call that was not refused, oldest first."""
        return list(self._host.called(distinct))

    @cached_property
    def origins(self) -> dict[str, list[str]]:
        """For each argument: any of `code`, `input` and `tool:NAME`, or else just `computed`.

        The policy must set `needs_origins`.
        """
        return dict(self._host.origins())

    def spend(self, budget: Budget, amount: object) -> bool:
        """Charges the amount if the budget has room for it, in one step with that check.

        A negative or malformed amount raises `ValueError`, which denies the call.
        """
        total = self._host.spent(self._account(budget)) + _millionths(amount, math.ceil)
        if total > _millionths(budget.limit, math.floor):
            return False
        self.charge(budget, amount)
        return True

    def charge(self, budget: Budget, amount: object) -> None:
        """Charges the amount even past the limit, as for a call that a person is to approve."""
        self._host.charge(self._account(budget), _millionths(amount, math.ceil))

    def _account(self, budget: Budget) -> Any:
        return self._new_account(budget.name, budget.key, budget.window_seconds)


def _millionths(amount: object, settle: Callable[[float], int]) -> int:
    """Exact for up to six decimals, so that 0.1 and 0.2 make 0.3."""
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise ValueError(f"an amount must be a number, not a {type(amount).__name__}")
    if not 0 <= amount <= MAX_AMOUNT:
        raise ValueError(f"an amount must be from 0 to {MAX_AMOUNT:,.0f}")
    nearest = round(amount * MILLION)
    return nearest if nearest / MILLION == amount else settle(amount * MILLION)


class Content:
    """A text on its way to the code, or to the caller."""

    def __init__(self, host: Any) -> None:
        self._host = host
        self.kind: str = host.kind()
        """`answer`, `tool-error`, `stdout`, `stderr`, `result`, `error`, `file-name` or `file`."""
        self.name: str | None = host.name()
        """The tool that answered or failed, or the file's path."""
        self.is_json: bool = host.is_json()
        """Whether the text is JSON, which a replacement must then be too."""

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments of that tool's call; empty if it is not from a tool."""
        return dict(json.loads(self._host.arguments() or "{}"))

    @cached_property
    def text(self) -> str:
        return str(self._host.text())
