"""The outcome's status, result and error, and the limits."""

import json

import pytest
from serve_client import VALIDATORS_OFF

ABSENT = object()
RESULTS = {
    "1 + 1": 2,
    "result = 1\n2": 2,
    "result = 1\nprint()": 1,
    "result = None": None,
    "x = 1": ABSENT,
    "": ABSENT,
    "# only a comment": ABSENT,
    "0": 0,
    "'é'; *'ab', 3": ["a", "b", 3],
    "x = 1; \\\nx": 1,
    "def f():\n    global result\n    result = 4\nf()": 4,
    "result = 5\nraise SystemExit(0)": 5,
    "await asyncio.sleep(0, 6)": 6,
    "\ufeffx = 7\r\nx\r\n": 7,
    "```py\n8\n```": 8,
    "return 1": 1,
    "for n in range(9):\n    if n == 2: return n\n7": 2,
    "if not 1: return 1\n7": 7,
    "result = 3\nreturn": 3,
    "try: return 1\nexcept: pass\n2": 1,
    "return await asyncio.sleep(0, 4)": 4,
    "async def f(): return 5\nreturn asyncio.run(f())": 5,
    "from __future__ import annotations\nx: Later = 6\ndef f(): return x\nreturn f()": 6,
    "from math import *\nx = [x for x in [1.5]]\nreturn floor(x[0]), 'x' in dir()": [1, True],
    "import collections as c\n{1: 2}.items(), c.deque([3]), c.ChainMap({'a': 4})": [
        [[1, 2]],
        [3],
        {"a": 4},
    ],
    "-(2 ** 100)": -(2**100),
    "[float('nan'), 1e999, {3, 1}, b'\\xff', 1j]": ["nan", "inf", [1, 3], "b'\\xff'", "1j"],
    "{(1, 2): 3, None: 4, 5: 6}": {"(1, 2)": 3, "null": 4, "5": 6},
    "{1: 'a', '1': 'b'}": '{"1":"a","1":"b"}',
    "x = [1]\nx.append(x)\nx": [1, "..."],
    "'\\ud800'": "\\ud800",
    "import datetime, decimal\ndatetime.date(2030, 1, 2), decimal.Decimal('1.10')": [
        "2030-01-02",
        "1.10",
    ],
    "class Bad:\n    def __repr__(self): raise ValueError\nBad()": "<Bad whose repr fails>",
}


def test_results(serve):
    client = serve()
    for code, expected in RESULTS.items():
        outcome = client.execute(code)
        assert (outcome["status"], outcome.get("result", ABSENT)) == ("ok", expected), code


def test_a_top_level_return_leaves_blocks_as_a_function_does_and_keeps_variables(serve):
    client = serve()
    session = client.request("session.open")["session"]
    code = """
class Block:
    def __enter__(self): pass
    def __exit__(self, kind, *_): print('left with', kind)
total = 1
with Block():
    try: return total
    finally: total += 1
total = 9"""
    outcome = client.execute(code, session=session)
    assert (outcome["result"], outcome["stdout"]) == (1, "left with None\n")
    assert client.execute("total, Block.__qualname__", session=session)["result"] == [2, "Block"]


def test_a_deep_or_huge_result_never_fails_the_run(serve, codeward):
    deep = serve().execute("x = []\nfor _ in range(100_000): x = [x]\nx")
    assert deep["status"] == "ok" and "..." in json.dumps(deep["result"])
    assert codeward("run", "-c", "10 ** 5000").stdout == "1" + "0" * 5000 + "\n"


def test_an_integer_too_long_for_common_readers_is_exact_text(serve):
    client = serve()
    assert client.execute("10**4300 - 1, 10**4300")["result"] == [10**4300 - 1, "1" + "0" * 4300]
    code = """
import random, sys
sys.set_int_max_str_digits(0)
random.seed(1)
sizes = [14_290, 16_384, 16_385, *random.sample(range(15_000, 99_000), 20)]
numbers = [random.choice([1, -1]) * (random.getrandbits(n) | 1 << n - 1) for n in sizes]
print(*numbers)
numbers"""
    outcome = client.execute(code)
    assert outcome["result"] == outcome["stdout"].split() and len(outcome["result"]) == 23
    # In quadratic time this one would take a quarter of an hour.
    digits = client.execute("1 << 30_000_000")["result"]
    assert (len(digits), int(digits[-9:])) == (9_030_900, pow(2, 30_000_000, 10**9))
    assert "result_bytes" in client.execute("1 << 900_000_000")["error"]["message"]


