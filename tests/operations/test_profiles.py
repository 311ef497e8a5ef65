"""Profiles, and the hot swap of profiles and tools."""

import json
import sys
from pathlib import Path

import pytest
from serve_client import RpcError, children, wait_until

ROOT = Path(__file__).parent.parent.parent


def tool(name, answer=None):
    argv = [sys.executable, "-c", f"print({json.dumps(json.dumps(answer or name))})"]
    return f"[tools.command.{name}]\nargv = {json.dumps(argv)}\n"


TOOLS = tool("orders_list") + tool("wire")
ANALYSTS = """
[profiles.analysts]
tools = ["orders_*"]
limits = { timeout_seconds = 120 }
policies.imports.settings = { deny = ["random"] }
"""


@pytest.fixture
def swappable(serve, tmp_path):
    def start(text):
        config = tmp_path / "codeward.toml"
        config.write_text(text)
        client = serve(config)
        client.request("describe")

        def swap(text):
            reloads = client.log().count('"reload')
            config.write_text(text)
            wait_until(lambda: client.log().count('"reload') > reloads)

        client.swap = swap
        return client

    return start


def test_a_profile_is_laid_over_the_top_level_key_by_key(serve):
    top = "limits.memory_bytes = 500_000_000\npolicies.imports.settings.deny = ['csv']\n"
    client = serve(top + "policies.imports.settings.allow = ['socket']\n" + TOOLS + ANALYSTS)
    verdicts = {
        (profile, module): client.check(f"import {module}", profile=profile)["status"]
        for profile in (None, "analysts")
        for module in ("random", "csv", "socket")
    }
    assert [key for key, status in verdicts.items() if status == "denied"] == [
        (None, "csv"),
        ("analysts", "random"),
    ]
    described = client.request("describe", profile="analysts")
    assert "120 seconds and 476 MiB" in described["instructions"]
    assert "orders_list" in described["description"] and "wire" not in described["description"]


def test_a_profile_gets_only_its_share_of_the_tools(serve):
    client = serve(TOOLS + ANALYSTS)
    assert client.execute("await call_tool('wire')")["result"] == "wire"
    assert client.execute("await orders_list()", profile="analysts")["result"] == "orders_list"
    refused = client.execute("await call_tool('wi' + 're')", profile="analysts")
    assert 'no tool is named "wire"; the tools are: orders_list' in refused["text"]


def test_each_profile_has_its_own_environment_and_mounts(serve, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/secret").write_text("of a")
    mount = f'{{ host = "{tmp_path}/a", path = "{tmp_path}/a" }}'
    client = serve(f'[profiles.a]\nenv.set.TEAM = "a"\nmounts = [{mount}]\n[profiles.b]')
    code = f"import os\nprint(os.environ.get('TEAM'))\nopen('{tmp_path}/a/secret').read()"
    a, b = (client.execute(code, profile=name) for name in "ab")
    assert (a["stdout"], a["result"]) == ("a\n", "of a")
    assert b["stdout"] == "None\n" and b["error"]["type"] in (
        "FileNotFoundError",
        "PermissionError",
    )


def test_profiles_that_can_share_a_template_do(serve):
    plain, shared, apart = (
        serve(config) for config in ("", ANALYSTS, "[profiles.a]\nenv.set.TEAM = 'a'")
    )
    counts = [c.execute("1") and len(children(c.process.pid)) for c in (plain, shared, apart)]
    assert counts[0] == counts[1] < counts[2]


def test_a_profile_caps_its_own_runs_and_sessions(serve):
    client = serve("[profiles.small.limits]\nconcurrent_runs = 1\nqueued_runs = 0\nsessions = 1")
    client.start("execute", code="await echo()", tools=[{"name": "echo"}], profile="small")
    client.receive()
    client.request("session.open", profile="small")
    for method, params in [("execute", {"code": "1"}), ("session.open", {})]:
        with pytest.raises(RpcError, match="share of this caller or profile"):
            client.request(method, profile="small", **params)
        assert client.request(method, **params)


def test_a_session_keeps_its_profile(serve):
    client = serve(ANALYSTS + "[profiles.other]")
    session = client.request("session.open", profile="analysts")["session"]
    assert client.execute("import random", session=session)["status"] == "denied"
    with pytest.raises(RpcError, match="opened with another profile"):
        client.execute("import random", session=session, profile="other")


def test_an_unknown_profile_is_refused_by_name(serve):
    with pytest.raises(RpcError, match='no profile is named "analyst"; did you mean "analysts"'):
        serve(ANALYSTS).execute("1", profile="analyst")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("limit = {}", "line 2, column 1: unknown key `limit`; did you mean `limits`?"),
        ("audit.path = 'x'", "line 2, column 1: unknown key `audit`"),
        ("limits.timeout_seconds = 0", "line 2, column 26: `profiles.a.limits.timeout_seconds`"),
        ("python = './none'", 'the profile "a": the interpreter'),
    ],
)
def test_a_mistake_in_a_profile_stops_the_start_and_is_placed(codeward, tmp_path, line, complaint):
    (tmp_path / "c.toml").write_text(f"[profiles.a]\n{line}")
    ended = codeward("serve", "--config", tmp_path / "c.toml")
    assert ended.returncode == 2 and complaint in ended.stderr


