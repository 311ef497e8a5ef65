"""No run keeps another waiting, or takes more of the runner's memory than its limits allow."""

import json
import time
from pathlib import Path

import pytest
from serve_client import RpcError, few_descriptors, hold_workers

GUARDED = [{"name": "echo", "requires_approval": True}]
PER_CALL = 'policies.approval.settings.ask = "per-call"\n'
PROBE = Path(__file__).parent.parent / "policy/probe-1.0.0.wasm"
MB = 1_000_000


def peak_memory(client):
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def test_a_run_that_waits_for_a_person_gives_its_turn_away(serve):
    client = serve(PER_CALL + "limits.concurrent_runs = 1")
    run = client.start("execute", code="await echo(value=5)", tools=GUARDED)
    question = client.receive()
    assert question["params"]["rules"] == [{"policy": "approval", "rule": "call-needs-approval"}]
    assert client.execute("1 + 1")["result"] == 2
    client.send(id=question["id"], result={"approved": True})
    assert client.wait(run)["result"] == 5


def test_asking_again_does_not_keep_a_run_alive(serve):
    client = serve(PER_CALL + "limits.approval_timeout_seconds = 0.3")
    client.approve = lambda request: time.sleep(0.1)
    code = """
while True:
    try: await echo(value=1)
    except ToolError as error:
        if 'nobody was asked' in str(error): break"""
    assert client.execute(code, tools=GUARDED)["status"] == "ok"
    assert 1 <= [seen["method"] for seen in client.seen].count("approval.request") <= 3


def test_calls_queued_on_one_session_leave_room_for_other_runs(serve):
    client = serve("[limits]\nconcurrent_runs = 2\nqueued_runs = 20")
    session = client.request("session.open")["session"]
    call = {"code": "await echo(value=1)", "tools": [{"name": "echo"}], "session": session}
    first = client.start("execute", **call)
    held = client.receive()
    queued = [client.start("execute", code="1", session=session) for _ in range(30)]
    assert client.execute("1 + 1")["result"] == 2
    with pytest.raises(RpcError, match="this session's calls"):
        client.wait(queued[-1])
    client.handle(held)
    assert client.wait(first)["result"] == client.wait(queued[8])["result"] == 1


def test_a_policy_that_loops_holds_up_only_its_own_run(serve):
    settings = '{ call = "loop", watches = "echo" }'
    client = serve(f'policies.slow = {{ component = "{PROBE}", settings = {settings} }}')
    run = client.start("execute", code="await echo()", tools=[{"name": "echo"}], stream=True)
    plain = client.start("execute", code="1 + 1")
    assert client.receive()["id"] == plain
    assert "ran out of time" in client.wait(run)["text"]


def test_a_run_that_waits_for_a_worker_keeps_its_time_limit(serve):
    client = serve("limits.concurrent_runs = 8", preexec_fn=few_descriptors)
    assert client.execute("1", timeout_seconds=5)["result"] == 1
    hold_workers(client)
    with pytest.raises(RpcError, match="time limit of 0.2 seconds"):
        client.execute("1", timeout_seconds=0.2)


def test_a_run_that_waits_for_a_worker_can_be_cancelled(serve):
    client = serve("limits.concurrent_runs = 8", preexec_fn=few_descriptors)
    hold_workers(client)
    run = client.start("execute", code="1")
    time.sleep(0.2)
    client.request("cancel", run=run)
    assert client.wait(run)["status"] == "cancelled"


def test_limits_count_bytes_as_they_are_sent(serve):
    client = serve()
    code = (
        "import sys\nfor out in sys.stdout, sys.stderr: out.write('<' + '\\0' * 11_000_000 + '>')"
    )
    outcome = client.execute(code)
    for stream in "stdout", "stderr":
        assert 10 * MB < len(json.dumps(outcome[stream])) <= (10 << 20) + 2
        assert outcome[stream][0] + outcome[stream][-1] == "<>" and outcome[f"{stream}_truncated"]
    assert len(outcome["text"]) <= 16_000 and peak_memory(client) < 200 * MB


def test_queued_requests_draw_on_the_runners_memory(serve):
    client = serve("[limits]\nconcurrent_runs = 1\nrunner_memory_bytes = 32_000_000")
    first = client.start("execute", code="await echo(value=1)", tools=[{"name": "echo"}])
    held = client.receive()
    tools = [{"name": "t", "description": "x" * MB}]
    queued = [client.start("execute", code="1", tools=tools) for _ in range(10)]
    with pytest.raises(RpcError, match="runner_memory_bytes") as refused:
        client.wait(queued[-1])
    small = client.start("execute", code="2")
    client.handle(held)
    assert refused.value.code == -32002
    assert [client.wait(run)["result"] for run in (first, queued[0], small)] == [1, 1, 2]


def test_many_large_outcomes_at_once_all_come_back_within_the_budget(serve):
    client = serve("limits.runner_memory_bytes = 100_000_000")
    client.execute("1")
    before = peak_memory(client)
    code = "import time\nprint('x' * 8_000_000)\ntime.sleep(0.1)\n'y' * 4_000_000"
    for run in [client.start("execute", code=code) for _ in range(24)]:
        outcome = client.wait(run)
        assert (len(outcome["stdout"]), len(outcome["result"])) == (8 * MB + 1, 4 * MB)
    assert peak_memory(client) - before < 100 * MB


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("{'n': [-(10**5000), 10**4299]}", {"n": ["-1" + "0" * 5000, 10**4299]}),
        ("{'$serde_json::private::RawValue': '1'}", '{"$serde_json::private::RawValue":"1"}'),
    ],
    ids=["long integer", "reserved key"],
)
def test_a_result_that_would_hurt_its_reader_comes_as_text(serve, code, expected):
    assert serve().execute(code)["result"] == expected
