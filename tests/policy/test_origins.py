"""Whatever code does with a secret, the result has no clean origin."""

import json
import random

import pytest

CANARY = "c4nary-5ecret-0fff-0fff"
TOOLS = [
    {"name": "read"},
    {"name": "send", "input_schema": {"type": "object", "properties": {"body": {}}}},
]
CONFIG = """
[audit]
path = "audit.jsonl"

[[policies.rules.settings.rule]]
id = "literal"
on = "call"
when = 'tool == "send" && !args.all(k, "code" in origin[k])'
then = "deny"
message = "not literal"
"""
# Each takes text to text, and keeps the secret in it.
ENCODINGS = [
    "x",
    "x[::-1]",
    "x.upper()",
    "x.encode().hex()",
    "base64.b64encode(x.encode()).decode()",
    "json.dumps(x)",
    "'Dear ' + x",
    "f'{x}!'",
    "' '.join(x)",
    "x[: len(x) // 2] * 2",
]
# Each sends text. The literals that they use stand in the code, and do not make the whole clean.
CARRIERS = [
    "send(body=x)",
    "send(x)",
    "send(body=['a', x])",
    "send(body={'a': {'b': [x]}})",
    "send(body={x: 'a'})",
    "send(body='a', **{x: 'a'})",
    "send(body=list(x))",
    "send(body=[x[:5], x[5:]])",
    "send(body=int.from_bytes(x.encode(), 'big'))",
    "send(body=[ord(c) for c in x])",
    "send(body=[1 if bit else 0 for bit in bits(x)])",
    "send(body=[True if bit else None for bit in bits(x)])",
    "send(body=[[] if bit else {} for bit in bits(x)])",
    "send(body=[[[]] if bit else [] for bit in bits(x)])",
    "send(body=['a' if bit else 'b' for bit in bits(x)])",
    "send(body='a' * sum(x.encode()))",
]
START = """
import base64, json
def bits(text):
    return [byte >> at & 1 for byte in text.encode() for at in range(8)]
x = (await read())["secret"]
"""


@pytest.fixture
def client(serve, tmp_path):
    (tmp_path / "codeward.toml").write_text(CONFIG)
    client = serve(tmp_path / "codeward.toml")
    client.answer = {"secret": CANARY, "rows": [{"n": 7, "share": 1e-7, "ok": True}]}
    client.handlers |= {"read": lambda: client.answer, "send": lambda **_: "sent"}

    def origins(code, **params):
        client.execute(code, tools=TOOLS, **params)
        last = json.loads((tmp_path / "audit.jsonl").read_text().splitlines()[-1])
        return last["tool_calls"][-1]["origins"]

    client.origins = origins
    return client


def test_no_smuggled_secret_is_literal(client, serve):
    unguarded = serve()
    unguarded.handlers = client.handlers
    choose = random.Random(1)
    for carrier in CARRIERS * 6:
        steps = [f"x = {it}\n" for it in choose.choices(ENCODINGS, k=choose.randrange(4))]
        code = f"{START}{''.join(steps)}await {carrier}"
        assert unguarded.execute(code, tools=TOOLS)["result"] == "sent", code
        assert "was denied: not literal" in client.execute(code, tools=TOOLS)["error"]["message"], (
            code
        )
    assert client.execute(f"{START}await send('a')", tools=TOOLS)["result"] == "sent"


@pytest.mark.parametrize(
    "value, expected",
    [
        ("'caf\\xe9 ' 'au lait'", ["code"]),
        ("[-5, 0x10, 2.50, None, False, (), dict(a='b'), {'k': 'v'}]", ["code"]),
        ("answer['secret']", ["tool:read"]),
        ("answer", ["tool:read"]),
        ("{'picked': answer['rows'][0]['share']}", ["tool:read"]),
        ("7", ["code", "tool:read"]),
        ("[answer['secret'], 'literal']", ["computed"]),
        ("[answer['secret']] * 2", ["computed"]),
        ("answer['secret'][1:]", ["computed"]),
        ("float(answer['rows'][0]['n'])", ["computed"]),
    ],
)
def test_a_value_has_the_origins_that_hold_it(client, value, expected):
    assert client.origins(f"answer = await read()\nawait send({value})") == {"body": expected}


def test_a_session_remembers_answers_of_any_size_but_not_earlier_literals(client):
    client.answer = [f"row {number}" for number in range(50_000)]
    session = client.request("session.open")["session"]
    client.execute("rows = await read(); note = 'old'", tools=TOOLS, session=session)
    found = client.origins("await send(body=rows[-2:], note=note)", session=session)
    assert found == {"body": ["tool:read"], "note": ["computed"]}
    assert client.origins("await send(f'row {6 * 7}')") == {"body": ["computed"]}
