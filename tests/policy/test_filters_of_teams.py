"""A team's own filter, from each SDK: it does to a text what the text asks for."""

import json

import pytest

RUST = """
use codeward_sdk::*;

const OWN: Rule = Rule { id: "own", summary: "Does as it is told", help: "" };

#[derive(Deserialize)]
struct Obedient {}

impl Policy for Obedient {
    const RULES: &[Rule] = &[OWN];
}

impl Filter for Obedient {
    fn treat(&self, _: &Program, content: &Content) -> Treatment {
        let (text, name) = (content.text(), content.name().unwrap_or_default());
        let arguments = content.arguments::<serde_json::Value>().unwrap_or_default();
        match text.trim_matches(['"', '\\n']) {
            "describe" => {
                let (kind, has_value) = (content.kind, arguments["value"].is_string());
                OWN.replace(format!("\\"{kind} {name} {has_value}\\""), "as told")
            }
            "refuse hunter2" => OWN.refuse("as told"),
            "crash hunter2" => panic!("{text}"),
            "garble hunter2" => OWN.replace("{hunter2", "as told"),
            "climb" => OWN.replace("../climbed", "as told"),
            _ if text.contains("[redacted]") => OWN.replace("\\"second\\"", "as told"),
            _ => Treatment::Keep,
        }
    }

    fn sees_outcome(&self, program: &Program) -> bool {
        assert!(program.label("sees") != Some("crash"));
        program.label("sees").is_some()
    }
}

export!(Obedient: Filter);
"""
PYTHON = """
from codeward_sdk import KEEP, Filter, Rule

OWN = Rule("own", "Does as it is told", "")

class Obedient(Filter):
    rules = (OWN,)

    def treat(self, program, content):
        match content.text.strip('"\\n'):
            case "describe":
                has_value = str(bool(content.arguments)).lower()
                return OWN.replace(f'"{content.kind} {content.name or ""} {has_value}"', "as told")
            case "refuse hunter2":
                return OWN.refuse("as told")
            case "crash hunter2":
                print(content.text)
                raise ValueError(content.text)
            case "garble hunter2":
                return OWN.replace("{hunter2", "as told")
            case "climb":
                return OWN.replace("../climbed", "as told")
        return OWN.replace('"second"', "as told") if "[redacted]" in content.text else KEEP

    def sees_outcome(self, program):
        assert program.labels.get("sees") != "crash"
        return "sees" in program.labels
"""
TOOLS = [{"name": "echo"}, {"name": "secret"}]
SEES = {"sees": "outcome"}


@pytest.fixture(scope="module", params=["rust", "python"])
def component(request, codeward, toolchains, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "obedient"
    codeward("policy", "new", folder, "--language", request.param)
    if request.param == "rust":
        (folder / "src/lib.rs").write_text(RUST)
    else:
        (folder / "policy.py").write_text(PYTHON)
        project = folder / "pyproject.toml"
        project.write_text(project.read_text().replace('["validator"]', '["filter"]'))
    done = codeward("policy", "build", folder, env=toolchains, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder / "policy.wasm"


@pytest.fixture
def start(serve, component, tmp_path):
    def start(more=""):
        team = f"[policies.team]\ncomponent = {json.dumps(str(component))}\n{more}\n"
        (tmp_path / "codeward.toml").write_text(team + '[audit]\npath = "audit.jsonl"\n')
        client = serve(tmp_path / "codeward.toml")
        client.handlers["secret"] = lambda act: f"{act} hunter2"
        client.all_said = lambda: (tmp_path / "audit.jsonl").read_text() + client.log()
        return client

    return start


def test_it_is_shown_each_text_after_the_filters_before_it(start):
    client = start('[policies.redact]\nsettings = { kinds = ["card"] }')
    code = "print('describe')\nopen('a', 'w').write('describe')\nawait echo(value='describe')"
    outcome = client.execute(code, tools=TOOLS, labels=SEES)
    assert (outcome["result"], outcome["stdout"]) == ("answer echo true", '"stdout  false"')
    assert outcome["files"][0]["size"] == len('"file a false"')
    assert client.execute(code, tools=TOOLS)["stdout"] == "describe\n"
    chained = client.execute("await echo(value='4111111111111111')", tools=TOOLS)
    assert chained["result"] == "second"
    assert [finding["policy"] for finding in chained["findings"]] == ["redact", "team"]


ACTS = {
    "refuse": ("own", "as told"),
    "crash": ("policy-fault", "policy `team` "),
    "garble": ("policy-fault", "policy `team` replaced JSON with text that is not JSON"),
}


def test_a_refusal_or_a_fault_withholds_the_text_and_never_quotes_it(start):
    client = start()
    for act, (rule, why) in ACTS.items():
        answer = client.execute(f"await secret(act='{act}')", tools=TOOLS)
        told = f"secret was called, but a filter withheld the answer of `secret`: {why}"
        assert answer["error"]["message"].startswith(told)
        assert answer["tool_calls"] == [{"name": "secret", "status": "ok"}]
        result = client.execute(f"'{act} hunter' + str(2)", labels=SEES)
        assert (result["status"], result["error"]["type"]) == ("error", "OutputWithheld")
        for outcome in (answer, result):
            assert [finding["rule"] for finding in outcome["findings"]] == [rule]
            assert "hunter2" not in json.dumps(outcome) + client.all_said()


def test_every_part_of_the_outcome_can_be_withheld(start, tmp_path):
    client, folder = start(), tmp_path / "out"
    for act in ("refuse", "crash"):
        code = f"t = '{act} hunter' + str(2)\nprint(t)\nopen('a', 'w').write(t)\n"
        code += "open(t, 'w').close()\nopen('climb', 'w').close()\nraise ValueError(t)"
        outcome = client.execute(code, labels=SEES, stream=True, output_folder=str(folder))
        assert (outcome["stdout"], outcome["error"]["message"]) == ("", "[withheld]")
        assert sorted(it["path"] for it in outcome["files"]) == ["[withheld]", "[withheld]-2", "a"]
        assert all(it["omitted"].startswith("a filter") for it in outcome["files"])
        assert not client.seen and not folder.exists() and not (tmp_path / "climbed").exists()


def test_a_sessions_ending_has_the_labels_of_its_last_call(start):
    client = start()
    session = client.request("session.open")["session"]
    client.execute(
        "import atexit\natexit.register(print, 'describe')", session=session, labels=SEES
    )
    ending = client.request("session.close", session=session)["outcome"]
    assert ending["stdout"] == '"stdout  false"'


def test_a_filter_that_cannot_give_its_scope_denies_the_run(start):
    outcome = start().execute("print(1)", labels={"sees": "crash"})
    assert (outcome["status"], outcome["findings"][0]["rule"]) == ("denied", "policy-fault")


def test_in_monitor_mode_a_fault_stops_nothing(start):
    client = start('mode = "monitor"')
    assert client.execute("1", labels={"sees": "crash"})["result"] == 1
    for act, (rule, _) in ACTS.items():
        outcome = client.execute(f"await secret(act='{act}')", tools=TOOLS)
        assert outcome["result"] == f"{act} hunter2"
        assert [(it["rule"], it["enforced"]) for it in outcome["findings"]] == [(rule, False)]
