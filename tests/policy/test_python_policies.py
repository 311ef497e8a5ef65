"""A stock componentize-py component loads, decides as the Rust one does, and is pure."""

import json
import socket

import pytest

# Added to the scaffold, so that one build serves every test.
ON_REQUEST = """

import os, random, socket, time, uuid

def attempt(act):
    try:
        return repr(act())
    except OSError:
        return "refused"

def validate(self, program, usual=NoLongSleep.validate):
    if "fail" in program.labels:
        raise KeyError("no such thing")
    if "file" in program.labels:
        time.sleep(3600)
        address = "127.0.0.1", int(program.labels["port"])
        yield LONG_SLEEP.because(attempt(lambda: open(program.labels["file"]).read()))
        yield LONG_SLEEP.because("socket " + attempt(lambda: socket.socket().connect(address)))
        yield LONG_SLEEP.because(repr(dict(os.environ)))
        yield LONG_SLEEP.because(repr([time.time(), random.random(), uuid.uuid4(), hash("a")]))
    yield from usual(self, program)

NoLongSleep.validate = validate
"""
SECRET = {"HOST_SECRET": "hunter2"}


@pytest.fixture(scope="module")
def project(codeward, toolchains, tmp_path_factory):
    folder = tmp_path_factory.mktemp("python") / "rules"
    codeward("policy", "new", folder, "--language", "python")
    with (folder / "policy.py").open("a") as source:
        source.write(ON_REQUEST)
    done = codeward("policy", "build", folder, env={**toolchains, **SECRET}, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def explain(codeward, project, tmp_path):
    def run(*args, code="1", settings="{}"):
        config = tmp_path / "codeward.toml"
        component = json.dumps(str(project / "policy.wasm"))
        config.write_text(f"[policies.team]\ncomponent = {component}\nsettings = {settings}")
        command = ["policy", "explain", "-", "--json", "--config", config, *args]
        done = codeward(*command, env=SECRET, input=code)
        if done.returncode:
            return done.stderr
        (team,) = (it for it in json.loads(done.stdout)["policies"] if it["policy"] == "team")
        return [finding["message"] for finding in team["findings"]]

    return run


def test_it_passes_the_scaffolds_cases(codeward, project):
    done = codeward("policy", "test", project, "--mutate", "--require-coverage")
    assert done.returncode == 0, done.stdout


def test_it_is_granted_nothing_and_answers_alike_every_time(explain, tmp_path):
    (tmp_path / "file").write_text("content")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        socket.create_connection(listener.getsockname()).close()
        labels = [f"--label=file={tmp_path / 'file'}", f"--label=port={listener.getsockname()[1]}"]
        first = explain(*labels)
        assert first[:2] == ["refused", "socket refused"]
        assert "hunter2" not in first[2] and first[3].startswith("[0.0, ")
        assert explain(*labels) == first


def test_an_exception_is_the_policys_fault_and_is_named(explain):
    (message,) = explain("--label=fail=1")
    assert message.startswith("policy `team` raised KeyError: 'no such thing' (policy.py, line ")


def test_settings_are_checked_by_name_and_type(explain):
    assert "unknown setting `max_second`" in explain(settings="{ max_second = 1 }")
    assert "`max_seconds`: expected float" in explain(settings="{ max_seconds = true }")


def test_ten_thousand_lines_are_within_its_limits(explain):
    code = "import time\n" + "print(len(str(time.time())), end='')\n" * 9998 + "time.sleep(9)"
    assert explain(code=code) == ["this may sleep for more than 5 seconds"]


GOVERNING = """
from dataclasses import dataclass

from codeward_sdk import ALLOW, KEEP, Approver, Budget, Filter, Rule

NO = Rule("no", "No", "Do not.")


@dataclass
class Governing(Approver, Filter):
    rules = (NO,)
    needs_origins = True

    def mentioned_tools(self):
        return ["pay"]

    def approve_call(self, program, call):
        if "code" not in call.origins["to"]:
            return NO.deny(f"{call.origins['to']} after {call.called()} in {program.profile}")
        has_room = call.spend(Budget("hourly", "all", 0.3, 3600), call.arguments["amount"])
        return ALLOW if has_room else NO.deny("used up")

    def treat(self, program, content):
        if content.kind == "answer" and content.arguments["amount"] == 0:
            return NO.refuse("nothing was paid")
        return NO.replace(content.text.upper(), "shouted") if "x" in content.text else KEEP
"""
GOVERNED = """
[[case]]
name = "origins and budgets"
code = "await pay(to='ann', amount=0)"
profile = "p"
calls = [
  { tool = "pay", arguments = { to = "ann", amount = 0.1 }, answer = "bo", verdict = "allow" },
  { tool = "pay", arguments = { to = "bo" }, verdict = "deny", message = "after ['pay'] in p" },
  { tool = "pay", arguments = { to = "ann", amount = 0.2 }, verdict = "allow" },
  { tool = "pay", arguments = { to = "ann", amount = 1e-9 }, verdict = "deny", message = "used" },
]
texts = [
  { kind = "stdout", text = "six", verdict = "replace", becomes = "SIX", rules = ["no"] },
  { kind = "result", value = ["x"], verdict = "replace", becomes = ["X"] },
  { kind = "file", name = "a.txt", text = "one", verdict = "keep" },
  { kind = "answer", name = "pay", arguments = { amount = 0 }, text = "1", verdict = "refuse" },
]
"""


def test_it_can_use_origins_budgets_and_filters(codeward, toolchains, tmp_path):
    codeward("policy", "new", tmp_path, "--language", "python")
    (tmp_path / "policy.py").write_text(GOVERNING)
    (tmp_path / "cases.toml").write_text(GOVERNED)
    manifest = tmp_path / "pyproject.toml"
    manifest.write_text(manifest.read_text().replace('["validator"]', '["filter", "approver"]'))
    for step in ("build", "test"):
        done = codeward("policy", step, tmp_path, env=toolchains, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr

    config = tmp_path / "codeward.toml"
    config.write_text('[policies.team]\ncomponent = "policy.wasm"')
    assert 'names the tool "pay"' in codeward("check", "-c", "1", "--config", config).stderr
    call = ["-c", "f(to='ann')", "--call", 'pay={"to": "ann", "amount": -1}']
    explained = codeward("policy", "explain", "--config", config, *call).stdout
    assert "raised ValueError: an amount must be from 0" in explained

    call = ["-c", "f(to='a', amount=1)", "--call", 'pay={"to": "a", "amount": 0.1} ["x"]']
    explained = codeward("policy", "explain", "--config", config, *call, "--stdout=six").stdout
    assert 'the code gets: ["X"]' in explained and "the caller gets: SIX" in explained

    for right, wrong, shown in [
        ('"SIX"', '"six"', "actual:   replace SIX"),
        ('["X"]', '["x"]', 'actual:   replace ["X"]'),
        ('["no"]', "[]", "no: changed stdout"),
        ("arguments = { amount = 0 }, ", "", "raised KeyError"),
    ]:
        (tmp_path / "cases.toml").write_text(GOVERNED.replace(right, wrong))
        done = codeward("policy", "test", tmp_path, "--component", tmp_path / "policy.wasm")
        assert done.returncode == 1 and shown in done.stdout, done.stdout
