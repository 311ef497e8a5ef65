"""The framework's real agent loop, with a script in place of a model."""

import asyncio
import uuid

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
)
from codeward.agent_framework import CodewardExecuteCodeTool


class Script(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """Calls `execute_code` with each program in turn, and keeps what it was sent.

    The programs of a list are called in one turn.
    """

    def __init__(self, *programs, **settings):
        super().__init__(**settings)
        self.programs = list(programs)
        self.results = []

    def _inner_get_response(self, *, messages, options, stream, **_):
        self.options = options
        sent = [content for message in messages for content in message.contents]
        self.results = [each for each in sent if each.type == "function_result"]
        # What a model's provider insists on: each call has one result, and there is nothing else.
        calls = [each for each in sent if each.type == "function_call"]
        assert sorted(each.call_id for each in calls) == sorted(r.call_id for r in self.results)
        assert {each.name for each in calls} <= {"execute_code"}
        assert {each.type for each in sent} <= {"text", "function_call", "function_result"}
        reply = [Content.from_text("done")]
        if self.programs:
            turn = self.programs.pop(0)
            reply = [
                Content.from_function_call(
                    uuid.uuid4().hex, "execute_code", arguments={"code": code}
                )
                for code in (turn if isinstance(turn, list) else [turn])
            ]

        async def whole():
            return ChatResponse(messages=[Message("assistant", reply)])

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=reply)

        return ResponseStream(updates(), finalizer=ChatResponse.from_updates) if stream else whole()


def agent_with(surface, model, **settings):
    place = "tools" if isinstance(surface, CodewardExecuteCodeTool) else "context_providers"
    return Agent(client=model, **{place: [surface]}, **settings)


async def talk(surface, *programs, approve=None, session=None, middleware=None, **run_options):
    """Runs an agent to its end, answering each approval request with `approve`."""
    model = Script(*programs)
    agent = agent_with(surface, model, middleware=middleware)
    session = session or agent.create_session()

    async def run(message):
        running = agent.run(message, session=session, **run_options)
        return await (running.get_final_response() if run_options.get("stream") else running)

    response = await run("go")
    while requests := response.user_input_requests:
        answers = [each.to_function_approval_response(approve(each)) for each in requests]
        response = await run(Message("user", answers))
    assert response.text == "done"
    return model


def converse(*arguments, **options):
    return asyncio.run(talk(*arguments, **options))


def ok(result):
    return f"status: ok\nresult: {result}"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
