"""The shop's agent in the OpenAI Agents SDK."""

import asyncio
import base64
import json

import shop
from agents import Agent, RunContextWrapper, Runner, RunState, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from codeward.openai_agents import Codeward


def whoami(ctx: RunContextWrapper[shop.User]) -> str:
    """The user's name."""
    return ctx.context.name


async def is_large(ctx, arguments, call_id):
    return arguments["amount"] > 100


class Shop:
    def __init__(self, is_async, settings, *, tools=(), **options):
        self.is_async, self.histories = is_async, {}
        tools = [
            *map(function_tool, [shop.note, shop.invoice, shop.broken, whoami]),
            function_tool(shop.refund, needs_approval=True),
            function_tool(shop.pay, needs_approval=is_large),
            *tools,
        ]
        options.setdefault("conversation", lambda ctx: ctx.context.conversation)
        self.adapter = Codeward(tools, **options, **settings)
        model = ScriptedModel([ModelStep.respond(self.respond)] * 200)
        self.agent = Agent("shop", model=model, tools=[self.adapter.tool])

    def respond(self, request):
        self.shown = {tool.name: tool.description for tool in request.tools}
        items = request.input
        last = max(index for index, item in enumerate(items) if item.get("role") == "user")
        taken = sum(item.get("role") == "assistant" for item in items[last:])
        calls = shop.next_calls(items[last]["content"], taken)
        calls = [function_call("execute_code", arguments, call_id=id) for id, arguments in calls]
        return [assistant_message("...", item_id=f"message-{len(items)}"), *calls]

    def say(self, user, *turns):
        said = {"role": "user", "content": shop.prompt(*turns)}
        return self.run(user, [*self.histories.get(user.conversation, ()), said], context=user)

    def answer(self, user, saved, approved, reason=""):
        state = asyncio.run(RunState.from_string(self.agent, saved, context_override=user))
        for question in state.get_interruptions():
            if approved:
                state.approve(question)
            else:
                state.reject(question, rejection_message=reason)
        return self.run(user, state)

    def run(self, user, given, **options):
        if self.is_async:
            result = asyncio.run(Runner.run(self.agent, given, **options))
        else:
            result = Runner.run_sync(self.agent, given, **options)
        self.result = result
        if not result.interruptions:
            self.histories[user.conversation] = result.to_input_list()
        return turn_of(result)


def turn_of(result):
    items = result.to_input_list()
    outputs = [item["output"] for item in items if item.get("type") == "function_call_output"]
    parts = [it for each in outputs for it in ([{"text": each}] if isinstance(each, str) else each)]
    return shop.Turn(
        [part["text"] for part in parts if "text" in part],
        [base64.b64decode(it["image_url"].partition(",")[2]) for it in parts if "image_url" in it],
        [(it.name, json.loads(it.arguments)) for it in result.interruptions],
        result.to_state().to_string(context_serializer=vars) if result.interruptions else "",
    )
