"""The audit log, through the real binary."""

import fcntl
import json
import resource
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from serve_client import RpcError, few_descriptors, hold_workers

ECHO = [{"name": "echo"}]
GUARDED = [{"name": "echo", "requires_approval": True}]
PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'
UNAVAILABLE = -32003


def test_each_run_leaves_one_private_line_and_a_check_leaves_none(audited):
    client = audited()
    programs = ["open('a.txt', 'w').write('abc')", "import subprocess", "1 / 0", "def"]
    for code in programs:
        client.check(code)
        client.execute(code, labels={"team": "a"})
    ok, denied, failed, unparsed = records = client.records()

    assert [record["code"] for record in records] == programs
    assert [record["status"] for record in records] == ["ok", "denied", "error", "error"]
    assert [record["started"] for record in records] == [True, False, True, False]
    assert {(record["version"], record["kind"]) for record in records} == {(1, "run")}
    assert ok["files"] == [{"path": "a.txt", "size": 3}]
    assert ok["context"]["labels"] == {"team": "a"}
    assert {policy["name"]: len(policy["sha256"]) for policy in ok["policies"]} == dict.fromkeys(
        ["imports", "environ", "reflection", "approval"], 64
    )
    assert denied["findings"][0]["policy"] == "imports"
    assert failed["error"] == {"type": "ZeroDivisionError", "line": 1}
    assert unparsed["error"]["type"] == "SyntaxError"
    assert stat.S_IMODE(client.audit.stat().st_mode) == 0o600


def test_a_killed_runner_leaves_the_call_and_its_code(audited):
    client = audited()
    code = "await echo(value=2.0)"
    client.start("execute", code=code, tools=ECHO)
    assert client.receive()["method"] == "tool.call"
    client.process.kill()
    [line] = client.records()
    assert (line["kind"], line["name"]) == ("tool_call", "echo")
    assert repr(line["arguments"]) == "{'value': 2.0}"
    assert (line["run_so_far"]["code"], line["run_so_far"]["id"]) == (code, line["run"])


def test_approvals_are_recorded_and_a_refused_call_is_not_written_ahead(audited):
    client = audited(PER_CALL)
    client.approve = lambda request: request["arguments"]["value"] == 1
    client.execute("await echo(value=1)\nawait echo(value=2)", tools=GUARDED)
    ahead, run = client.records()
    assert ahead["approval"]["approved"] is True
    calls = [(call["status"], call["approval"]["approved"]) for call in run["tool_calls"]]
    assert calls == [("ok", True), ("not_approved", False)]


def test_a_cancelled_run_is_recorded_with_its_pending_call(audited):
    client = audited()
    run = client.start("execute", code="await echo(value=1)", tools=ECHO)
    client.receive()
    client.request("cancel", run=run)
    client.wait(run)
    record = client.records()[-1]
    assert (record["status"], record["tool_calls"][0]["status"]) == ("cancelled", "cancelled")


LEAKY = """\
import os
secret = os.environ["SERVICE_KEY"]
print(secret)
open(secret, "w").close()
await echo(value={"note": "key " + secret, "Password": "correct horse"})
raise ValueError(secret)
"""


@pytest.mark.parametrize("guarded", [True, False])
def test_environment_values_and_masked_fields_stay_out(audited, guarded):
    client = audited(
        'mask = ["password"]\n[env]\npass = ["SERVICE_KEY"]' if guarded else "",
        env={"SERVICE_KEY": "sk-live-1234"},
    )
    code = LEAKY if guarded else LEAKY.replace('os.environ["SERVICE_KEY"]', '"sk-live-1234"')
    assert client.execute(code, tools=ECHO)["error"]["message"] == "sk-live-1234"
    sent = client.seen[0]["params"]["arguments"]["value"]
    assert sent == {"note": "key sk-live-1234", "Password": "correct horse"}
    logged = client.audit.read_text()
    assert ["sk-live-1234" in logged, "correct horse" in logged] == [not guarded] * 2


def test_a_log_that_cannot_be_opened_stops_the_start(codeward, tmp_path):
    for path in ["missing/audit.jsonl", ".", "/dev/full"]:
        (tmp_path / "codeward.toml").write_text(f'audit.path = "{path}"')
        done = codeward("run", "-c", "print('ran')", "--config", tmp_path / "codeward.toml")
        assert (done.returncode, done.stdout) == (2, "")
        assert "audit log" in done.stderr


