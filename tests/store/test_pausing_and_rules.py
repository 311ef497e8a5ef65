"""What the policies and the audit log make of calls that wait in a pause."""

import json

import pytest
from desk import INVALID, PER_CALL, TOOLS, asked
from serve_client import RpcError


def rule(when, then="deny", more=""):
    head = '[[policies.rules.settings.rule]]\nid = "r"\non = "call"\nmessage = "the rule"\n'
    return f"{head}when = '{when}'\nthen = \"{then}\"\n{more}\n"


REFUND_FIRST = rule('tool == "look" && !("refund" in earlier)')
GATHER = "import asyncio\nawait asyncio.gather({}, return_exceptions=True)"


def test_a_call_that_waits_is_not_among_the_earlier_ones(desk, later, ledger):
    first = desk(REFUND_FIRST)
    outcome = first.run(GATHER.format("refund(), look()") + "\nawait look()")
    assert asked(outcome) == [{}] and not ledger
    ended = later(first, REFUND_FIRST).resume(outcome)
    assert [call["status"] for call in ended["tool_calls"]] == ["ok", "denied", "ok"]


def test_nor_is_one_that_was_given_up_while_it_waited(desk, ledger):
    code = """
import asyncio
task = asyncio.create_task(refund())
await asyncio.sleep(0)
task.cancel()
await asyncio.wait([task])
await look()
"""
    assert "was denied" in desk(REFUND_FIRST).run(code)["error"]["message"] and not ledger


def test_a_call_is_judged_by_what_was_made_while_it_waited(desk, later, codeward, tmp_path):
    log, rules = tmp_path / "log", rule('tool == "refund" && "look" in earlier')
    config = f"{rules}[audit]\npath = {json.dumps(str(log))}\n"
    first = desk(config)
    outcome = first.run(GATHER.format("refund(), look()"))
    ended = later(first, config).resume(outcome)
    assert [call["status"] for call in ended["tool_calls"]] == ["denied", "ok"]
    (tmp_path / "same.toml").write_text(rules + PER_CALL)
    replayed = codeward("policy", "replay", "--config", tmp_path / "same.toml", log)
    assert replayed.returncode == 0 and "3 decisions" in replayed.stdout


def test_a_yes_does_not_cover_a_rule_that_was_not_shown(desk, later, ledger):
    config = rule("true", "ask", 'budget = { limit = 1, window = "24h" }')
    first = desk(config)
    outcome = first.run(GATHER.format("refund(n=1), refund(n=2)"))
    assert not any("the rule" in question["reason"] for question in outcome["pending"])
    second = later(first, config)
    again = second.resume(outcome)
    assert asked(again) == [{"n": 2}] and "the rule" in again["pending"][0]["reason"]
    assert second.resume(again)["status"] == "ok" and len(ledger) == 2


def test_what_a_filter_found_before_the_pause_is_reported(desk, later):
    config = '[policies.redact]\nsettings = { kinds = ["card"] }\n'
    first = desk(config)
    first.client.handlers["look"] = lambda: "4111 1111 1111 1111"
    outcome = first.run("card = await look()\nawait refund()\ncard")
    ended = later(first, config).resume(outcome)
    assert "4111" not in ended["result"]
    assert [finding["policy"] for finding in ended["findings"]] == ["redact"]


def test_a_run_that_cannot_go_on_has_its_earlier_calls_in_its_last_line(desk, tmp_path):
    config = f"[audit]\npath = {json.dumps(str(tmp_path / 'log'))}\n"
    first = desk(config)
    outcome = first.run("await look()\nawait refund()")
    first.start_resume(outcome)
    assert first.client.receive()["method"] == "tool.call"
    first.kill()
    assert desk(config).resume(outcome)["error"]["type"] == "CallInDoubt"
    last = json.loads((tmp_path / "log").read_text().splitlines()[-1])
    assert last["started"] and [it["status"] for it in last["tool_calls"]] == ["ok", "cancelled"]


def test_a_resume_that_lacks_a_tool_leaves_the_run_paused(desk, later):
    first = desk()
    outcome = first.run("await refund()")
    second = later(first)
    with pytest.raises(RpcError, match='lacks "refund"') as refused:
        second.resume(outcome, tools=TOOLS[:1])
    assert refused.value.code == INVALID
    assert second.resume(outcome, tools=TOOLS[::-1])["status"] == "ok"
