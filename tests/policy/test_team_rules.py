"""Rules in the configuration: in the workbench, and in a running server."""

import json
from pathlib import Path

import pytest
from serve_client import wait_until

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples/rules").iterdir())
TOOLS = [{"name": name} for name in ("echo", "pay", "swap")]
AUDIT = '[audit]\npath = "audit.jsonl"\n'
SWAPPING = """
seen = [await pay(value=1), await swap()]
try:
    seen.append(await pay(value=2))
except Exception as error:
    seen.append(str(error))
seen
"""


def rule(when, then="deny", on="call", id="r", more=""):
    keys = f'id = "{id}"\non = "{on}"\nwhen = \'{when}\'\nthen = "{then}"\nmessage = "by {id}"'
    return f"[[policies.rules.settings.rule]]\n{keys}\n{more}\n"


@pytest.fixture
def start(serve, tmp_path):
    """Starts an audited server whose `swap(text)` waits until that configuration is in force."""

    def start(text=""):
        config, log = tmp_path / "codeward.toml", tmp_path / "audit.jsonl"
        config.write_text(AUDIT + text)
        client = serve(config)
        client.request("describe")

        def lines(kind):
            return [
                it for it in map(json.loads, log.read_text().splitlines()) if it["kind"] == kind
            ]

        def swap(text):
            before = len(lines("reload"))
            config.with_suffix(".next").write_text(AUDIT + text)
            config.with_suffix(".next").replace(config)
            return wait_until(lambda: lines("reload")[before:], seconds=120)[0]

        client.handlers["pay"] = lambda value: value
        client.lines, client.swap, client.audit = lines, swap, log
        return client

    return start


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_each_example_is_short_and_passes_its_cases(codeward, example, tmp_path):
    config = example / "codeward.toml"
    done = codeward("policy", "test", example, "--config", config)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(config.read_text().splitlines()) <= 10
    (empty := tmp_path / "empty.toml").write_text("[policies]")
    without = codeward("policy", "test", example, "--config", empty)
    assert without.returncode == 1, without.stderr


def test_the_rules_policy_passes_its_cases(codeward):
    done = codeward("policy", "test", ROOT / "policies/rules", "--mutate")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    "text, last",
    [
        ("[policies.approval]\nsettings = { deny = ['p*'] }", "denied: the tool `pay` is banned"),
        (rule('tool == "pay" && "pay" in earlier'), "denied: by r"),
        (rule('labels.team == "a"', on="run"), "denied: by r"),
        (rule('fact.kind == "tool"', on="fact"), "denied: by r"),
        (rule("true", then="ask", on="run"), "not approved: by r"),
        (rule('labels.team == "b"', on="run"), "2"),
    ],
)
def test_a_change_holds_for_the_next_call_of_a_run_under_way(start, text, last):
    client = start()
    client.handlers["swap"] = lambda: client.swap(text)["ok"]
    first, swapped, second = client.execute(SWAPPING, tools=TOOLS, labels={"team": "a"})["result"]
    assert (first, swapped) == (1, True) and last in str(second)
    [run] = client.lines("run")
    assert ["policies" in call for call in run["tool_calls"]] == [False, False, True]


def test_an_approved_run_is_not_asked_again_after_an_unrelated_change(start):
    client = start(asking := rule("true", then="ask", on="run"))
    client.approve = lambda request: "tool" not in request
    client.handlers["swap"] = lambda: client.swap(asking + rule("false", id="other"))["ok"]
    assert client.execute(SWAPPING, tools=TOOLS)["result"] == [1, True, 2]


def test_a_ban_holds_for_a_call_that_was_waiting_for_a_person(start):
    client = start(asking := rule("true", then="ask"))
    client.approve = lambda request: True
    assert client.execute("await pay(value=1)", tools=TOOLS)["result"] == 1
    client.approve = lambda request: client.swap(asking + rule("true", id="ban"))["ok"]
    outcome = client.execute("await pay(value=1)", tools=TOOLS)
    assert "was denied: by ban" in outcome["error"]["message"]


def test_a_reload_is_an_audit_line_that_says_what_changed(start):
    client = start(rule("false", id="kept") + rule("false", id="gone"))
    line = client.swap(rule("1 > 2", id="kept") + rule("false", id="new"))
    assert line["ok"] and "rules" in [policy["name"] for policy in line["policies"]]
    assert {it["key"].split("settings.rule.")[1]: it["change"] for it in line["changes"]} == {
        "kept.when": "changed",
        "gone": "removed",
        "new": "added",
    }
    broken = client.swap(rule("tool ==", id="kept"))
    assert not broken["ok"] and broken["policies"] == line["policies"]
    wait_until(lambda: "rule `kept`: `when`, column 8" in client.log())


