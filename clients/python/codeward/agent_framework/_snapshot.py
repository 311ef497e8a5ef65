"""One call of `execute_code`: running it, its approvals, and what the model gets back."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import NamedTuple

from agent_framework import Content, FunctionInvocationContext, FunctionTool

from .. import _threads
from .._approvals import ApprovalRequest, Approve, Rule
from .._cancellation import Cancellation
from .._client import RunOptions
from .._outcome import Description, Outcome
from .._process import log
from .._runner import Runner
from ._calls import declare

# These ask only "may this code run?", which is just what the framework asks. It shows no reason.
_ASKED_BY_THE_FRAMEWORK = frozenset(
    [Rule("approval", "run-needs-approval"), Rule("approval", "tools-need-approval")]
)
_NOBODY_TO_ASK = (
    "Nobody refused this approval: the application has no `approve` callback through which to ask."
)


class Snapshot(NamedTuple):
    """What was on offer at one moment. Later changes do not reach a run that has started."""

    runner: Runner
    tools: list[FunctionTool]
    framework_asks: bool
    """Whether the framework calls `execute` only once a person has approved the code."""
    approve: Approve | None

    def describe(self) -> Description:
        """What to tell the model."""
        return self.runner.describe(tools=[declare(each) for each in self.tools])

    async def find_tools(self, query: str) -> str:
        """The stubs of the tools that match best."""
        tools = [declare(each) for each in self.tools]
        return await asyncio.to_thread(self.runner.find_tools, query, tools=tools)

    async def execute(self, code: str, ctx: FunctionInvocationContext) -> list[Content]:
        """Run `code`, with its tools on the agent's event loop."""
        unasked = False

        async def decide(request: ApprovalRequest) -> bool:
            nonlocal unasked
            if self._was_shown(request, code):
                return True
            if self.approve is None:
                unasked = True
                log.warning("refused, as there is no `approve` callback to ask: %r", request.reason)
                return False
            answer = await asyncio.to_thread(self.approve, request)
            return (await answer if inspect.isawaitable(answer) else answer) is True

        cancel = Cancellation()
        tools = [declare(each, ctx) for each in self.tools]
        options = RunOptions(tools=tools, approve=decide, cancel=cancel)
        # The sync runner belongs to no event loop, so one provider can serve many. The loop's own
        # executor is too small to hold the runs that wait.
        run = partial(self.runner._run, code, options, None, asyncio.get_running_loop())
        try:
            outcome = await asyncio.wrap_future(_threads.submit(run))
        finally:
            cancel.cancel()
        return _contents(outcome, [_NOBODY_TO_ASK] if unasked else [])

    def _was_shown(self, request: ApprovalRequest, code: str) -> bool:
        """Whether the person who approved `code` has thereby answered all of `request`."""
        return (
            self.framework_asks
            and request.tool is None
            and request.code == code
            and bool(request.rules)
            and _ASKED_BY_THE_FRAMEWORK.issuperset(request.rules)
        )


def _contents(outcome: Outcome, notes: list[str]) -> list[Content]:
    contents = [Content.from_text(text) for text in (outcome.text, *notes)]
    if not outcome.ok:
        contents.append(
            Content.from_error(
                message="Execution error", error_code=outcome.status, error_details=outcome.text
            )
        )
    return contents + [
        Content.from_data(file.data, file.media_type, additional_properties={"path": file.path})
        for file in outcome.files
        if file.data is not None
    ]
