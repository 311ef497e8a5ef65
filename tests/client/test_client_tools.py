"""Tools and approvals."""

import asyncio
import contextvars
import dataclasses
import datetime
import functools
import json
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from codeward import ApprovalRequest, InvalidRequest, Rule, Tool, ToolCall, ToolError, tool

CATCH = "try:\n    result = await {}\nexcept Exception as error:\n    result = f'caught {{error}}'"


def echo(value):
    return value


async def async_echo(value):
    await asyncio.sleep(0)
    return value


def any_value(chance, depth=0):
    kind = chance.randrange(7 if depth < 3 else 5)
    if kind == 5:
        return [any_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    if kind == 6:
        return {key: any_value(chance, depth + 1) for key in chance.sample('zyxé\n"', 3)}
    return [
        chance.choice([None, True, False, 2.0, -0.0, 5e-324, 1e308]),
        chance.getrandbits(200) - 2**199,
        chance.uniform(-1, 1) * 10 ** chance.randrange(-30, 30),
        "".join(chance.choices('a\\"\n\r\0\u2028😀', k=5)),
        chance.randrange(10),
    ][kind]


@pytest.mark.parametrize("function", [echo, async_echo])
def test_values_cross_exactly(runner, function):
    chance = random.Random(2)
    values = [any_value(chance) for _ in range(300)]
    code = f"[await echo(value=value) for value in {values!r}]"
    assert repr(runner.run(code, tools={"echo": function}).result) == repr(values)


def test_integers_cross_exactly_up_to_4300_digits(runner):
    outcome = runner.run("await echo(value={'n': [-(10**4299), 2.0]})", tools=[echo])
    assert outcome.result == {"n": [-(10**4299), 2.0]}


def test_a_longer_integer_in_a_result_is_text(runner):
    outcome = runner.run("[10**4300]")
    assert json.loads(json.dumps(outcome.to_dict()))["result"] == ["1" + "0" * 4300]


def test_a_schema_still_judges_an_integer_too_large_for_a_float(runner):
    def pair(n: int, text: str = ""):
        return [n, text]

    bounded = Tool(pair, name="bounded", input_schema={"properties": {"n": {"maximum": 1e300}}})
    code = "[await pair(n=10**400, text='\\\"' + '9' * 400), await bounded(n=-(10**400))]"
    assert runner.run(code, tools=[pair, bounded]).result == [
        [10**400, '"' + "9" * 400],
        [-(10**400), ""],
    ]
    assert "maximum" in runner.run(CATCH.format("bounded(n=10**400)"), tools=[bounded]).result


def test_annotations_decide_what_a_tool_accepts_and_receives(runner):
    @dataclasses.dataclass
    class Stay:
        start: datetime.date
        nights: int = 1

    def extend(stay: Stay, /, by: int = 2) -> dict:
        return {"weekday": stay.start.weekday(), "stay": Stay(None, stay.nights + by)}

    outcome = runner.run("await extend(stay={'start': '2027-01-02'})", tools=[extend])
    assert outcome.result == {"weekday": 5, "stay": {"start": None, "nights": 3}}
    refused = runner.run(
        CATCH.format("extend(stay={'start': '2027-01-02'}, by='x')"), tools=[extend]
    )
    assert refused.result.startswith("caught") and "integer" in refused.result


def test_describe_shows_signatures_and_docstrings(runner):
    def area(width: float, height: float = 1.0) -> float:
        """Multiply the sides."""

    described = runner.describe(tools=[area])
    text = described.description + described.instructions
    assert "width: float" in text and "Multiply the sides." in text
    assert described.input_schema["required"] == ["code"]


def test_code_cannot_override_what_a_partial_fixed(runner):
    def lookup(tenant, **filters):
        return tenant

    tools = [functools.partial(lookup, tenant="secret-tenant")]
    assert runner.run("await lookup(a=1)", tools=tools).result == "secret-tenant"
    assert runner.run(CATCH.format("lookup(tenant='b')"), tools=tools).result.startswith("caught")
    assert "secret-tenant" not in repr(runner.describe(tools=tools))


def test_any_name_is_reachable_and_collisions_are_refused(runner):
    code = "await call_tool('get-item', value=3)"
    assert runner.run(code, tools={"get-item": echo}).result == 3
    with pytest.raises(InvalidRequest, match="'echo'"):
        runner.run("1", tools=[echo, Tool(async_echo, name="echo")])
    assert (
        runner.run("await call_tool('call_tool', value=4)", tools={"call_tool": echo}).result == 4
    )


def raises(error):
    raise error


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("misbehave", "said"),
    [
        (lambda: raises(KeyError("gone")), "KeyError"),
        (lambda: raises(ToolError("try another")), "try another"),
        (lambda: raises(ToolError("bad \udcff name")), "bad \\udcff name"),
        (lambda: raises(asyncio.CancelledError()), "CancelledError"),
        (lambda: sys.exit(3), "SystemExit"),
        (lambda: {(1, 2): 3}, "not JSON: it holds a key"),
        (lambda: [10**4300], "more than 4300 digits"),
        (lambda: 1 << 30_000_000, "more than 4300 digits"),
        (lambda: {"deep": [1j]}, "type complex"),
        (lambda: b"bytes", "does not say `bytes`"),
        (cycle, "not JSON: it holds itself"),
        (lambda: "x" * 11_000_000, "bytes"),
        (lambda: "x" * 150_000_000, "bytes"),
    ],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_bad_tool_is_a_catchable_error(runner, misbehave, said, is_async):
    async def misbehave_async():
        return misbehave()

    tools = {"bad": misbehave_async if is_async else misbehave}
    outcome = runner.run(CATCH.format("bad()"), tools=tools)
    assert outcome.ok and outcome.result.startswith("caught") and said in outcome.result
    assert outcome.tool_calls == [ToolCall("bad", "error")]


def test_a_function_that_returns_a_coroutine_is_awaited(runner):
    assert runner.run("await f()", tools={"f": lambda: async_echo(5)}).result == 5


def test_gathered_sync_tools_run_at_the_same_time(runner):
    everyone = threading.Barrier(20, timeout=20)
    code = "sorted(await asyncio.gather(*(meet() for _ in range(20))))"
    assert runner.run(code, tools={"meet": lambda: everyone.wait()}).result == list(range(20))


def test_a_later_call_overtakes_a_sync_tool_that_is_still_busy(runner):
    event = threading.Event()
    tools = {"wait": lambda: event.wait(20), "wake": event.set, "echo": echo}
    code = """
for n in range(50):
    await echo(value=n)
await asyncio.sleep(0.05)
waiting = asyncio.ensure_future(wait())
await asyncio.sleep(0.05)
await wake()
await waiting
"""
    assert runner.run(code, tools=tools).result is True


def test_a_hanging_sync_tool_does_not_outlast_the_run(runner, release):
    tools = {"hang": lambda: release.wait(), "echo": echo}
    outcome = runner.run("await echo(value=1)\nawait hang()", tools=tools, timeout_seconds=1)
    assert outcome.status == "timeout"
    assert outcome.tool_calls == [ToolCall("echo", "ok"), ToolCall("hang", "cancelled")]
    assert runner.run("await echo(value=2)", tools=tools).result == 2


def test_a_hanging_async_tool_is_cancelled_with_the_run(runner):
    cancelled = threading.Event()

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    assert runner.run("await hang()", tools=[hang], timeout_seconds=1).status == "timeout"
    assert cancelled.wait(20)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_s_own_time_limit_is_a_catchable_error(runner, release, is_async):
    async def hang():
        await asyncio.Event().wait()

    slow = Tool(hang if is_async else lambda: release.wait(), name="hang", timeout_seconds=0.1)
    outcome = runner.run(CATCH.format("hang()"), tools=[slow])
    assert outcome.result.startswith("caught") and "0.1" in outcome.result


@pytest.mark.parametrize("is_async", [False, True])
def test_tools_see_the_caller_s_context_variables(runner, is_async):
    user = contextvars.ContextVar("user")

    async def who():
        return user.get()

    user.set("someone")
    tools = {"who": who if is_async else lambda: user.get()}
    assert runner.run("await who()", tools=tools).result == "someone"


def test_a_tool_may_use_the_runner(runner):
    def nested(code: str):
        return runner.run(code, tools=[echo]).result

    assert runner.run("await nested(code='await echo(value=7)')", tools=[nested]).result == 7


def test_threads_share_a_runner_and_each_gets_its_own_answers(runner):
    programs = [
        "await mine()",
        "(await asyncio.gather(mine(), mine(), async_echo(value=0)))[0]",
        "print('x' * 70_000)\n[await mine() for _ in range(5)][-1]",
        "{n}",
    ]

    def one(n):
        shown = []
        outcome = runner.run(
            programs[n % 4].format(n=n),
            tools={"mine": lambda: n, "async_echo": async_echo},
            on_output=(lambda _, text: shown.append(text)) if n % 3 else None,
        )
        assert "".join(shown) == (outcome.stdout if n % 3 else "")
        return outcome.result

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(one, range(160))) == list(range(160))


