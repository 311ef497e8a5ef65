"""Runs that pause at a question, and are resumed on the same runner or on another."""

import base64
import json
import sqlite3
import time

import pytest
from desk import INVALID, NOT_PAUSED, PER_CALL, TOOLS, asked, refusal, yes
from serve_client import VALIDATORS_OFF, RpcError, wait_until

ASK_ABOUT_CODE = """
[[policies.rules.settings.rule]]
id = "all"
on = "run"
when = "true"
then = "ask"
message = "every run"
"""
BAN = '[policies.approval]\nsettings = { ask = "per-call", deny = ["refund"] }\n'
BUDGET = """
[[policies.rules.settings.rule]]
id = "few"
on = "call"
when = "true"
budget = { key = '"all"', amount = "1", limit = 3, window = "24h" }
then = "deny"
message = "used up"
"""

# Each leaves in `x` something that would differ if the code were simply run again.
ORDINARY = {
    "random": "import random\nx = [random.random(), random.Random().random(), random.SystemRandom().random()]",  # noqa: E501
    "uuid": "import uuid, secrets, os\nx = [str(uuid.uuid4()), secrets.token_hex(), os.urandom(99).hex()]",  # noqa: E501
    "uuid1": "import uuid\nx = [str(uuid.uuid1()), str(uuid.uuid1(node=7))]",
    "clocks": "import time\nx = [time.time(), time.monotonic(), time.perf_counter_ns(), time.ctime()]",  # noqa: E501
    "dates": "from datetime import *\nx = [str(datetime.now()), str(datetime.now(timezone.utc)), str(datetime.today())]",  # noqa: E501
    "sets": "x = list({f'name {n}' for n in range(40)})",
    "numpy": "import numpy as np\nx = [np.random.rand(), np.random.default_rng().random()]",
    "pandas": "import pandas as pd\nx = [str(pd.Timestamp.now()), pd.Series(range(99)).sample(9).tolist()]",  # noqa: E501
    "temporary": "import tempfile, os\nx = os.path.basename(tempfile.mkdtemp())",
    "archive": (
        "import os, zipfile\nopen('a', 'w').close()\n"
        "os.utime('a', (0, 1e9 + os.stat('a').st_mtime_ns % 10**9))\n"
        "with zipfile.ZipFile('a.zip', 'w') as archive:\n    archive.write('a')\n"
        "x = open('a.zip', 'rb').read().hex()"
    ),
    "tasks": (
        "import asyncio, random\nasync def one(n):\n    return [n, random.random()]\n"
        "x = [await it for it in asyncio.as_completed([one(n) for n in range(20)])]\n"
        "done, _ = await asyncio.wait([asyncio.create_task(one(n)) for n in range(20)])\n"
        "x += [done.pop().result(), *(task.result() for task in done)]"
    ),
    "threads": (
        "import time, uuid\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "x = sorted(ThreadPoolExecutor(3).map(lambda _: str(uuid.uuid4()), range(3)))"
    ),
}


def stored(tmp_path, table):
    with sqlite3.connect(tmp_path / "state/codeward/store.db") as database:
        return database.execute(f"SELECT count(*) FROM codeward_{table}").fetchone()[0]


def test_a_run_goes_on_where_it_was_and_doubles_nothing(desk, later, ledger, tmp_path):
    code = """
print("before")
with open("log.txt", "a") as log:
    log.write(open("given.txt").read() + who)
first = await look()
second = await refund(after=first)
print("after")
[first, second]
"""
    first = desk()
    files = [{"path": "given.txt", "text": "hello "}]
    outcome = first.run(code, stream=True, files=files, inputs={"who": "you"})
    assert asked(outcome) == [{"after": 1}] and outcome["paused"] == outcome["id"]
    assert outcome["text"].endswith("approve: refund: each call of `refund` needs approval")
    assert (outcome["stdout"], outcome["files"], first.streamed()) == ("", [], "before\n")
    first.client.seen.clear()

    second = later(first)
    ended = second.resume(outcome, stream=True)
    assert (ended["status"], ended["result"], ended["id"]) == ("ok", [1, 2], outcome["id"])
    assert (ended["stdout"], second.streamed()) == ("before\nafter\n", "after\n")
    assert [base64.b64decode(file["data"]) for file in ended["files"]] == [b"hello you"]
    assert [call["status"] for call in ended["tool_calls"]] == ["ok", "ok"]
    assert ledger == [("look", {}), ("refund", {"after": 1})]
    assert [stored(tmp_path, table) for table in ("paused", "journal", "questions")] == [0, 0, 0]
    assert refusal(lambda: second.resume(outcome))[0] == NOT_PAUSED


