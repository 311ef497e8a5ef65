"""The shop's agent in PydanticAI."""

import asyncio

import shop
from codeward.pydantic_ai import Codeward
from pydantic import TypeAdapter
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.models.function import FunctionModel

SAVED = TypeAdapter(tuple[str, list[str]])


def whoami(ctx: RunContext[shop.User]) -> str:
    """The user's name."""
    return ctx.deps.name


class Shop:
    def __init__(self, is_async, settings, *, tools=(), toolsets=(), capabilities=()):
        self.is_async, self.histories = is_async, {}
        self.adapter = Codeward(**settings)
        plain = [shop.note, shop.invoice, shop.broken, whoami]
        large = FunctionToolset([shop.pay]).approval_required(lambda _, __, a: a["amount"] > 100)
        self.agent = Agent(
            FunctionModel(self.respond),
            deps_type=shop.User,
            output_type=[str, DeferredToolRequests],
            tools=[*plain, Tool(shop.refund, requires_approval=True), *tools],
            toolsets=[large, *toolsets],
            capabilities=[self.adapter, *capabilities],
        )

    def respond(self, messages, info):
        self.shown = {tool.name: tool.description for tool in info.function_tools}
        last, prompt = [
            (index, part.content)
            for index, message in enumerate(messages)
            for part in message.parts
            if part.part_kind == "user-prompt" and isinstance(part.content, str)
        ][-1]
        calls = shop.next_calls(prompt, sum(it.kind == "response" for it in messages[last:]))
        parts = [ToolCallPart("execute_code", arguments, id) for id, arguments in calls]
        return ModelResponse(parts or [TextPart("done")])

    def say(self, user, *turns, **options):
        history = self.histories.get(user.conversation)
        options.update(conversation_id=user.conversation, message_history=history)
        return self.run(user, shop.prompt(*turns), **options)

    def answer(self, user, saved, approved, reason="", **options):
        history, ids = SAVED.validate_json(saved)
        results = DeferredToolResults(approvals=dict.fromkeys(ids, approved or ToolDenied(reason)))
        options.setdefault("deferred_tool_results", results)
        history = ModelMessagesTypeAdapter.validate_json(history)
        return self.run(user, None, message_history=history, **options)

    def run(self, user, prompt, **options):
        if self.is_async:
            result = asyncio.run(self.agent.run(prompt, deps=user, **options))
        else:
            result = self.agent.run_sync(prompt, deps=user, **options)
        self.result, self.histories[user.conversation] = result, result.all_messages()
        parts = [part for message in result.all_messages() for part in message.parts]
        contents = [part.content for part in parts if part.part_kind == "tool-return"]
        items = [it for each in contents for it in (each if isinstance(each, list) else [each])]
        asked = getattr(result.output, "metadata", {})
        return shop.Turn(
            [item for item in items if isinstance(item, str)],
            [item.data for item in items if isinstance(item, BinaryContent)],
            [(it["name"], it["args"]) for each in asked.values() for it in each["questions"]],
            SAVED.dump_json((result.all_messages_json().decode(), list(asked))).decode(),
        )
