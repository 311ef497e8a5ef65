"""A masked value stays out of the audit log, however the code spells it."""

import ast
import random

import pytest

MASK = 'mask = ["password"]\n'
PROPERTIES = {"user": {"type": "string"}, "password": {}}
TOOLS = [{"name": "login", "input_schema": {"type": "object", "properties": PROPERTIES}}]

# Each holds "zq" and "xj" only in the secret.
SPELLINGS = [
    "'zq-xj-1'",
    r"'zq\x2dxj\t1'",
    r'"zq\"xj\\1"',
    r"'zq\N{BULLET}xj'",
    "'zq-' \"xj-1\"",
    "('zq-'  # first half\n 'xj-1')",
    "'''zq\nxj'''",
    r"b'zq\x2dxj'.decode()",
    r"f'zq\x2d{len(str())}xj'",
    "f'zq{len(str())}' 'xj'",
    "'zq' + 'xj'",
    "{'a': ['zq', 'xj']}",
]
BY_NAME = [
    "await login('ann', {})",
    "await login(user='ann', password={})",
    "await call_tool('login', user='ann', password={})",
    "await login(**{{'user': 'ann', 'password': {}}})",
    "fields = {{'user': 'ann'}}\nfields['password'] = {}\nawait login(**fields)",
    "word = {}\nawait login(user='ann', password=word)",
    "for word in [{}]:\n    await login(user='ann', password=word)",
    "def word():\n    return {}\nawait login(user='ann', password=word())",
    "async def enter(word):\n    await login(user='ann', password=word)\nawait enter({})",
    "```python\nawait login(user='ann', password={})\n```",
]


def logged(client, code):
    """The outcome's status, and the lines that the run added."""
    before = len(client.records())
    client.handlers["login"] = lambda **fields: None
    status = client.execute(code, tools=TOOLS)["status"]
    return status, client.records()[before:]


def assert_hidden(lines, code):
    assert lines[-1]["masked"], code
    assert "login" in lines[-1]["code"], code
    assert "zq" not in repr(lines) and "xj" not in repr(lines), (code, lines[-1]["code"])


def test_without_a_mask_the_secret_is_logged(audited):
    code = BY_NAME[0].format(SPELLINGS[1])
    status, lines = logged(audited(), code)
    assert (status, lines[-1]["code"]) == ("ok", code)


@pytest.mark.parametrize("form", BY_NAME)
def test_no_spelling_of_a_secret_is_logged(audited, form):
    client = audited(MASK)
    for spelling in SPELLINGS:
        ran = form.format(spelling)
        denied = ran.replace("await", "eval and await", 1)
        for code, expected in [(ran, "ok"), (denied, "denied")]:
            status, lines = logged(client, code)
            assert status == expected, code
            assert_hidden(lines, code)
            assert "'ann'" in lines[-1]["code"]
            ast.parse(lines[-1]["code"])


def test_a_value_that_reaches_the_field_by_another_way_is_hidden_where_it_is_spelt(audited):
    client = audited(MASK)
    for spelling in [*SPELLINGS[:8], "'zq'"]:
        code = f"words = []\nwords.append({spelling})\nawait login('ann', words.pop())"
        status, lines = logged(client, code)
        assert status == "ok", code
        assert_hidden(lines, code)


def test_a_comment_cannot_repeat_it_and_lines_keep_their_numbers(audited):
    code = "# try zq-xj-1\nawait login(password='zq-' \\\n 'xj-1')\nprint('#')"
    _, lines = logged(audited(MASK), code)
    expected = "# try __masked__\nawait login(password='__masked__\\\n')\nprint('#')"
    assert lines[-1]["code"] == expected


def test_code_with_a_syntax_error_keeps_no_secret(audited):
    client, rng, broken = audited(MASK), random.Random(6), 0
    for _ in range(400):
        code = "login\n" + rng.choice(BY_NAME).format(rng.choice(SPELLINGS[:6]))
        signs = [at for at, sign in enumerate(code) if sign in "'\"()[]{},="]
        at = rng.choice(signs)
        code = code[:at] + rng.choice(["'", '"', "“", ")", "$"]) + code[at + rng.randint(0, 1) :]
        if client.check(code)["status"] == "error" and "password" in code:
            broken += 1
            if not any(f"{sign}zq" in code or f"{sign}xj" in code for sign in ")$"):
                assert_hidden(logged(client, code)[1], code)
    assert broken > 200
    assert logged(client, "print('fine', 1")[1][-1]["code"] == "print('fine', 1"


def test_code_past_the_size_limit_keeps_no_secret(audited):
    code = "login\nword = 'zq-xj-1'\n" + "pass\n" * 900_000 + "await login(password=word)"
    status, lines = logged(audited(MASK), code)
    assert status == "error"
    assert_hidden(lines, "long code")