def test_a_run_with_no_question_never_opens_the_store(desk, tmp_path):
    one = desk()
    assert one.run("await look()")["result"] == 1
    assert not (tmp_path / "state/codeward/store.db").exists()
    asked(one.run("await refund()"))
    assert (tmp_path / "state/codeward/store.db").exists()


def test_ordinary_programs_resume_on_another_runner(desk, ledger):
    first, second = desk(), desk()
    for name, start in ORDINARY.items():
        code = f"{start}\nawait refund(x=x)\nx"
        outcome, other = first.run(code), first.run(code)
        [shown] = asked(outcome)
        assert name == "sets" or asked(other) != [shown], name
        ended = second.resume(outcome)
        assert ended.get("result") == shown["x"], (name, ended["text"])
        assert ledger[-1] == ("refund", shown)
    assert (
        second.run(ORDINARY["sets"] + "\nx")["result"]
        != first.run(ORDINARY["sets"] + "\nx")["result"]
    )


def test_threads_never_get_the_same_random_bytes(desk):
    code = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
draws = ThreadPoolExecutor(4).map(lambda _: [os.urandom(16) for _ in range(5000)], range(4))
len({draw for some in draws for draw in some})
"""
    assert desk(VALIDATORS_OFF).run(code)["result"] == 20_000


def test_after_the_pause_the_clock_is_the_real_one(desk, later):
    first = desk()
    outcome = first.run("import time\na = time.time()\nawait refund()\n[a, time.time()]")
    between = time.time()
    before, after = later(first).resume(outcome)["result"]
    assert before < between < after


def test_the_stand_ins_for_clocks_behave_as_the_real_ones(desk):
    code = """
import datetime, logging, pickle, random, time
class Timer:
    clock = time.time
class Later(datetime.datetime): pass
random.seed(1)
[type(Timer().clock()).__name__, pickle.loads(pickle.dumps(time.time)) is time.time,
 repr(time.time), type(Later.now()).__name__, type(datetime.datetime.now()) is datetime.datetime,
 datetime.date.today() == datetime.datetime.now().date(), time.gmtime(0)[0], random.random(),
 time.strftime("%Y", time.gmtime(0)),
 len(logging.Formatter().formatTime(logging.makeLogRecord({})))]
"""
    one = desk(VALIDATORS_OFF)
    assert one.run(code)["result"] == one.run(code, pause=False)["result"]


def test_gathered_calls_are_asked_together_and_may_be_answered_apart(desk, later, ledger):
    code = """
import asyncio
async def chain(n):
    await look(n=n)
    return await refund(n=n)
ends = await asyncio.gather(refund(n=0), chain(1), chain(2), return_exceptions=True)
[str(end) for end in ends]
"""
    first = desk()
    outcome = first.run(code)
    assert sorted(it["n"] for it in asked(outcome)) == [0, 1, 2]
    second, ids = later(first), {it["arguments"]["n"]: it["id"] for it in outcome["pending"]}
    assert second.resume(outcome, [])["pending"] == outcome["pending"]
    again = second.resume(outcome, [{"id": ids[1], "approved": True}])
    assert sorted(it["n"] for it in asked(again)) == [0, 2]
    assert refusal(lambda: second.resume(again, [{"id": ids[1], "approved": False}]))[0] == INVALID
    assert refusal(lambda: second.resume(again, [{"id": "x", "approved": True}]))[0] == INVALID
    no = {"id": ids[0], "approved": False, "reason": "too much"}
    ends = later(second).resume(again, [no, {"id": ids[2], "approved": True}])["result"]
    assert ends[0].endswith("it was refused: too much") and ends[1:] == ["3", "4"]
    assert [it for name, it in ledger if name == "refund"] == [{"n": 1}, {"n": 2}]


def test_more_questions_than_one_pause_holds_come_in_the_next(desk, later, ledger):
    first = desk()
    outcome = first.run("import asyncio\nawait asyncio.gather(*[refund(n=n) for n in range(300)])")
    assert len(asked(outcome)) == 256
    second = later(first)
    outcome = second.resume(outcome)
    assert len(asked(outcome)) == 44
    assert second.resume(outcome)["status"] == "ok"
    assert sorted(it["n"] for _, it in ledger) == list(range(300))


def test_answers_come_again_in_their_first_order(desk):
    code = """
