"""Run model-written Python in a confined CPython, under policies, with your functions as tools.

>>> import codeward
>>> with codeward.Runner() as runner:
...     runner.run("6 * 7").result
42
"""

from typing import TYPE_CHECKING

from ._approvals import Answer, Approval, ApprovalRequest, Question, Rule
from ._cancellation import Cancellation
from ._errors import (
    Busy,
    CodewardError,
    InvalidRequest,
    NotPaused,
    RunnerDied,
    StartError,
    ToolError,
    Unavailable,
    UnknownSession,
)
from ._given import Given
from ._options import Limits, Mount, Options
from ._outcome import (
    CodeError,
    Description,
    File,
    Finding,
    Outcome,
    Saved,
    ToolCall,
    Verdict,
)
from ._process import find_binary
from ._runner import Runner, Session
from ._tools import Tool, tool

if TYPE_CHECKING:
    from ._async_runner import AsyncRunner, AsyncSession
else:

    def __getattr__(name: str) -> object:
        # Importing asyncio takes longer than starting the runner, so only its users pay for it.
        if name in ("AsyncRunner", "AsyncSession"):
            from . import _async_runner

            return getattr(_async_runner, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Answer",
    "Approval",
    "ApprovalRequest",
    "AsyncRunner",
    "AsyncSession",
    "Busy",
    "Cancellation",
    "CodeError",
    "CodewardError",
    "Description",
    "File",
    "Finding",
    "Given",
    "InvalidRequest",
    "Limits",
    "Mount",
    "NotPaused",
    "Options",
    "Outcome",
    "Question",
    "Rule",
    "Runner",
    "RunnerDied",
    "Saved",
    "Session",
    "StartError",
    "Tool",
    "ToolCall",
    "ToolError",
    "Unavailable",
    "UnknownSession",
    "Verdict",
    "find_binary",
    "tool",
]
