"""Tool calls, and their approval."""

import json
import time

import pytest
from serve_client import VALIDATORS_OFF, RpcError

ECHO = [{"name": "echo"}, {"name": "fail"}]
GUARDED = [{"name": "echo", "requires_approval": True}]
PER_CALL = 'policies.approval.settings.ask = "per-call"\n'
TYPED = {
    "name": "echo",
    "description": "Gives it back.",
    "input_schema": {
        "type": "object",
        "properties": {"value": {"type": "array", "items": {"$ref": "#/$defs/Row"}}},
        "required": ["value"],
        "$defs": {"Row": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}},
    },
}


def statuses(outcome):
    return [call["status"] for call in outcome["tool_calls"]]


def test_json_values_cross_exactly(serve):
    value = {"z": [2**80, 2.0, -0.0, 1e-320, None, True], "a": {"é\n\0": "🐍" * 200_000}}
    client = serve()
    outcome = client.execute(f"v = {value!r}\nrepr(await echo(value=v)) == repr(v)", tools=ECHO)
    assert outcome["result"] is True
    assert json.dumps(client.seen[0]["params"]["arguments"]["value"]) == json.dumps(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("(1, {2: pathlib.Path('a')})", [1, {"2": "a"}]),
        ("{2, 1}", [1, 2]),
        ("[float('nan')]", [None]),
        ("[1e999]", "ValueError"),
        ("b'x'", "TypeError"),
        ("float('nan')", "ValueError"),
        ("'\\ud800'", "ValueError"),
        ("{1: 0, '1': 0}", "ToolError"),
        ("{'$serde_json::private::RawValue': '1'}", "WorkerError"),
        ("10**4299", 10**4299),
        ("[10**4300]", "ToolError"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_values_are_converted_as_documented_or_raise(serve, value, expected):
    client = serve()
    outcome = client.execute(f"import pathlib\nawait echo(value={value})", tools=ECHO)
    assert (outcome["result"] if client.seen else outcome["error"]["type"]) == expected


def test_arguments_are_checked_before_the_host_sees_them(serve):
    client = serve()
    outcome = client.execute("await echo([{'n': 1}])\nawait echo([{'n': str(1)}])", tools=[TYPED])
    assert 'value/0/n: "1" is not of type "integer"' in outcome["error"]["message"]
    assert (statuses(outcome), len(client.seen)) == (["ok", "error"], 1)


def test_an_unknown_tool_lists_the_known_ones(serve):
    outcome = serve().execute("await call_tool('eco')", tools=ECHO)
    assert "echo, fail" in outcome["error"]["message"]


def test_any_name_is_reachable_and_collisions_are_refused(serve):
    client = serve()
    client.handlers["get-a b"] = lambda name: name
    code = "await call_tool('get-a b', name=1), await call_tool('get-a b', {'name': 2})"
    assert client.execute(code, tools=[{"name": "get-a b"}])["result"] == [1, 2]
    for tools in (ECHO * 2, [{"name": "t", "input_schema": {"type": 1}}]):
        with pytest.raises(RpcError, match=f'"{tools[0]["name"]}"'):
            client.execute("1", tools=tools)


def test_gathered_calls_run_together_up_to_the_limit(serve):
    client = serve("limits.tool_calls_in_flight = 3")
    code = "await asyncio.gather(*(echo(value=n) for n in range(6)))"
    run = client.start("execute", code=code, tools=ECHO)
    for _ in range(2):
        calls = [client.receive() for _ in range(3)]
        assert client.execute("1")["result"] == 1 and not any(
            seen["id"] > calls[-1]["id"] for seen in client.seen
        )
        for call in reversed(calls):
            client.handle(call)
    assert client.wait(run)["result"] == list(range(6))


def test_calls_work_from_threads_with_their_own_loops(serve):
    code = """
from concurrent.futures import ThreadPoolExecutor
sum(ThreadPoolExecutor(8).map(lambda n: asyncio.run(echo(value=n)), range(200)))"""
    assert serve().execute(code, tools=ECHO)["result"] == sum(range(200))


@pytest.mark.parametrize("call", ["[echo(value=1)]", "x = call_tool('echo')", "f = echo; f(); 1"])
def test_a_call_that_was_never_awaited_is_reported(serve, call):
    code = f"import warnings\nwarnings.simplefilter('ignore')\n{call}"
    outcome = serve().execute(code, tools=ECHO)
    assert "the call of 'echo' was never awaited" in outcome["stderr"]
    assert outcome["tool_calls"] == []


def test_a_call_can_be_abandoned_time_out_or_get_a_bad_answer(serve):
    client = serve("limits.result_bytes = 1000")
    code = """
for call in asyncio.wait_for(echo(), 0.05), slow(), echo(), echo():
    try: await call
    except Exception as error: print(type(error).__name__, error)"""
    run = client.start(
        "execute", code=code, tools=[*ECHO, {"name": "slow", "timeout_seconds": 0.1}]
    )
    for _ in range(2):
        call, withdrawal = client.receive(), client.receive()
        assert withdrawal["method"] == "withdraw"
        assert withdrawal["params"] == {"run": run, "id": call["id"]}
    client.send(id=client.receive()["id"], result=float("nan"))
    client.send(id=client.receive()["id"], result="x" * 1000)
    outcome = client.wait(run)
    assert statuses(outcome) == ["cancelled", "error", "error", "error"]
    causes = ["TimeoutError", "timed out", "not JSON", "too large"]
    for line, cause in zip(outcome["stdout"].splitlines(), causes, strict=True):
        assert cause in line
        assert ("would repeat what it did" in line) == (cause in causes[2:])


@pytest.mark.parametrize("giving_up", ["asyncio.wait_for(echo(), 0.001)", "slow()"])
def test_a_call_that_was_given_up_counts_until_the_client_has_ended_it(serve, giving_up):
    client = serve("limits.tool_calls_in_flight = 4")
    code = f"""
async def give_up():
    try: await {giving_up}
    except Exception: pass
for _ in range(4): await give_up()
await call_tool('last')"""
    tools = [*ECHO, {"name": "slow", "timeout_seconds": 0.001}, {"name": "last"}]
    run = client.start("execute", code=code, tools=tools)
    messages = [client.receive() for _ in range(8)]
    calls = [message["id"] for message in messages if message["method"] == "tool.call"]
    withdrawn = [m["params"]["id"] for m in messages if m["method"] == "withdraw"]
    assert len(calls) == 4 and withdrawn == calls
    assert client.execute("import time\ntime.sleep(0.2)")["status"] == "ok" and client.seen == []
    client.send(id=calls[0], error={"code": 1, "message": "stopped"})
    last = client.receive()
    assert last["params"]["name"] == "last"
    client.send(id=last["id"], result=7)
    assert client.wait(run)["result"] == 7


def test_a_run_that_ends_withdraws_its_open_requests(serve):
    client = serve()
    for tools in ECHO, GUARDED:
        run = client.start("execute", code="await echo()", tools=tools)
        request = client.receive()
        client.start("cancel", run=run)
        assert client.wait(run)["status"] == "cancelled"
        assert client.seen.pop()["params"] == {"run": run, "id": request["id"]}


def test_describe_gives_typed_signatures_and_the_rules(serve):
    described = serve().request("describe", tools=[TYPED, {"name": "a-b"}])
    stubs = described["description"].split("```python\n")[1].removesuffix("```")
    assert "async def echo(*, value: list[Row]) -> Any:" in stubs
    assert "    n: int\n" in stubs and 'Literal["a-b"]' in stubs
    compile(stubs, "stubs", "exec")
    assert described["protocol"] == 1 and "os.environ" in described["instructions"]


@pytest.mark.parametrize("answer", [True, False, "yes"])
def test_a_guarded_tool_has_the_run_asked_about_once(serve, answer):
    client = serve()
    client.approve = lambda request: answer
    outcome = client.execute("print(await echo(value=1), await echo(value=2))", tools=GUARDED)
    expected = ("ok", "1 2\n") if answer is True else ("not_approved", "")
    assert (outcome["status"], outcome["stdout"]) == expected
    assert [seen["method"] for seen in client.seen].count("approval.request") == 1


@pytest.mark.parametrize("config", [PER_CALL, 'policies.approval.mode = "off"'])
def test_each_call_is_asked_about_with_its_real_arguments(serve, config):
    client = serve(config)
    client.approve = lambda request: request["arguments"] == {"value": 2}
    code = "for n in 1, 2:\n    try: print(await echo(value=n))\n    except ToolError: print('no')"
    outcome = client.execute(code, tools=GUARDED)
    assert (outcome["stdout"], statuses(outcome)) == ("no\n2\n", ["not_approved", "ok"])


def test_the_worker_and_the_clock_stop_while_a_person_decides(serve):
    client = serve(PER_CALL)
    client.approve = lambda request: time.sleep(3) or True
    code = """
import threading, time
ticks = []
def tick():
    while True: ticks.append(time.monotonic()); time.sleep(0.01)
threading.Thread(target=tick, daemon=True).start()
time.sleep(0.1); await echo(value=1); time.sleep(0.1)
max(b - a for a, b in zip(ticks, ticks[1:]))"""
    assert client.execute(code, tools=GUARDED, timeout_seconds=2.5)["result"] > 2.5


def test_no_answer_means_no(serve):
    client = serve("limits.approval_timeout_seconds = 0.1")
    run = client.start("execute", code="1", tools=GUARDED)
    assert client.receive()["method"] == "approval.request"
    assert client.wait(run)["status"] == "not_approved"

    client = serve()
    run = client.start("execute", code="1", tools=GUARDED)
    client.receive()
    client.process.stdin.close()
    assert client.wait(run)["status"] == "not_approved"


def test_a_forged_call_meets_the_same_checks(serve):
    client = serve(PER_CALL + VALIDATORS_OFF)
    code = """
import os, struct
payload = b'"echo"\\n{"value":1}'
os.write(63, struct.pack("<BII", ord("C"), 99, len(payload)) + payload)
chr(os.read(63, 999)[0])"""
    assert client.execute(code, tools=ECHO)["result"] == "A"
    outcome = client.execute(code, tools=GUARDED)
    assert (outcome["result"], statuses(outcome)) == ("N", ["not_approved"])