import asyncio
order = []
async def one(n):
    await look(n=n)
    order.append(n)
await asyncio.gather(one(0), one(1), one(2))
await refund(order=order)
order
"""
    first = desk()
    request = first.client.start("execute", code=code, tools=TOOLS, pause=True)
    for call in reversed([first.client.receive() for _ in range(3)]):
        first.client.handle(call)
    outcome = first.client.wait(request)
    assert asked(outcome) == [{"order": [2, 1, 0]}]
    assert desk().resume(outcome)["result"] == [2, 1, 0]


def test_a_call_that_was_given_up_is_given_up_again(desk, ledger):
    code = """
import asyncio
try:
    await asyncio.wait_for(look(), 0.2)
except asyncio.TimeoutError:
    await refund()
"""
    first = desk()
    request = first.client.start("execute", code=code, tools=TOOLS, pause=True)
    assert first.client.receive()["method"] == "tool.call"
    ended = desk().resume(first.client.wait(request))
    assert [call["status"] for call in ended["tool_calls"]] == ["cancelled", "ok"]
    assert ledger == [("refund", {})]


def test_a_pause_uses_up_no_time_limit(desk):
    one = desk()
    outcome = one.run("import asyncio\nawait asyncio.wait_for(refund(), 1.5)", timeout_seconds=1.8)
    time.sleep(2)
    assert one.resume(outcome)["result"] == 1


def test_a_paused_run_holds_no_turn(desk):
    one = desk("[limits]\nconcurrent_runs = 1\n")
    outcomes = [one.run(f"await refund(n={n})") for n in range(3)]
    assert [one.resume(outcome)["result"] for outcome in outcomes] == [1, 2, 3]


@pytest.mark.parametrize("when_changed", ["await refund(text=text)", "pass", "1 / 0"])
def test_code_that_does_otherwise_calls_nothing(desk, ledger, tmp_path, when_changed):
    (tmp_path / "data").mkdir()
    (note := tmp_path / "data/note").write_text("old")
    code = f"""
text = open("../data/note").read()
await look()
if text == "old":
    await refund(text=text)
else:
    {when_changed}
