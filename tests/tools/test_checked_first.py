"""A call that is sure to fail stops the program before an earlier call has acted."""

import random

import pytest

REFUND = {
    "type": "object",
    "properties": {
        "order_id": {"type": "integer"},
        "reason": {"enum": ["damaged", "late", "unwanted", "duplicate", "other"]},
        "lines": {"type": "array", "items": {"type": "integer"}},
    },
    "required": ["order_id"],
    "additionalProperties": False,
}
NOTE = {"allOf": [{"$ref": "#/$defs/N"}], "$defs": {"N": {**REFUND, "additionalProperties": True}}}
TOOLS = [
    {"name": "pay"},
    {"name": "refund", "input_schema": REFUND},
    {"name": "note", "input_schema": NOTE},
    {"name": "filter"},
]


@pytest.fixture
def client(serve):
    client = serve()
    client.acts = []
    client.handlers = {tool["name"]: lambda **given: [1] for tool in TOOLS}
    client.handlers["pay"] = lambda: client.acts.append("paid") or 7
    return client


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("await refund(ordr_id=n)", 'did you mean "order_id"?); the parameters are: order_id, rea'),
        ("await refund(reason='late')", '"order_id" is a required property'),
        ("await refund(order_id='7')", 'order_id: "7" is not of type "integer"'),
        ("await refund(n, 'damagd')", '"duplicate", "other" (did you mean "damaged"?)'),
        ("await refund(order_id=n, lines=[1, 'b'])", 'lines/1: "b" is not of type "integer"'),
        ("await refund(**{'order_id': n}, why='late')", 'there is no parameter "why"'),
        ("await refund(n, order_id=n)", "by name, each once"),
        ("await note(orderId=n)", 'did you mean "order_id"?'),
        ("await note(order_id=n, reason=3)", "reason: 3 is not one of"),
        ("await call_tool('refund', {'order_id': 'a'})", 'is not of type "integer"'),
        ("await call_tool('refnd', order_id=n)", 'did you mean "refund"?); the tools are: pay'),
        ("await refunds(order_id=n)", 'no tool is named "refunds" (did you mean "refund"?)'),
        ("await filter(q=1)", 'await call_tool("filter", ...)'),
        ("refund(order_id=n)", "never awaited"),
        ("print(refund(order_id=n)[0])", "never awaited"),
        ("rows = refund(order_id=n); print(len(rows), rows[0])", "never awaited"),
        ("for each in [n]: await refund(order=each)", 'there is no parameter "order"'),
        ("if n: refund = await refund()", "required"),
        ("await asyncio.gather(*(refund(id=each) for each in [n]))", "required"),
        ("async def undo(): await refund()\nawait undo()", "required"),
        ("try: await refund()\nexcept KeyError: pass", "required"),
    ],
)
def test_a_sure_mistake_is_named_and_nothing_acts(client, code, says):
    code = f"n = await pay()\n{code}"
    outcome = client.execute(code, tools=TOOLS)
    assert (outcome["status"], client.acts, outcome["tool_calls"]) == ("error", [], [])
    assert says in outcome["text"] and outcome["error"]["line"] == 2
    assert client.check(code, tools=TOOLS)["error"] == outcome["error"]


@pytest.mark.parametrize(
    "code",
    [
        "await refund(n, 'late', lines=(1, 2))",
        "await refund(**{'order_id': n})",
        "await refund(*[n], reason='late')",
        "await note(order_id=n, extra=1)",
        "await call_tool('refund', {'order_id': 'a'}, order_id=n)",
        "await call_tool('refund', {'order_id': 'a', 'order_id': 1})",
        "try: await refund()\nexcept ToolError: pass",
        "try: await refund()\nexcept (KeyError, RuntimeError): pass",
        "try: await missing()\nexcept NameError: pass",
        "async def undo(): await refund()\ntry: await undo()\nexcept Exception: pass",
        "import contextlib\nwith contextlib.suppress(ToolError): await refund()",
        "await asyncio.gather(refund(), return_exceptions=True)",
        "async def unused(): await refund()",
        "if False: await refund()",
        "async def refund(why): pass\nawait refund(why=1)",
        "if n:\n    async def refund(why): pass\nawait refund(why=1)",
        "act = refund if not n else note\nawait act(order_id=n, extra=1)",
        "from asyncio import sleep\nawait sleep(0)",
        "later = refund(order_id=n)\nprint(1)\nawait later",
        "calls = [refund(order_id=n)]\nawait asyncio.gather(*calls)",
        "def start(): return refund(order_id=n)\nawait start()",
        "(await (\n  refund(order_id=n)))[0]",
        "'await nothing(1)'  # await nothing(2)",
    ],
)
def test_code_that_may_work_is_run(client, code):
    outcome = client.execute(f"n = await pay()\n{code}", tools=TOOLS)
    assert (outcome["status"], client.acts) == ("ok", ["paid"]), outcome


def test_a_denial_comes_first_and_nobody_is_asked_about_a_mistake(client):
    assert client.execute("import socket\nawait refund()", tools=TOOLS)["status"] == "denied"
    guarded = [{**tool, "requires_approval": True} for tool in TOOLS]
    assert client.execute("await pay()\nawait refund()", tools=guarded)["status"] == "error"
    assert not client.seen
    assert client.execute("await pay()\nawait refund(1)", tools=guarded)["status"] == "not_approved"
    assert client.seen


def test_a_session_outlives_a_mistake_and_keeps_its_own_functions(client):
    options = {"tools": TOOLS, "session": client.request("session.open")["session"]}
    client.execute("async def mine(): return 5", **options)
    assert "nothing was run" in client.execute("await pay()\nawait refund()", **options)["text"]
    assert (client.execute("await mine()", **options)["result"], client.acts) == (5, [])


def test_a_call_is_refused_beforehand_exactly_if_it_would_fail(client):
    chance, refused = random.Random(3), set()
    values = {
        "order_id": [1, 2.0, "1"],
        "reason": ["late", "no"],
        "lines": [[], [1], [""]],
        "x": [1],
    }
    for _ in range(80):
        keys = [key for key in values if chance.random() < (0.2 if key == "x" else 0.7)]
        given = {key: chance.choice(values[key]) for key in keys}
        name = chance.choice(["refund", "note"])
        written = ", ".join(f"{key}={value!r}" for key, value in given.items())
        before = client.check(f"await {name}({written})", tools=TOOLS)["status"]
        assert before == client.execute(f"await {name}(**{given})", tools=TOOLS)["status"], given
        refused.add(before)
    assert refused == {"ok", "error"}
