"""A paused run's questions, in the framework's approval flow.

The framework takes one request for each of the model's calls, so questions are put one at a time.
A request shows the call that the code wants to make, as if the model had made it. Its answer is
turned into a second call of `execute_code`, which resumes the run. That holds for a no as well:
the framework would say that `execute_code` was rejected, and the model would repeat what had run.
"""

from __future__ import annotations

import copy
import uuid
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agent_framework import (
    AgentSession,
    Content,
    FunctionInvocationContext,
    FunctionMiddleware,
    Message,
    MiddlewareTermination,
)

from .._approvals import Answer, Question
from . import _internals

TOOL_NAME = "execute_code"
# A request's id is the call's, this mark, and then with colons between them: a number that is new
# each time, who can approve, the question's id, and the paused run's id.
_MARK = ":codeward:"
_REQUEST = "codeward_request"
_APPROVES = "codeward_approves"


class Resumption(NamedTuple):
    """A person's answer, and the run that waits for it."""

    paused: str
    answers: list[Answer]


class _Asking(FunctionMiddleware):
    """Only a middleware can make a request the result of a call.

    Without one, the framework would also not tell `execute_code` its call's id and approval.
    """

    async def process(
        self, context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        await call_next()
        if request := context.metadata.pop(_REQUEST, None):
            context.result = request
            raise MiddlewareTermination("the code waits for approval")


ASKING = _Asking()


def ask(paused: str, question: Question, code: str, context: FunctionInvocationContext) -> None:
    """End the `execute_code` call that has this context with a request for `question`."""
    call_id = context.metadata["call_id"]
    call = Content.from_function_call(
        call_id,
        question.tool or TOOL_NAME,
        arguments=question.arguments if question.tool else {"code": question.code or code},
        id=context.metadata.get("function_call_occurrence_id", call_id),
    )
    who = "reviewer" if question.needs_reviewer else "caller"
    context.metadata[_REQUEST] = Content.from_function_approval_request(
        f"{call.id}{_MARK}{uuid.uuid4().hex[:12]}:{who}:{question.id}:{paused}",
        call,
        additional_properties={
            "reason": question.reason,
            "code": code,
            "question": question.id,
            "needs_reviewer": question.needs_reviewer,
            **_internals.FOLLOW_UP,
        },
    )


def is_passed_over(messages: list[Message], session: AgentSession) -> bool:
    """Whether a program waits for an answer that these messages do not bring."""
    contents = (each for message in messages for each in message.contents)
    answered = {_internals.request_answered_by(each) for each in contents if _is_answer(each)}
    return any(_MARK in each for each in _internals.open_requests(session).keys() - answered)


def with_answers_redirected(message: Message, session: AgentSession) -> Message:
    """`message`, with each answer to one of these requests made a call that resumes the run."""
    if not any(map(_is_answer, message.contents)):
        return message
    message = copy.copy(message)
    message.contents = [
        _redirected(each, session) if _is_answer(each) else each for each in message.contents
    ]
    return message


def _is_answer(content: Content) -> bool:
    is_response = content.type == "function_approval_response"
    return is_response and _MARK in _internals.request_answered_by(content)


def _redirected(response: Content, session: AgentSession) -> Content:
    request = _internals.request_answered_by(response)
    asked = _internals.open_requests(session).get(request)
    if asked is None or asked.function_call is None or asked.function_call.call_id is None:
        return response  # The framework drops an answer to no open request.
    call = Content.from_function_call(
        asked.function_call.call_id,
        TOOL_NAME,
        arguments={"code": asked.additional_properties["code"]},
        id=asked.function_call.id,
    )
    said = dict(response.additional_properties)
    # It names the request, so that it can approve no other. An answer may come by a second time.
    said.setdefault(_APPROVES, request if response.approved is True else "")
    return _internals.approval_of(call, request, session, said)


def resumption_in(context: FunctionInvocationContext) -> Resumption | None:
    """The answer that this call of `execute_code` brings, if it is not a new program."""
    response = context.metadata.get("approval_response")
    if response is None or not _is_answer(response):
        return None
    request = _internals.request_answered_by(response)
    _, who, question, paused = request.rpartition(_MARK)[2].split(":", 3)
    approved = response.additional_properties.get(_APPROVES) == request
    if approved and who == "reviewer":  # The run goes on if the reviewer has answered.
        return Resumption(paused, [])
    return Resumption(paused, [Answer(question, approved, *who_answered(context))])


def who_answered(context: FunctionInvocationContext) -> tuple[str | None, str | None]:
    """The approver and the reason that the application put on the answer which led to this call."""
    response = context.metadata.get("approval_response")
    said = response.additional_properties if response else {}
    return said.get("approver"), said.get("approver_reason")