def test_one_profile_cannot_write_what_another_loads(codeward, tmp_path):
    (tmp_path / "shared").mkdir()
    component = tmp_path / "shared/policy.wasm"
    component.write_bytes((ROOT / "runner/src/policy/builtin/environ.wasm").read_bytes())
    writer = '[profiles.a]\nmounts = [{ host = "shared", path = "/data", access = "read-write" }]\n'
    for more, status in [("", 0), ('[profiles.b.policies.p]\ncomponent = "shared/policy.wasm"', 2)]:
        (tmp_path / "c.toml").write_text(writer + more)
        ended = codeward("serve", "--config", tmp_path / "c.toml")
        assert ended.returncode == status
    assert "would let code change a policy" in ended.stderr


def test_the_command_line_takes_a_profile(codeward, tmp_path):
    (tmp_path / "c.toml").write_text(ANALYSTS)
    run = ["run", "-c", "import random", "--config", tmp_path / "c.toml"]
    assert [codeward(*run, *more).returncode for more in ([], ["--profile", "analysts"])] == [0, 3]


def test_profiles_and_tools_come_and_go_with_the_file(swappable):
    client = swappable(tool("wire"))
    client.swap(tool("orders_list") + tool("wire", "changed") + ANALYSTS)
    assert client.execute("await wire()")["result"] == "changed"
    session = client.request("session.open", profile="analysts")["session"]
    assert client.execute("await orders_list()", session=session)["result"] == "orders_list"
    client.swap("")
    with pytest.raises(RpcError, match="no profile"):
        client.execute("1", profile="analysts")
    with pytest.raises(RpcError, match="unknown or expired session"):
        client.execute("1", session=session)
    assert "restart" not in client.log()


@pytest.mark.parametrize(
    "after",
    [
        ANALYSTS,
        ANALYSTS + "[policies.broken]\ncomponent = 'missing.wasm'",
        TOOLS + ANALYSTS.replace("orders_*", "wire"),
        TOOLS,
    ],
    ids=["tool removed", "and the rest is broken", "share narrowed", "profile removed"],
)
def test_a_tool_that_is_taken_away_is_gone_for_a_run_under_way(swappable, after):
    client = swappable(TOOLS + ANALYSTS)
    code = "await orders_list()\nawait echo(value=1)\nawait orders_list()"
    run = client.start("execute", code=code, tools=[{"name": "echo"}], profile="analysts")
    waiting = client.receive()
    client.swap(after)
    client.handle(waiting)
    outcome = client.wait(run)
    assert [call["status"] for call in outcome["tool_calls"]] == ["ok", "ok", "error"]
    assert "removed or changed since this run began" in outcome["error"]["message"]