async def async_yes(request):
    return True


@pytest.mark.parametrize(
    ("approve", "approved"),
    [
        (lambda request: True, True),
        (async_yes, True),
        (lambda request: False, False),
        (lambda request: "no", False),
        (lambda request: 1 / 0, False),
        (None, False),
    ],
)
def test_only_a_plain_yes_approves(runner, approve, approved):
    sent = []
    send = tool(name="send", requires_approval=True)(lambda: sent.append(1))
    outcome = runner.run("await send()", tools=[send], approve=approve)
    assert (outcome.status, sent) == (("ok", [1]) if approved else ("not_approved", []))


def test_approval_for_each_call_sees_the_real_arguments(start):
    asked = []

    def approve(request):
        asked.append((request.tool, request.arguments))
        return request.arguments["value"] < 100

    runner = start(
        policies={"approval": {"settings": {"ask": "per-call"}}},
        tools=[Tool(echo, requires_approval=True)],
        approve=approve,
    )
    outcome = runner.run("await echo(value=5)\n" + CATCH.format("echo(value=20 * 10)"))
    assert asked == [("echo", {"value": 5}), ("echo", {"value": 200})]
    assert [call.status for call in outcome.tool_calls] == ["ok", "not_approved"]


def test_a_request_names_the_rules_that_ask(start):
    asked = []
    tools = [Tool(echo, requires_approval=True)]
    for mode in ("enforce", "off"):
        runner = start(policies={"approval": {"mode": mode}})
        runner.run("await echo(value=1)", tools=tools, approve=asked.append)
    assert [request.rules for request in asked] == [(Rule("approval", "tools-need-approval"),), ()]


def test_an_approver_who_never_answers_means_no(start, release):
    runner = start(limits={"approval_timeout_seconds": 0.2})
    tools = [Tool(echo, requires_approval=True)]
    assert runner.run("1", tools=tools, approve=lambda _: release.wait()).status == "not_approved"


def test_a_request_prints_without_control_characters():
    shown = str(ApprovalRequest("why", "pay() # \x1b[2K\r\u202e\nprint('é')"))
    assert shown == "pay() # \\x1b[2K\\r\\u202e\nprint('é')\nwhy"
