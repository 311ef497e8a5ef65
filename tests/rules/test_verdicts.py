"""Programs of many kinds, on both sides of the default rules."""

from pathlib import Path

import pytest


def kinds(name):
    text = (Path(__file__).parent / name).read_text(encoding="utf-8")
    for section in text.split("\n## ")[1:]:
        kind, *programs = section.strip().split("\n")
        yield pytest.param(kind, [line.replace("⏎", "\n") for line in programs], id=kind)


@pytest.mark.parametrize(("rule", "programs"), list(kinds("denied.txt")))
def test_denied_by_the_rule_that_should(rules, rule, programs):
    assert {code: rules(code) for code in programs if rule not in rules(code)} == {}


@pytest.mark.parametrize(("kind", "programs"), list(kinds("accepted.txt")))
def test_accepted(rules, kind, programs):
    assert {code: rules(code) for code in programs if rules(code)} == {}


@pytest.mark.parametrize("policy", ["imports", "environ", "reflection"])
def test_the_cases_beside_each_policy_hold(codeward, policy):
    folder = Path(__file__).parent.parent.parent / "policies" / policy
    done = codeward("policy", "test", folder, "--mutate", "--require-coverage")
    assert done.returncode == 0, done.stdout + done.stderr
