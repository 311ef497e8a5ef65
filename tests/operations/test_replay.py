"""`codeward policy replay`, on logs that the real binary wrote."""

import json
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"
NO_RANDOM = '[policies.imports]\nsettings = { deny = ["random"] }\n'
PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'
TOOLS = [{"name": name} for name in ("pay", "send_email", "read_customers")]


@pytest.fixture
def replay(codeward, tmp_path):
    def run(log, config="", *flags):
        (tmp_path / "next.toml").write_text(config)
        return codeward("policy", "replay", log, "--config", tmp_path / "next.toml", *flags)

    return run


@pytest.fixture
def changes(replay):
    """Each group as a line of text, and the report."""

    def run(log, config=""):
        done = replay(log, config, "--json")
        report = json.loads(done.stdout)
        assert done.returncode == bool(report["changed"] + report["uncertain"])
        form = "{count} {subject} {rule}: {from} -> {to}"
        return [form.format_map({"rule": "-", **group}) for group in report["groups"]], report

    return run


def paying(client):
    client.handlers = {tool["name"]: lambda **arguments: True for tool in TOOLS}
    client.approve = lambda request: True
    return client


def test_changes_are_grouped_by_rule_with_examples(audited, replay, changes):
    client = audited()
    for code in ["x = 1\nimport random", "import sqlite3, random", "import dill", "def", "1"]:
        client.execute(code)
    assert changes(client.audit)[0] == []
    done = replay(client.audit, NO_RANDOM.replace("}", ', allow = ["dill"] }'))
    assert done.returncode == 1
    assert "imports/module: 1 run, deny -> allow" in done.stdout
    assert f"{client.audit}:1: import random" in done.stdout


def test_a_monitored_rule_is_listed_and_changes_nothing(audited, changes):
    client = audited()
    client.execute("import random")
    groups, report = changes(client.audit, NO_RANDOM + 'mode = "monitor"')
    assert (groups, report["changed"]) == (["1 run module: silent -> monitored"], 0)


def test_another_approval_mode_moves_the_question_to_the_calls(audited, changes):
    client = paying(audited())
    client.execute("await pay()\nawait pay()", tools=[{"name": "pay", "requires_approval": True}])
    assert changes(client.audit)[0] == []
    assert changes(client.audit, PER_CALL)[0] == [
        "2 tool call call-needs-approval: allow -> ask",
        "1 run tools-need-approval: ask -> allow",
    ]


def test_a_session_is_judged_in_the_light_of_its_earlier_runs(audited, changes, tmp_path):
    client = audited()
    one, other = (client.request("session.open")["session"] for _ in range(2))
    client.execute("import os\ne = os.environ", session=one)
    client.execute("e = {}", session=other)
    assert client.execute("e['A'] = '1'", session=one)["status"] == "denied"
    assert client.execute("e['A'] = '1'", session=other)["status"] == "ok"
    groups, report = changes(client.audit)
    assert (groups, report["decisions"], report["undecided"]) == ([], 4, 0)

    rotated = tmp_path / "rotated.jsonl"
    rotated.write_text("".join(client.audit.read_text().splitlines(keepends=True)[2:]))
    groups, report = changes(rotated)
    assert (groups, report["undecided"]) == ([], 1)


def test_calls_are_judged_with_their_history(audited, changes, payments):
    client = paying(audited(payments))
    burst = "await asyncio.gather(*[pay(amount=400) for _ in range(4)], return_exceptions=True)"
    client.execute(burst, tools=TOOLS)
    session = client.request("session.open")["session"]
    client.execute("await read_customers()", tools=TOOLS, session=session)
    denied = client.execute("await send_email()", tools=TOOLS, session=session)
    assert denied["tool_calls"][0]["status"] == "denied"

    groups, report = changes(client.audit, payments)
    assert (groups, report["decisions"], report["undecided"]) == ([], 9, 0)
    tighter = payments + "settings = { budget = 500 }"
    assert changes(client.audit, tighter)[0] == ["1 tool call over-budget: ask -> deny"]


def test_a_masked_field_is_no_change(audited, changes, payments):
    client = paying(audited(f'mask = ["amount"]\n{payments}'))
    assert client.execute("await pay(amount=5)\nimport random", tools=TOOLS)["status"] == "ok"
    groups, report = changes(client.audit, payments)
    assert (groups, report["undecided"]) == ([], 1)
    assert changes(client.audit, payments + NO_RANDOM)[0] == ["1 run module: allow -> deny"]
    _, report = changes(client.audit, payments + "settings = { budget = 500 }")
    assert (report["changed"], report["uncertain"]) == (0, 1)


def test_a_torn_last_line_is_reported_and_fails_the_replay(replay, tmp_path):
    whole = (FIXTURES / "audit-version-1.jsonl").read_bytes()
    last = whole.splitlines()[-1]
    for length in (1, 30, last.index("é".encode()) + 1, len(last) - 1):
        (tmp_path / "torn.jsonl").write_bytes(whole + last[:length])
        done = replay(tmp_path / "torn.jsonl", PER_CALL)
        assert done.returncode == 2
        assert "0 changed" in done.stdout and "1 line skipped" in done.stdout
        assert f"line {len(whole.splitlines()) + 1}: a torn line" in done.stderr


def test_a_log_whose_every_run_is_damaged_does_not_pass(replay, tmp_path):
    (tmp_path / "damaged.jsonl").write_text('{"version": 1, "kind": "run", "code": 7}\n' * 2)
    done = replay(tmp_path / "damaged.jsonl")
    assert (done.returncode, done.stderr.count("a damaged record")) == (2, 2)


@pytest.mark.parametrize("status", ["cancelled", "error"])
def test_a_run_that_never_started_is_ordinary(changes, tmp_path, status):
    lines = (FIXTURES / "audit-version-1.jsonl").read_bytes().splitlines()
    run = next(record for record in map(json.loads, lines) if record["kind"] == "run")
    run.pop("approval", None)
    run.update(status=status, started=False, findings=[], tool_calls=[])
    (tmp_path / "queued.jsonl").write_text(json.dumps(run) + "\n")
    groups, report = changes(tmp_path / "queued.jsonl")
    assert (groups, report["runs"], report["skipped"]) == ([], 1, 0)


@pytest.mark.parametrize("start, end", [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n\r\n")])
def test_a_log_of_version_1_is_still_read(changes, tmp_path, start, end):
    lines = (FIXTURES / "audit-version-1.jsonl").read_bytes().splitlines()
    (tmp_path / "old.jsonl").write_bytes(start + end.join(lines))
    groups, report = changes(tmp_path / "old.jsonl", PER_CALL + NO_RANDOM)
    assert (groups, report["runs"], report["skipped"]) == (["1 run module: allow -> deny"], 6, 0)


@pytest.mark.parametrize(
    "text, cause",
    [("[limits]\n", "not an audit log"), ('{"version": 2, "kind": "run"}\n', "newer codeward")],
)
def test_a_file_that_cannot_be_replayed_does_not_pass(replay, tmp_path, text, cause):
    (tmp_path / "wrong").write_text(text)
    done = replay(tmp_path / "wrong")
    assert (done.returncode, cause in done.stderr) == (2, True)
