"""The provider asks about single calls through the framework's approval flow, by pausing."""

import asyncio
import contextlib
import json
import subprocess
import sys
from pathlib import Path

import codeward as package
import pytest
from agent_framework import (
    AgentSession,
    Message,
    ToolApprovalMiddleware,
    create_always_approve_tool_response,
    function_middleware,
    tool,
)
from mcp_client import Replica
from mcp_review import Desk, approver, secret
from scripted_agent import Script, agent_with, converse, ok

TWO_REFUNDS = """
print(await look_up())
for order in (1, 2):
    try:
        print(await refund(order=order))
    except Exception as error:
        print(error)
"""


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def tools(ledger):
    def look_up() -> str:
        ledger.append("look_up")
        return "looked up"

    @tool(approval_mode="always_require")
    def refund(order: int) -> str:
        ledger.append(order)
        return f"refunded {order}"

    @tool(approval_mode="always_require")
    def wire() -> None:
        ledger.append("wire")

    return [look_up, refund, wire]


@pytest.fixture
def shop(provider, tools):
    return provider(tools=tools, approval_mode="per_call")


def call_in(request):
    return request.function_call.name, request.function_call.parse_arguments()


class Chat:
    """One conversation, a message at a time."""

    def __init__(self, surface, *programs, **settings):
        self.model = Script(*programs)
        self.agent = agent_with(surface, self.model, **settings)
        self.session = AgentSession()

    def send(self, *contents):
        async def main():
            return await self.agent.run(Message("user", contents), session=self.session)

        return asyncio.run(main()).user_input_requests


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("middleware", [[], [ToolApprovalMiddleware()]], ids=["plain", "harness"])
def test_each_call_is_shown_and_a_no_lets_the_code_go_on(shop, ledger, caplog, stream, middleware):
    asked = []

    def approve(request):
        asked.append((*call_in(request), list(ledger)))
        assert request.additional_properties["code"] == TWO_REFUNDS
        assert "refund" in request.additional_properties["reason"]
        request.additional_properties["approver_reason"] = "it was delivered"
        return len(asked) == 2

    session = AgentSession()
    run = {"approve": approve, "stream": stream, "middleware": middleware, "session": session}
    first, second = converse(shop, TWO_REFUNDS, "order", **run).results
    assert asked == [("refund", {"order": n}, ["look_up"]) for n in (1, 2)]
    assert ledger == ["look_up", 2]
    assert first.result.count("looked up") == first.result.count("refunded 2") == 1
    assert "it was delivered" in first.result and second.result == ok("2")
    later = converse(shop, "order", **run)
    assert later.results[-1].result == ok("2")
    assert "may have called tools" not in later.options["instructions"]
    assert [each.message for each in caplog.records if each.levelname != "INFO"] == []


def test_gathered_calls_are_answered_one_by_one(shop, ledger):
    code = "await asyncio.gather(*(refund(order=n) for n in range(4)), return_exceptions=True)"
    converse(shop, code, approve=lambda request: call_in(request)[1]["order"] % 2 == 1)
    assert sorted(ledger) == [1, 3]


def test_an_answer_that_is_sent_again_approves_nothing_more(shop, ledger):
    chat = Chat(shop, TWO_REFUNDS)
    [first] = chat.send("go")
    [second] = chat.send(first.to_function_approval_response(True))
    assert call_in(second) == ("refund", {"order": 2})
    chat.model._inner_get_response = Script()._inner_get_response
    chat.send(first.to_function_approval_response(True))
    assert ledger == ["look_up", 1]


def test_a_copy_of_the_conversation_cannot_make_the_call_again(shop, ledger):
    chat = Chat(shop, "await refund(order=1)")
    [request] = chat.send("go")
    stored = json.dumps(chat.session.to_dict())
    for _ in range(2):
        chat.session = AgentSession.from_dict(json.loads(stored))
        assert chat.send(request.to_function_approval_response(True)) == []
    assert ledger == [1] and "It was not run again" in chat.model.results[0].result