def test_a_tool_name_that_matches_nothing_is_reported(codeward, start, tmp_path):
    client = start(
        "[policies.approval]\nsettings = { deny = ['wier_*'] }\n" + rule('tool == "pay"')
    )
    assert wait_until(
        lambda: "wier_*" in client.log() and "matches no configured tool" in client.log()
    )
    check = ["check", "-c", "1", "--config", tmp_path / "codeward.toml"]
    warned = codeward(*check, "--tool", "pay", "--tool", "wire_out").stderr
    assert '"wier_*"' in warned and '"pay"' not in warned
    assert '`rules` names the tool "pay"' in codeward(*check).stderr


def test_check_and_explain_stand_in_for_a_caller(codeward, tmp_path):
    config = tmp_path / "codeward.toml"
    when = 'tools == ["t"] && labels.?a.orValue("") == "b" && caller == "c" && profile == "p"'
    config.write_text("[profiles.p]\n" + rule(when, on="run"))
    flags = ["--tool=t", "--label=a=b", "--caller=c", "--profile=p"]
    for left_out in [None, *flags]:
        given = ["-c", "1", "--json", "--config", config, *(it for it in flags if it != left_out)]
        assert json.loads(codeward("check", *given).stdout)["status"] == (
            "ok" if left_out else "denied"
        )
        explained = json.loads(codeward("policy", "explain", *given).stdout)
        assert explained["verdict"] == ("allow" if left_out else "deny")


def test_explain_shows_origins_totals_and_charges(codeward):
    calls = ['orders={} [{"total": 600}]', 'refund={"amount": 600}', 'refund={"amount": 600}']
    config = ROOT / "examples/rules/daily-refunds/codeward.toml"
    flags = ["--config", config, "--label=tenant=acme", *(f"--call={call}" for call in calls)]
    shown = codeward("policy", "explain", "-c", "f(amount=1)", *flags).stdout
    assert "origin of amount: tool:orders" in shown
    assert 'budget daily-refunds of "acme": 0 spent, 600 charged' in shown
    assert "600 spent, 0 charged\n     rules/daily-refunds: the day's refunds" in shown


def test_replay_is_exact_for_origins_and_tries_a_new_budget(codeward, start, tmp_path):
    client = start(text := rule('tool == "pay" && !("tool:echo" in origin.value)'))
    for _ in range(3):
        outcome = client.execute("await pay(value=await echo(value=2 * 2))", tools=TOOLS)
        assert outcome["result"] == 4

    def replay(text):
        (tmp_path / "next.toml").write_text(text)
        done = codeward(
            "policy", "replay", client.audit, "--json", "--config", tmp_path / "next.toml"
        )
        report = json.loads(done.stdout)
        return report["changed"], report["uncertain"] + report["undecided"]

    assert replay(text) == (0, 0)
    assert replay(text.replace("tool:echo", "code")) == (3, 0)
    budget = 'budget = { amount = "args.value", limit = 9, window = "1h" }'
    assert replay(rule('tool == "pay"', more=budget)) == (1, 0)
    assert replay(rule('tool == "echo" && !("tool:pay" in origin.value)')) == (0, 3)


def test_twenty_rules_on_the_facts_of_ten_thousand_lines_are_within_limits(codeward, tmp_path):
    rules = [rule(f'fact.reaches("time.f{n}")', on="fact", id=f"r{n}") for n in range(20)]
    (tmp_path / "codeward.toml").write_text("".join(rules))
    code = "import time\n" + "print(len(str(time.time())), end='')\n" * 9998 + "time.f19()"
    done = codeward("check", "--json", "--config", tmp_path / "codeward.toml", input=code)
    [finding] = json.loads(done.stdout)["findings"]
    assert (finding["rule"], finding["line"]) == ("r19", 10_000)


def test_the_runner_loads_no_rules_policy_until_it_has_rules(start):
    client = start()
    client.execute("1")
    assert "rules" not in [policy["name"] for policy in client.lines("run")[0]["policies"]]
    assert "rules" in [policy["name"] for policy in client.swap(rule("false"))["policies"]]