"""
    mounts = [{"host": str(note.parent), "path": "/data"}]
    first, second = desk(), desk()
    same, changed = first.run(code, mounts=mounts), first.run(code, mounts=mounts)
    assert second.resume(same)["status"] == "ok"
    note.write_text("new")
    ended = second.resume(changed)
    assert (ended["status"], ended["error"]["type"]) == ("error", "Diverged")
    assert [call["status"] for call in ended["tool_calls"]] == ["ok", "not_approved"]
    assert [name for name, _ in ledger] == ["look", "look", "refund"]


def test_a_run_that_wrote_to_a_mount_keeps_its_worker_or_is_lost(desk, ledger, tmp_path):
    (folder := tmp_path / "out").mkdir()
    mounts = [{"host": str(folder), "path": "/out", "access": "read-write"}]
    writes = "print('x', end='', file=open('../out/log', 'a'), flush=True)\nawait refund()"
    first, second = desk(), desk()
    kept, lost = first.run(writes, mounts=mounts), first.run(writes, mounts=mounts)
    untouched = first.run("await refund()", mounts=mounts)
    code, message = refusal(lambda: second.resume(kept))
    assert code == NOT_PAUSED and "only the runner that has its worker" in message
    assert first.resume(kept)["status"] == "ok"
    first.client.close()
    error = second.resume(lost)["error"]
    assert error["type"] == "PausedRunLost" and "wrote to a read-write mount" in error["message"]
    assert second.resume(untouched)["status"] == "ok"
    assert (folder / "log").read_text() == "xx" and len(ledger) == 2


def test_a_host_file_is_stored_if_it_fits_and_otherwise_must_stay(desk, tmp_path):
    first, outcomes = desk("[limits]\npaused_bytes = 100_000\n"), {}
    for name, size in [("small", 10), ("kept", 200_000), ("changed", 200_000)]:
        (tmp_path / name).write_text("x" * size)
        files = [{"path": "a", "host": str(tmp_path / name)}]
        outcomes[name] = first.run("await refund()\nlen(open('a').read())", files=files)
    (tmp_path / "small").unlink()
    (tmp_path / "changed").write_text("y")
    second = desk()
    assert [second.resume(outcomes[name])["result"] for name in ("small", "kept")] == [10, 200_000]
    assert "has changed or gone" in second.resume(outcomes["changed"])["error"]["message"]


def test_the_code_as_a_whole_can_be_asked_about(desk, later, ledger):
    first = desk(ASK_ABOUT_CODE)
    approved, refused = first.run("await look()"), first.run("await look(n=2)")
    [question] = approved["pending"]
    assert "tool" not in question and question["code"].startswith("await look()") and not ledger
    second = later(first, ASK_ABOUT_CODE)
    assert second.resume(approved)["result"] == 1
    # The no stands even where no policy would ask.
    no = [{"id": refused["pending"][0]["id"], "approved": False, "reason": "not today"}]
    ended = desk().resume(refused, no)
    assert ended["status"] == "not_approved" and "not today" in ended["error"]["message"]
    assert len(ledger) == 1


def test_the_policies_at_resumption_judge_what_is_to_come(desk, ledger):
    first = desk()
    call, code = (
        first.run(f"{start}await look()\nawait refund()") for start in ("", "import csv\n")
    )
    strict = desk(BAN + '[policies.imports]\nsettings = { deny = ["csv"] }\n')
    assert "was denied" in strict.resume(call)["error"]["message"]
    ended = strict.resume(code)
    assert ended["status"] == "denied"
    assert [call["status"] for call in ended["tool_calls"]] == ["ok", "not_approved"]
    assert ledger == [("look", {})] * 2


def test_a_budget_is_charged_once_for_each_call_that_is_made(desk, later):
    first = desk(BUDGET)
    outcome = first.run("await look()\nawait refund()")
    asked(first.run("await refund()"))
    second = later(first, BUDGET)
    assert second.resume(outcome)["status"] == "ok"
    assert [second.run("await look()")["status"] for _ in range(2)] == ["ok", "error"]


def test_the_audit_log_has_the_whole_run_and_replays(desk, later, codeward, tmp_path):
    log = tmp_path / "audit.jsonl"
    config = f"[audit]\npath = {json.dumps(str(log))}\n"
    first = desk(config)
    outcome = first.run("await look()\nawait refund(n=1)\nawait refund(n=2)")
    second = later(first, config)
    outcome = second.resume(outcome, yes(outcome, approver="first", reason="fine"))
    assert later(second, config).resume(outcome, yes(outcome, approver="second"))["status"] == "ok"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["name"] for line in lines if line["kind"] == "tool_call"] == ["look"] + [
        "refund"
    ] * 2
    [run] = [line for line in lines if line["kind"] == "run"]
    approvals = [call["approval"] for call in run["tool_calls"]]
    assert [it.get("approver") for it in approvals] == [None, "first", "second"]
    assert (approvals[1]["verified"], approvals[1]["approver_reason"]) == (False, "fine")
    (tmp_path / "same.toml").write_text(PER_CALL)
    replayed = codeward("policy", "replay", "--config", tmp_path / "same.toml", log)
    assert replayed.returncode == 0 and "1 run, 4 decisions" in replayed.stdout


def test_a_runner_that_stops_leaves_its_paused_runs(desk, tmp_path):
    log = tmp_path / "audit.jsonl"
    first = desk(f"[audit]\npath = {json.dumps(str(log))}\n")
    outcome = first.run("try:\n    await refund()\nfinally:\n    await look()")
    first.client.close()
    assert first.client.process.returncode == 0 and not first.ledger
    line = json.loads(log.read_text())
    assert (line["status"], line["tool_calls"][0]["status"]) == ("paused", "paused")
    assert desk().resume(outcome)["status"] == "ok"


def test_a_paused_run_expires(desk, ledger):
    one = desk("[limits]\npaused_seconds = 0.2\n")
    outcome = one.run("await refund()")

    def has_expired():
        try:
            one.resume(outcome, [])
        except RpcError as error:
            return "has expired" in str(error)

    wait_until(has_expired)
    assert refusal(lambda: one.resume(outcome))[0] == NOT_PAUSED and not ledger


@pytest.mark.parametrize(
    "limit", ["paused_runs = 1", "paused_bytes = 20_000", "total_paused_bytes = 20_000"]
)
def test_past_a_limit_the_call_is_not_approved(desk, ledger, limit):
    one = desk(f"[limits]\n{limit}\n")
    asked(one.run("await refund()"))
    ended = one.run("await refund(text='x' * 30_000)")
    assert ended["tool_calls"] == [{"name": "refund", "status": "not_approved"}] and not ledger
    assert f"would pass limits.{limit.split()[0]}" in ended["error"]["message"]


def test_answers_too_large_to_store_keep_the_worker(desk):
    first = desk("[limits]\npaused_bytes = 20_000\n")
    first.client.handlers["look"] = lambda: "x" * 30_000
    kept, lost = (first.run("text = await look()\nawait refund()\nlen(text)") for _ in range(2))
    assert first.resume(kept)["result"] == 30_000
    first.client.close()
    assert "larger than limits.paused_bytes" in desk().resume(lost)["error"]["message"]


def test_without_a_store_the_run_stops_and_says_so(desk, ledger, tmp_path):
    (tmp_path / "state").write_text("not a folder")
    ended = desk().run("await refund()")
    assert (ended["status"], ended["error"]["type"], ledger) == ("error", "StoreError", [])


def test_a_tools_answer_is_gone_from_the_file_once_the_run_has_ended(desk, tmp_path):
    def on_disk():
        return b"".join(file.read_bytes() for file in (tmp_path / "state/codeward").iterdir())

    one = desk()
    one.client.handlers["look"] = lambda: "a private answer"
    outcome = one.run("await look()\nawait refund()")
    assert b"a private answer" in on_disk()
    one.resume(outcome)
    one.client.close()
    assert b"a private answer" not in on_disk()


def test_answers_that_came_apart_come_apart_again(desk):
    code = """