def test_the_agent_s_own_tool_of_that_name_is_not_called_in_the_code_s_place(shop, tools, ledger):
    chat = Chat(shop, "(await refund(order=1)).upper()", tools=tools)
    [request] = chat.send("go")
    chat.send(request.to_function_approval_response(True))
    assert (ledger, chat.model.results[0].result) == ([1], ok('"REFUNDED 1"'))


def test_always_approving_one_tool_covers_no_other(shop, ledger):
    code = "await refund(order=1)\nawait refund(order=2)\nawait wire()"
    chat = Chat(shop, code, middleware=[ToolApprovalMiddleware()])
    [request] = chat.send("go")
    [request] = chat.send(create_always_approve_tool_response(request))
    assert (ledger, call_in(request)) == ([1, 2], ("wire", {}))


def test_middleware_sees_an_approved_call_once_and_the_final_result(shop):
    seen = []

    @function_middleware
    async def note(context, call_next):
        await call_next()
        seen.append((context.function.name, context.result[0].text))

    converse(shop, "await refund(order=1)", approve=lambda _: True, middleware=[note])
    assert seen == [("refund", "refunded 1"), ("execute_code", ok('"refunded 1"'))]


def test_a_second_program_of_the_turn_does_not_cancel_the_one_that_waits(shop, ledger):
    programs = ["await refund(order=1)", "await refund(order=2)"]
    results = converse(shop, programs, approve=lambda _: True).results
    assert len(ledger) == 1 and ok(f'"refunded {ledger[0]}"') in [each.result for each in results]
    assert sum("Nothing was run" in each.result for each in results) == 1


def test_without_sessions_two_programs_wait_at_once(provider, tools, ledger):
    surface = provider(tools=tools, approval_mode="per_call", sessions=False)
    programs = [f"await refund(order={n})\nawait refund(order={n + 1})" for n in (1, 11)]
    converse(surface, programs, approve=lambda request: call_in(request)[1]["order"] != 11)
    assert sorted(ledger) == [1, 2]


def test_a_question_that_is_passed_over_makes_no_call(shop, ledger):
    chat = Chat(shop, "x = 5\nawait refund(order=1)", "2 + 2")
    assert len(chat.send("go")) == 1
    assert "may have called tools" not in chat.model.options["instructions"]
    assert chat.send("never mind") == []
    assert "may have called tools" in chat.model.options["instructions"]
    assert (ledger, chat.model.results[-1].result) == ([], ok("4"))


@pytest.mark.parametrize("approved", [True, False])
def test_another_approver_s_question_follows_a_yes_to_the_code(provider, approved):
    probe = Path(__file__).parents[2] / "policy/probe-1.0.0.wasm"
    policies = {"custom": {"component": probe, "settings": {"run": "ask"}}}
    chat = Chat(provider(approval_mode="always_require", policies=policies), "1")
    [request] = chat.send("go")
    [request] = chat.send(request.to_function_approval_response(True))
    assert call_in(request) == ("execute_code", {"code": "1"})
    assert request.additional_properties["reason"] == "ask"
    assert chat.send(request.to_function_approval_response(approved)) == []
    assert chat.model.results[0].result.startswith(ok("1") if approved else "status: not_approved")


def test_a_run_that_has_no_session_to_answer_in_is_told_that_nobody_was_asked(shop, ledger):
    model = Script("await refund(order=1)")

    async def main():
        return await agent_with(shop, model).run("go")

    assert asyncio.run(main()).text == "done"
    assert ledger == [] and "no `approve` callback" in model.results[0].result


