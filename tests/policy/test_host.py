"""Policies in the real binary: `explain`, bad components in a server, and the compile cache."""

import json
import resource

import pytest

WRITE = "import os\ne = os.environ\ne['A'] = 'b'\n"


def configuration(probe, settings, mode="enforce"):
    component = json.dumps(str(probe))
    return f'[policies.team]\ncomponent = {component}\nmode = "{mode}"\nsettings = {{ {settings} }}'


def test_explain_shows_facts_and_each_verdict_with_its_time(codeward, tmp_path):
    (tmp_path / "code.py").write_text(WRITE)
    lines = codeward("policy", "explain", tmp_path / "code.py", "--tree").stdout.splitlines()
    words = [" ".join(line.split()) for line in lines]
    assert '3:1 name write os.environ["A"] (item) by way of e' in words
    assert "3:1 targets: Subscript" in words and words[-1] == "Verdict: deny"
    assert any(line.startswith("environ validator deny ") and line[-1] == "s" for line in words)

    whole = json.loads(codeward("policy", "explain", "-", "--json", input=WRITE).stdout)
    verdicts = {it["policy"]: it["verdict"] for it in whole["policies"] if it["seconds"] > 0}
    assert verdicts == dict(imports="allow", environ="deny", reflection="allow")


def test_explain_reports_code_that_does_not_parse(codeward):
    done = codeward("policy", "explain", "-c", "def")
    assert (done.returncode, "SyntaxError" in done.stderr) == (1, True)


@pytest.mark.parametrize("act", ["loop", "hoard", "panic", "recurse", "span-past-end"])
def test_a_bad_policy_fails_its_own_calls_and_the_server_goes_on(serve, probe, act):
    client = serve(configuration(probe, f'call = "{act}", watches = "fail"'))
    tools = [{"name": "echo"}, {"name": "fail"}]
    outcome = client.execute("await fail()", tools=tools)
    (finding,) = outcome["findings"]
    assert (finding["policy"], finding["rule"]) == ("team", "policy-fault")
    assert (outcome["tool_calls"], client.seen) == ([{"name": "fail", "status": "denied"}], [])
    assert client.execute("await echo(value=7)", tools=tools)["result"] == 7


def test_a_monitored_policy_is_reported_and_the_code_runs(serve, probe):
    for mode, status in [("enforce", "denied"), ("monitor", "ok")]:
        outcome = serve(configuration(probe, 'validate = "deny"', mode)).execute("1")
        enforced = [finding["enforced"] for finding in outcome["findings"]]
        assert (outcome["status"], enforced) == (status, [mode == "enforce"])


def test_an_approver_sees_the_calls_of_the_whole_session(serve, probe):
    client = serve(configuration(probe, 'call = "echo", watches = "fail"'))
    options = {"tools": [{"name": "echo"}, {"name": "fail"}], **client.request("session.open")}
    client.execute("await echo(value=2.0)", **options)
    (finding,) = client.execute("await fail()", **options)["findings"]
    assert finding["message"].replace(": ", ":") == 'fail{}, 0 before, after echo{"value":2.0} ok'


def test_the_cache_is_private_and_survives_damage(codeward, tmp_path):
    def verdict():
        done = codeward("check", "-c", WRITE, env={"XDG_CACHE_HOME": str(tmp_path)})
        return done.returncode, {path: path.read_bytes() for path in tmp_path.glob("*/policies/*")}

    status, whole = verdict()
    assert (status, len(whole), (tmp_path / "codeward").stat().st_mode & 0o77) == (3, 4, 0)
    first, second, third, fourth = whole
    first.write_bytes(b"")
    second.write_bytes(whole[second][:9000] + bytes(64) + whole[second][9064:])
    third.write_bytes(whole[fourth])
    status, mended = verdict()
    assert (status, mended) == (3, whole)


@pytest.mark.parametrize("mebibytes", [512, 2048])
def test_policies_work_under_a_limit_on_address_space(codeward, mebibytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)

    codeward("check", "-c", "1")
    done = codeward("check", "--json", "-c", WRITE, preexec_fn=limit)
    assert [finding["policy"] for finding in json.loads(done.stdout)["findings"]] == ["environ"]
    assert "policy-fault" not in done.stdout