@pytest.mark.parametrize(
    ("code", "kind", "line", "said"),
    [
        ("def f():\n    return {}['k']\nf()", "KeyError", 2, "return {}['k']"),
        ("import json\n\njson.loads('{')", "JSONDecodeError", 3, "json.loads('{')"),
        ("await asyncio.sleep(0)\n1 / 0", "ZeroDivisionError", 2, "1 / 0"),
        ("x = 1\ny = (", "SyntaxError", 2, "y = ("),
        ("print('ran')\nclass A:\n    return 1", "SyntaxError", 3, "outside function"),
        ("print('ran')\nyield\nreturn", "SyntaxError", 2, "outside function"),
        ("x = 0\n\nif not x:\n    return 1 / x", "ZeroDivisionError", 4, "in <module>"),
        ("print('ran')\n(yield)", "SyntaxError", 2, "outside function"),
        ("raise SystemExit('why')", "SystemExit", 1, "why"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt", 1, "raise"),
        ("await asyncio.sleep(0)\nraise asyncio.CancelledError", "CancelledError", 2, "raise"),
        ("try: await fail()\nexcept ToolError as e: raise OSError from e", "OSError", 2, "broke"),
    ],
)
def test_an_error_has_the_codes_own_frames(serve, code, kind, line, said):
    outcome = serve().execute(code, tools=[{"name": "fail"}])
    error = outcome["error"]
    assert (outcome["status"], error["type"], error["line"]) == ("error", kind, line)
    assert said in error["traceback"] and "_codeward" not in error["traceback"]
    assert outcome["stdout"] == ""


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("os._exit(0)", "ok", ""),
        ("os._exit(9)", "error", "status 9"),
        ("import ctypes; ctypes.string_at(0)", "error", "SIGSEGV"),
        ("os.write(63, b'garbage'); time.sleep(20)", "error", "malformed"),
        ("os.write(63, b'D' + b'\\xff' * 8); time.sleep(20)", "limit_exceeded", "result_bytes"),
        ("os.close(63); time.sleep(20)", "error", "closed its channel"),
        ("x = bytearray(2 << 30)", "limit_exceeded", "memory_bytes"),
        ("x = []\nwhile True: x.append(str(len(x)) * 9)", "limit_exceeded", "memory_bytes"),
        ("'x' * 2000", "limit_exceeded", "result_bytes"),
    ],
)
def test_any_ending_keeps_output_and_tool_calls_and_spares_the_server(serve, ending, status, said):
    client = serve(f"[limits]\nresult_bytes = 1000\nmemory_bytes = 100_000_000\n{VALIDATORS_OFF}")
    code = f"import os, time\nprint(await echo(value='half a line'), end='')\n{ending}"
    outcome = client.execute(code, tools=[{"name": "echo"}])
    assert (outcome["status"], outcome["stdout"]) == (status, "half a line")
    assert outcome["tool_calls"] == [{"name": "echo", "status": "ok"}]
    assert said in outcome.get("error", {}).get("message", "")
    assert client.execute("1")["result"] == 1


@pytest.mark.parametrize(
    "code", ["while True: pass", "while True: print('x' * 999)", "while True: await echo(value=1)"]
)
def test_time_runs_out_whatever_the_code_does(serve, code):
    outcome = serve().execute(code, tools=[{"name": "echo"}], timeout_seconds=0.3)
    assert outcome["status"] == "timeout"


def test_output_is_cut_between_characters_and_the_run_goes_on(serve):
    client = serve("[limits]\nstdout_bytes = 5")
    outcome = client.execute("import sys\nprint('é' * 500_000)\nprint('e', file=sys.stderr)\n1")
    assert (outcome["stdout"], outcome["stdout_truncated"], outcome["result"]) == ("éé", True, 1)
    assert (outcome["stderr"], outcome["stderr_truncated"]) == ("e\n", False)


def test_nothing_survives_a_run(serve):
    client = serve(VALIDATORS_OFF)
    look = "import json, random\n[hasattr(json, 'mark'), 'x' in dir(), random.random()]"
    seen = []
    for _ in range(8):
        client.execute("import json\njson.mark = x = 1")
        seen.append(client.execute(look)["result"])
    assert {tuple(row[:2]) for row in seen} == {(False, False)}
    assert len({row[2] for row in seen}) == 8
