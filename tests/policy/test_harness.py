"""`codeward policy test`."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SLEEP = 'code = "import time\\ntime.sleep(60)"'


def case(*lines, name="the case"):
    return "\n".join(["[[case]]", f"name = {json.dumps(name)}", *lines, ""])


def probing(act, *lines, **named):
    return case(f'settings = {{ validate = "{act}" }}', *lines, **named)


@pytest.fixture
def run_on_scaffold(run_cases, scaffold):
    return lambda *args: run_cases(*args, component=scaffold / "policy.wasm")


def test_the_approval_policy_passes_its_cases(codeward):
    done = codeward("policy", "test", ROOT / "policies/approval", "--require-coverage")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("expectation", "shown"),
    [
        ('verdict = "allow"', "expected: allow"),
        ('verdict = "deny"\nrules = ["other"]', "other"),
        ('verdict = "deny"\nrules = []', "expected: deny"),
        ('verdict = "deny"\nfindings = [{ rule = "long-sleep", line = 1 }]', "long-sleep, line 1"),
        ('verdict = "deny"\nfindings = [{ rule = "long-sleep", column = 9 }]', "column 9"),
        ('verdict = "deny"\nfindings = [{ rule = "long-sleep", message = "zzz" }]', "zzz"),
    ],
)
def test_a_wrong_expectation_shows_expected_against_actual(run_on_scaffold, expectation, shown):
    done = run_on_scaffold(case(SLEEP, expectation))
    expected, actual = done.stdout.split("actual:")
    assert done.returncode == 1
    assert "FAIL the case" in expected and shown in expected
    assert "long-sleep, line 2, column 1" in actual and "2 | time.sleep(60)" in actual


@pytest.mark.parametrize("act", ["panic", "hoard", "undeclared"])
def test_a_fault_does_not_pass_for_a_denial(run_cases, act):
    assert run_cases(probing("deny", 'verdict = "deny"')).returncode == 0
    for rules in ("", 'rules = ["policy-fault"]'):
        done = run_cases(probing(act, 'verdict = "deny"', rules))
        assert (done.returncode, "actual:   a fault" in done.stdout) == (1, True)


def test_nor_does_a_syntax_error_or_a_trap_on_settings(run_cases):
    done = run_cases(probing("deny", 'code = "def"', 'verdict = "deny"'))
    assert (done.returncode, "SyntaxError" in done.stdout) == (1, True)
    done = run_cases(case('settings = { configure = "panic" }', 'settings_error = "coffee"'))
    assert (done.returncode, "trapped" in done.stdout) == (1, True)


def test_a_wrong_call_is_named(run_cases):
    calls = '{ tool = "a", verdict = "allow" }, { tool = "b", arguments.n = 1, verdict = "allow" }'
    done = run_cases(case('settings = { call = "deny", watches = "b" }', f"calls = [{calls}]"))
    assert (done.returncode, 'call 2: b({"n":1})' in done.stdout) == (1, True)


def test_a_case_gives_the_policy_its_context(run_cases):
    context = """
        labels = { team = "red" }
        caller = "ci"
        variables = ["TZ"]
        mounts = [{ path = "/input" }]
        tools = [{ name = "pay", requires_approval = true, input_schema = { type = "object" } }]
    """
    shown = run_cases(probing("echo", context, 'verdict = "allow"')).stdout
    for part in ['("team", "red")', 'Some("ci")', '["TZ"]', "mount /input false", "pay true"]:
        assert part in shown


def test_no_cases_is_a_failure(codeward, run_cases, tmp_path):
    runs = [codeward("policy", "test", tmp_path), run_cases("# nothing yet\n")]
    runs.append(run_cases(case('verdict = "allow"'), "--filter", "no such name"))
    assert [(done.returncode, "no cases" in done.stdout) for done in runs] == [(1, True)] * 3


def test_the_filter_chooses_by_name(run_cases):
    text = case('verdict = "allow"', name="sound") + case('verdict = "deny"', name="wrong")
    assert "1 passed, 1 failed" in run_cases(text).stdout
    done = run_cases(text, "--filter", "oun", "--verbose")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "ok   sound")


def test_rules_that_no_case_fires_are_listed(run_cases):
    text = case('settings = { validate = "deny", rule = "idle" }', 'verdict = "deny"')
    done = run_cases(text)
    assert (done.returncode, done.stdout.splitlines()[1].split()[0]) == (0, "idle")
    assert "    probe" not in done.stdout
    assert run_cases(text, "--require-coverage").returncode == 1


def test_junit_holds_every_case_whatever_its_text(run_cases, tmp_path):
    name = '<a & "b">\x1b\uffff'
    text = case('verdict = "allow"') + case("code = '1 < 2'", 'verdict = "deny"', name=name)
    done = run_cases(text, "--junit", tmp_path / "report.xml")
    suite = ET.parse(tmp_path / "report.xml").find("testsuite")
    passed, failed = suite
    assert (suite.get("tests"), suite.get("failures"), len(passed)) == ("2", "1", 0)
    assert failed.get("name").startswith('<a & "b">') and "1 < 2" in failed.find("failure").text
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (case('verdikt = "allow"'), "line 3, column 1: unknown key `verdikt`; did you mean"),
        (case('verdict = "denied"'), "did you mean `deny`?"),
        (case('code = "1"'), "it needs a `verdict`"),
        ('[[case]]\nverdict = "allow"', "it needs a `name`"),
        (case('code = """'), "cases.toml, line"),
        (b"# caf\xe9\n", "UTF-8"),
    ],
)
def test_a_bad_case_file_names_the_cause(run_cases, text, cause):
    done = run_cases(text)
    assert (done.returncode, "cases.toml" in done.stderr) == (2, True)
    assert cause in done.stderr


def test_a_file_saved_on_windows_works_alike(run_on_scaffold, scaffold):
    text = "\ufeff" + (scaffold / "cases.toml").read_text().replace("\n", "\r\n")
    assert "ok: 7 passed" in run_on_scaffold(text).stdout


def test_a_long_file_is_read_in_pieces_without_a_trace(run_cases):
    decoy = "code = '''\n" + "[[case]]\n" * 9 + "'''"
    text = 'settings = { validate = "deny" }\n' + case(decoy, 'verdict = "deny"') * 3000
    assert "ok: 3000 passed" in run_cases(text).stdout
    for slip in ("verdikt = 1", "verdict = = 1"):
        line = text.count("\n") + 3
        assert f"line {line}," in run_cases(text + case(slip) + case('verdict = "deny"')).stderr


def test_cases_alone_test_a_configuration(codeward, tmp_path):
    (tmp_path / "cases.toml").write_text(case('code = "import random"', 'verdict = "deny"'))
    config = tmp_path / "codeward.toml"
    for settings, code in [('{ deny = ["random"] }', 0), ("{}", 1)]:
        config.write_text(f"[policies.imports]\nsettings = {settings}")
        assert codeward("policy", "test", tmp_path, "--config", config).returncode == code
    assert "holds no policy" in codeward("policy", "test", tmp_path).stderr