import asyncio
tasks = {asyncio.create_task(look(n=n)): n for n in range(2)}
pending, got = set(tasks), []
while pending:
    done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
    got.append([tasks[task] for task in done])
    print(got)
await refund(got=got)
"""
    first = desk()
    request = first.client.start("execute", code=code, tools=TOOLS, pause=True, stream=True)
    for call in reversed([first.client.receive() for _ in range(2)]):
        first.client.handle(call)
        while (message := first.client.receive()).get("method") != "output":
            first.client.handle(message)
    outcome = first.client.wait(request)
    assert asked(outcome) == [{"got": [[1], [0]]}]
    assert desk().resume(outcome)["status"] == "ok"


@pytest.mark.parametrize("removal", ["os.remove('../out/job')", "os.rmdir('../out/folder')"])
def test_a_removal_from_a_mount_is_not_done_again(desk, tmp_path, removal):
    (tmp_path / "out/folder").mkdir(parents=True)
    (tmp_path / "out/job").touch()
    mounts = [{"host": str(tmp_path / "out"), "path": "/out", "access": "read-write"}]
    first = desk()
    outcome = first.run(f"import os\n{removal}\nawait refund()", mounts=mounts)
    first.client.close()
    assert len(list((tmp_path / "out").iterdir())) == 1
    assert desk().resume(outcome)["error"]["type"] == "PausedRunLost"


def test_the_total_bounds_later_pauses_too(desk):
    one = desk("[limits]\ntotal_paused_bytes = 20_000\n")
    outcome = one.run("await refund()\nawait refund(text='x' * 30_000)")
    assert "total_paused_bytes" in one.resume(outcome)["error"]["message"]


def test_earlier_output_of_another_length_takes_nothing_from_the_stream(desk, tmp_path):
    (tmp_path / "data").mkdir()
    (note := tmp_path / "data/note").write_text("a long note")
    code = "print(open('../data/note').read())\nawait refund()\nprint('done')"
    outcome = desk().run(code, stream=True, mounts=[{"host": str(note.parent), "path": "/data"}])
    note.write_text("short")
    second = desk()
    assert second.resume(outcome, stream=True)["stdout"] == "short\ndone\n"
    assert second.streamed() == "done\n"
