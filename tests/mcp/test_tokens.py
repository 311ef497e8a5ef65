"""What a static token gives, how it is taken away, and each caller's share."""

import json
import os
import threading

import pytest
from mcp_client import answering, tool_call
from mcp_tools import PER_CALL, WHOAMI, whoami
from serve_client import VALIDATORS_OFF, wait_until

ANALYST = """
[profiles.analysts]
policies.imports.settings.deny = ["random"]
[http.tokens.alice]
file = "alice"
profile = "analysts"
labels = { team = "sales" }
"""
AUDIT = '[audit]\npath = "audit.jsonl"\n'


def test_a_token_fixes_the_profile_and_the_labels_and_a_model_cannot(replica):
    server = replica(WHOAMI + ANALYST)
    alice = {"caller": "alice", "profile": "analysts", "labels": {"team": "sales"}}
    assert whoami(server, "alice") == alice
    assert whoami(server, "bob") == {"caller": "bob", "profile": None, "labels": {}}
    ran = [server.call({"code": "import random"}, caller) for caller in ("alice", "bob")]
    assert [each["structuredContent"]["status"] for each in ran] == ["denied", "ok"]
    for name, value in alice.items():
        refused = server.call({"code": "await whoami()", name: value}, "bob")
        assert f"unknown field `{name}`" in refused["content"][0]["text"]


@pytest.mark.parametrize("how", ["its table", "its file", "its profile", "another profile"])
def test_a_revoked_token_loses_its_runs_approvals_and_sessions(replica, ledger, how):
    rest = "limits.sessions = 1\n" + AUDIT + PER_CALL + ledger.guarded
    server = replica(rest + ANALYST)
    assert server.call({"code": "1", "session": "new"})["structuredContent"]["session"]
    assert "busy" in server.call({"code": "1", "session": "new"}, "bob")["message"]
    pay = {"code": "await pay()"}
    yes = answering(server.call(pay))
    held = [server.send(tool_call({"code": "await hold()"}), name) for name in ("alice", "bob")]
    wait_until(lambda: len(ledger.held()) == 2)

    if how == "its table":
        server.configure(rest + ANALYST.partition("[http")[0], tokens=["bob"])
    elif how == "its file":
        (server.folder / "alice").rename(server.folder / "away")
    elif how == "its profile":
        server.configure(rest + "[http" + ANALYST.partition("[http")[2])
    else:
        server.configure(rest + ANALYST.replace('profile = "analysts"', ""))
    assert json.load(held[0].getresponse())["result"]["structuredContent"]["status"] == "cancelled"
    assert server.post(tool_call({"code": "1"})).status == (200 if "another" in how else 401)
    audit = server.folder / "audit.jsonl"
    wait_until(lambda: audit.read_text().count('"status":"cancelled"') >= 2)
    wait_until(lambda: "structuredContent" in server.call({"code": "1", "session": "new"}, "bob"))

    if how == "its file":
        (server.folder / "away").rename(server.folder / "alice")
    server.configure(rest + ANALYST)
    wait_until(lambda: b'"denied"' in server.post(tool_call({"code": "import random"})).read())
    assert "no such call" in server.call(pay, **yes)["message"]
    ledger.release()
    assert json.load(held[1].getresponse())["result"]["structuredContent"]["status"] == "ok"
    assert ledger.entries() == []


def test_a_new_secret_or_label_ends_nothing(replica, ledger):
    server = replica(WHOAMI + PER_CALL + ledger.guarded + ANALYST)
    pay, new = {"code": "await pay()"}, "new-0123456789abcdef"
    yes = answering(server.call(pay))
    (server.folder / "alice").write_text(new)
    server.configure(WHOAMI + PER_CALL + ledger.guarded + ANALYST.replace("sales", "legal"))
    wait_until(lambda: server.post(tool_call({"code": "1"}), new).status == 200)
    wait_until(lambda: whoami(server, new)["labels"] == {"team": "legal"})
    assert server.call(pay, new, **yes)["structuredContent"]["status"] == "ok"
    assert ledger.entries() == [{}]


def test_a_token_from_a_pipe_outlasts_changes_to_the_others(replica, tmp_path):
    token, pipe = "piped-0123456789abcdef", tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=[token], daemon=True).start()
    server = replica(f'[http.tokens.piped]\nfile = "{pipe}"')
    (server.folder / "bob").unlink()
    wait_until(lambda: server.post(tool_call({"code": "1"}), "bob").status == 401)
    assert server.post(tool_call({"code": "1"}), token).status == 200


def test_no_caller_takes_every_parked_approval(replica, ledger):
    # Each question times out, so its run has left the queue while its outcome stays parked.
    limits = "[limits]\nconcurrent_runs = 4\nqueued_runs = 4\napproval_timeout_seconds = 0.2\n"
    server = replica(limits + AUDIT + ledger.guarded)
    pay, audit = {"code": "await pay()"}, server.folder / "audit.jsonl"
    asked = [server.call(pay) for _ in range(6)]
    assert all("requestState" in each for each in asked)
    wait_until(lambda: audit.read_text().count('"status":"not_approved"') >= 6)
    refused = server.call(pay)
    assert refused["structuredContent"]["status"] == "not_approved"
    assert "too many" in refused["content"][-1]["text"]
    assert "requestState" in server.call(pay, "bob")
    server.call(pay, **answering(asked[0]))
    server.call(pay, **answering(asked[1]))
    assert "requestState" in server.call(pay)


def test_a_callers_runs_beyond_the_cores_give_way_to_others(replica):
    server = replica('isolation = "process"\n' + VALIDATORS_OFF)
    sleep = tool_call({"code": "import time\ntime.sleep(60)"})
    priority = {"code": "import os, time\ntime.sleep(0.2)\nos.getpriority(os.PRIO_PROCESS, 0)"}

    def nice(caller):
        return server.call(priority, caller)["structuredContent"]["result"]

    usual = nice("alice")
    crowd = [server.send(sleep) for _ in range(os.cpu_count())]
    wait_until(lambda: nice("alice") == 19)
    assert nice("bob") == usual < 19
    for connection in crowd:
        connection.close()


def test_no_caller_takes_every_connection(replica):
    server = replica("[http]\nconnections = 8")
    held = [server.send(tool_call({"code": "1"})) for _ in range(6)]
    assert [each.getresponse().status for each in held] == [200] * 6
    statuses = [server.post(tool_call({"code": "1"}), name).status for name in ("alice", "bob")]
    assert statuses == [503, 200]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('profile = "a"', "`http.tokens.t` needs either `file` or `variable`"),
        ('file = "t", variable = "T"', "needs either `file` or `variable`"),
        ('file = "t", profile = "b"', 'the token "t": no profile is named "b"'),
        ('file = "t", operator = true, profile = "a"', "runs no code"),
        ('file = "data/t"', "inside a mount"),
    ],
)
def test_a_mistake_stops_the_start(codeward, tmp_path, keys, cause):
    (tmp_path / "data").mkdir()
    for name in ("t", "data/t"):
        (tmp_path / name).write_text("0123456789abcdef")
    profile = 'profiles.a.mounts = [{ host = "data", path = "/data" }]'
    (tmp_path / "c.toml").write_text(f"{profile}\nhttp.tokens.t = {{ {keys} }}")
    ended = codeward("mcp", "--http", "127.0.0.1:0", "--config", tmp_path / "c.toml")
    assert ended.returncode == 2 and cause in ended.stderr