def test_runs_are_refused_while_the_log_cannot_grow(audited):
    client = audited()
    assert client.execute("1")["status"] == "ok"
    _, hard = before = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE)
    full = (client.audit.stat().st_size + 100, hard)
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, full)
    with pytest.raises(RpcError, match="audit log") as refusal:
        client.execute("await echo(value=1)", tools=ECHO)
    assert (refusal.value.code, client.seen) == (UNAVAILABLE, [])
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, before)
    assert client.execute("2")["status"] == "ok"
    assert [record["code"] for record in client.records()] == ["1", "2"]


def test_a_call_that_cannot_be_recorded_is_not_made_and_the_run_is_not_lost(audited):
    client = audited(PER_CALL)

    def break_the_log(request):
        client.audit.unlink()
        client.audit.mkdir()
        return True

    client.approve = break_the_log
    assert client.execute("await echo(value=1)", tools=GUARDED)["status"] != "ok"
    assert [message["method"] for message in client.seen] == ["approval.request"]
    client.audit.rmdir()
    client.execute("2")
    assert [record["code"] for record in client.records()] == ["await echo(value=1)", "2"]


def test_two_runners_and_rotation_lose_and_tear_nothing(audited, tmp_path):
    clients = [audited(), audited()]
    padding = "# " + "x" * 20_000

    def work(which):
        for number in range(60):
            clients[which].execute(f"{which * 60 + number}\n{padding}")
            if which == 0 and number % 10 == 5:
                clients[0].audit.rename(tmp_path / f"audit.jsonl.{number}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(2)))
    lines = [line for log in tmp_path.glob("audit.*") for line in log.read_text().splitlines()]
    assert sorted(int(json.loads(line)["code"].split()[0]) for line in lines) == list(range(120))


def test_a_run_that_is_cancelled_in_the_queue_has_a_line_stamped_on_arrival(audited):
    client = audited('mask = ["password"]\n[limits]\nconcurrent_runs = 1')
    first = client.start("execute", code="await echo(value=1)", tools=ECHO)
    held = client.receive()
    waiting = client.start("execute", code="2")
    cancelled = client.start("execute", code="login(password='hunter22')")
    client.request("describe")
    client.request("cancel", run=cancelled)
    outcome = client.wait(cancelled)
    released = datetime.now(timezone.utc)
    client.handle(held)
    ids = [client.wait(run)["id"] for run in (first, waiting)]
    lines = {line["id"]: line for line in client.records() if line["kind"] == "run"}
    line = lines[outcome["id"]]
    assert (line["status"], line["started"]) == ("cancelled", False)
    assert line["code"] == "login(password='__masked__')"
    assert datetime.fromisoformat(lines[ids[1]]["time"]) < released


def test_a_run_that_gets_no_worker_is_not_logged_as_cancelled(audited):
    client = audited("[limits]\nconcurrent_runs = 8", preexec_fn=few_descriptors)
    hold_workers(client)
    with pytest.raises(RpcError, match="no worker"):
        client.execute("1", timeout_seconds=0.2)
    line = client.records()[-1]
    assert (line["started"], line["status"], line["error"]["type"]) == (
        False,
        "error",
        "Unavailable",
    )


def test_one_run_cannot_fill_the_log_and_every_call_made_is_whole_in_it(audited):
    client = audited()
    client.handlers["echo"] = lambda value: None
    outcome = client.execute("for _ in range(30): await echo(value='x' * 9_000_000)", tools=ECHO)
    assert outcome["status"] == "limit_exceeded" and "audit.run_bytes" in outcome["text"]
    assert client.audit.stat().st_size < 48 << 20
    logged = [line["arguments"] for line in client.records() if line["kind"] == "tool_call"]
    assert logged == [seen["params"]["arguments"] for seen in client.seen] and len(logged) == 2


def test_a_locked_log_holds_up_nothing_that_does_not_need_it(audited):
    client = audited()
    with open(client.audit) as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        run = client.start("execute", code="print(end='.')", stream=True)
        assert client.receive()["method"] == "output"
        time.sleep(0.2)
        check = client.start("check", code="1")
        assert client.receive()["id"] == check
    assert client.wait(run)["status"] == "ok"