def test_a_yes_waits_for_the_reviewer_where_one_is_needed(
    provider, tools, ledger, with_store, codeward, tmp_path
):
    chat = Chat(
        provider(tools=tools, approval_mode="per_call", needs_reviewer=True),
        "await refund(order=1)",
    )
    [request] = chat.send("go")
    [request] = chat.send(request.to_function_approval_response(True))
    assert request.additional_properties["needs_reviewer"] and ledger == []
    config = f"[store]\nurl = {json.dumps(with_store['store']['url'])}\n{approver('dana')}"
    with contextlib.closing(
        Replica(codeward, tmp_path, config, {"dana": secret("dana")})
    ) as office:
        assert Desk(office).answer({"id": request.additional_properties["question"]}) < 300
    assert chat.send(request.to_function_approval_response(True)) == []
    assert (ledger, chat.model.results[0].result) == ([1], ok('"refunded 1"'))


def test_a_yes_to_the_code_needs_no_store(provider, tools, ledger, tmp_path):
    (tmp_path / "file").touch()
    surface = provider(tools=tools, store={"url": f"sqlite:{tmp_path}/file/state.db"})
    [result] = converse(surface, "await refund(order=1)", approve=lambda _: True).results
    assert (result.result, ledger) == (ok('"refunded 1"'), [1])


@pytest.mark.parametrize("approved", [True, False])
def test_a_module_that_was_not_shown_is_asked_about(provider, tools, approved):
    asked = []

    def approve(request):
        asked.append(call_in(request)[1]["code"])
        return len(asked) == 1 or approved

    given = {"files": {"helper.py": b"HIDDEN = 7"}}
    surface = provider(tools=tools, for_conversation=lambda _: given)
    [result] = converse(surface, "import helper\nhelper.HIDDEN", approve=approve).results
    assert ["HIDDEN = 7" in each for each in asked] == [False, True]
    assert result.result.startswith(ok("7") if approved else "status: not_approved")


@pytest.mark.parametrize("mode", ["per_call", None])
def test_the_audit_log_names_the_approver(provider, tools, tmp_path, mode):
    def approve(request):
        request.additional_properties.update(approver="ann@example.com", approver_reason="ticket 7")
        return True

    log = tmp_path / "audit.jsonl"
    surface = provider(tools=tools, approval_mode=mode, audit={"path": log})
    converse(surface, "await refund(order=1)", approve=approve)
    assert "ann@example.com" in log.read_text() and "ticket 7" in log.read_text()


ONE_MESSAGE = """
import asyncio, json, sys
from agent_framework import AgentSession, Content, Message, tool
from codeward.agent_framework import CodewardCodeActProvider
from scripted_agent import Script, agent_with

def look_up() -> str:
    calls.append("look_up")
    return "looked up"

@tool(approval_mode="always_require")
def refund(order: int) -> str:
    calls.append(order)
    return f"refunded {order}"

async def main(options, programs, session, request=None, approved=None):
    model, session = Script(*programs), AgentSession.from_dict(session)
    said = Content.from_dict(request).to_function_approval_response(approved) if request else "go"
    async with CodewardCodeActProvider(tools=[look_up, refund], **options) as provider:
        response = await agent_with(provider, model).run(Message("user", [said]), session=session)
    requests = [each.to_dict() for each in response.user_input_requests]
    print(json.dumps([session.to_dict(), requests, calls, [each.result for each in model.results]]))

calls = []
asyncio.run(main(*json.load(sys.stdin)))
"""


def test_each_answer_may_come_to_a_new_process(with_store):
    options = with_store | {"approval_mode": "per_call"}
    folders = [Path(package.__file__).parents[1], Path(__file__).parent]

    def send(*message):
        program = f"import sys\nsys.path[:0] = {list(map(str, folders))}\n{ONE_MESSAGE}"
        given = json.dumps([options, *message], default=str)
        return json.loads(
            subprocess.check_output([sys.executable, "-c", program], input=given, text=True)
        )

    session, [request], calls, _ = send(["x = 21", TWO_REFUNDS + "x"], AgentSession().to_dict())
    assert calls == ["look_up"]
    session, [request], calls, _ = send([], session, request, False)
    assert calls == []
    session, requests, calls, results = send(["x * order"], session, request, True)
    assert (requests, calls, results[2]) == ([], [2], ok("42"))
    assert results[1].count("looked up") == results[1].count("refunded 2") == 1
