"""What an agent's run is offered, and its calls of `execute_code`."""

from __future__ import annotations

import asyncio
import inspect
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from agent_framework import (
    AgentSession,
    Content,
    FunctionInvocationContext,
    MiddlewareTermination,
)

from .._approvals import Answer, Approval, ApprovalRequest, Approve, Decision, Question, Rule
from .._cancellation import Cancellation
from .._client import RunOptions
from .._conversations import Conversations, Reply, off_loop
from .._errors import CodewardError
from .._given import Given
from .._outcome import Description
from .._process import log
from . import _questions
from ._calls import CALLER, Caller, Declared

ForConversation = Callable[[AgentSession], Given | Awaitable[Given | None] | None]

# These ask only "may this code run?", which is just what the framework asks. It shows no reason.
_ASKED_BY_THE_FRAMEWORK = frozenset(
    [Rule("approval", "run-needs-approval"), Rule("approval", "tools-need-approval")]
)
_NOBODY_TO_ASK = (
    "Nobody refused this approval: the application has no `approve` callback through which to ask."
)


class Conversation(NamedTuple):
    """What belongs to one `AgentSession`."""

    name: str | None
    """None if each call has a fresh worker."""
    state: dict[str, Any]
    given: Given

    @classmethod
    def of(cls, session: AgentSession, source_id: str) -> Conversation:
        """Its name is in its state, so a new session that reuses an id starts with nothing."""
        state = session.state.setdefault(source_id, {})
        if state.get("name", "").partition(":")[2] != session.session_id:
            state.clear()
            state["name"] = f"{uuid.uuid4().hex}:{session.session_id}"
        return cls(state["name"], state, {})


class Offer(NamedTuple):
    """What was on offer at one moment. Later changes do not reach a run that has started."""

    conversations: Conversations
    tools: list[Declared]
    framework_asks: bool
    """Whether the framework calls `execute` only once a person has approved the code."""
    has_own_approvers: bool
    """Whether the configuration may ask more than the default `approval` policy does."""
    approve: Approve | None

    def describe(self, given: Given) -> Description:
        """What to tell the model."""
        return self.conversations.runner.describe(tools=self.tools, **given)

    def searching(self, given: Given) -> Callable[[str], Awaitable[str]]:
        """The function of the `find_tools` tool."""
        runner, profile = self.conversations.runner, given.get("profile")

        async def find_tools(query: str) -> str:
            return await asyncio.to_thread(
                runner.find_tools, query, tools=self.tools, profile=profile
            )

        return find_tools


class Execution:
    """The calls of `execute_code` in one run of an agent."""

    def __init__(self, offer: Offer, conversation: Conversation, *, may_pause: bool) -> None:
        self._offer = offer
        self._conversation = conversation
        self._may_pause = may_pause
        # A pause ends the agent's run, so the calls that find one here are of the same turn.
        self._turn = object()

    async def execute(self, code: str, ctx: FunctionInvocationContext) -> list[Content]:
        """Run `code`, or resume it if the call brings an answer. Tools run on the agent's loop."""
        caller, notes = Caller(ctx), list[str]()
        earlier = CALLER.set(caller)
        try:
            if resumption := _questions.resumption_in(ctx):
                reply = await self._resume(resumption.paused, resumption.answers)
            else:
                reply = await self._run(code, notes)
            while (outcome := reply.outcome) and outcome.paused:
                if caller.stop:
                    why = "a middleware has ended the agent's run"
                    answers = [Answer(each.id, False, reason=why) for each in outcome.pending]
                elif not resumption and self._was_shown(outcome.pending[0], code):
                    answers = [Answer(outcome.pending[0].id, True, *_questions.who_answered(ctx))]
                else:
                    _questions.ask(outcome.paused, outcome.pending[0], code, ctx)
                    return [Content.from_text(reply.text)]
                reply = await self._resume(outcome.paused, answers)
        except CodewardError as error:
            log.error("execute_code failed: %s", error)  # The framework logs only the class.
            raise
        finally:
            CALLER.reset(earlier)
        contents = _contents(reply, notes)
        if isinstance(caller.stop, MiddlewareTermination):
            ctx.result = contents
        if caller.stop:
            raise caller.stop
        return contents

    async def _run(self, code: str, notes: list[str]) -> Reply:
        offer, context = self._offer, CALLER.get().context
        name, state, given = self._conversation
        must_pause = False

        async def decide(request: ApprovalRequest) -> Decision:
            nonlocal must_pause
            if self._was_shown(request, code):
                return Approval(True, *_questions.who_answered(context))
            if offer.approve:
                answer = await asyncio.to_thread(offer.approve, request)
                return await answer if inspect.isawaitable(answer) else answer
            if self._may_pause and request.tool is None:
                must_pause = True
                return Approval(False, reason="it will be asked again, by a paused run")
            notes[:] = [_NOBODY_TO_ASK]
            log.warning("refused, as there is no `approve` callback to ask: %r", request.reason)
            return False

        def run(pause: bool, loop: asyncio.AbstractEventLoop, cancel: Cancellation) -> Reply:
            options = RunOptions(tools=offer.tools, approve=decide, pause=pause, cancel=cancel)
            options.update(cast(RunOptions, given))
            return offer.conversations.run(name, self._turn, code, options, loop, state)

        # Pausing needs the store, so a run whose only likely question has its yes does without.
        # If it is asked about more, such as a module of its own, none of it has run yet.
        is_answered = offer.framework_asks and not offer.has_own_approvers
        reply = await off_loop(partial(run, self._may_pause and not is_answered))
        return await off_loop(partial(run, True)) if must_pause else reply

    async def _resume(self, paused: str, answers: list[Answer]) -> Reply:
        name, state, _ = self._conversation
        return await off_loop(
            lambda loop, cancel: self._offer.conversations.resume(
                name, paused, answers, {"tools": self._offer.tools, "cancel": cancel}, loop, state
            )
        )

    def _was_shown(self, asked: ApprovalRequest | Question, code: str) -> bool:
        """Whether the person who approved `code` has thereby answered all that is `asked`."""
        return (
            self._offer.framework_asks
            and asked.tool is None
            and not (isinstance(asked, Question) and asked.needs_reviewer)
            and bool(asked.code)
            and _is_within(asked.code, code)
            and bool(asked.rules)
            and _ASKED_BY_THE_FRAMEWORK.issuperset(asked.rules)
        )


def _is_within(asked: str, shown: str) -> bool:
    """Whether each line that is asked about was shown, in order.

    The runner asks about code without its fences and common indent, but with a session's earlier
    code and any modules of the code's own.
    """
    unread = (line.strip() for line in shown.removeprefix("\ufeff").splitlines())
    return all(line.strip() in unread for line in asked.splitlines() if line.strip())


def _contents(reply: Reply, notes: list[str]) -> list[Content]:
    contents = [Content.from_text(text) for text in (reply.text, *notes)]
    if not reply.ok:
        status = reply.outcome.status if reply.outcome else "not_run"
        contents.append(
            Content.from_error(
                message="Execution error", error_code=status, error_details=reply.text
            )
        )
    return contents + [
        Content.from_data(file.data, file.media_type, additional_properties={"path": file.path})
        for file in (reply.outcome.files if reply.outcome else ())
        if file.data is not None
    ]
