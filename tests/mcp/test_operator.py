"""What an operator sees and does: the endpoints under /operator, and the metrics."""

import json

from mcp_client import TOKENS, answering, tool_call
from mcp_tools import PER_CALL
from serve_client import wait_until

OPERATOR = "operator-0123456789"
CONFIG = """
[profiles.analysts]
policies.imports.mode = "monitor"
[http.tokens.ops]
variable = "OPS"
operator = true
[http.tokens.alice]
file = "alice"
profile = "analysts"
labels = { team = "sales" }
"""


def ask(server, path, method="GET", token=OPERATOR):
    return server.get(f"/operator/{path}", method, Authorization=f"Bearer {token}")


def runs(server):
    return json.loads(ask(server, "runs")[1])["runs"]


def test_only_an_operators_token_operates_and_it_runs_no_code(replica, issuer, ledger):
    server = replica(ledger.free + issuer.config + CONFIG, env={"OPS": OPERATOR})
    held = server.send(tool_call({"code": "await hold()"}))
    [run] = wait_until(lambda: runs(server))
    jwt = issuer.token(sub="ops", operator=True)
    for path, method in [("runs", "GET"), ("policies", "GET"), (f"runs/{run['id']}", "DELETE")]:
        assert server.get(f"/operator/{path}", method)[0] == 401
        tokens = ("wrong-0123456789abcdef", TOKENS["alice"], jwt)
        assert [ask(server, path, method, token)[0] for token in tokens] == [401, 403, 403]
    assert ask(server, f"runs/{run['id']}")[0] == 405
    assert [each["id"] for each in runs(server)] == [run["id"]]
    refused = server.post(tool_call({"code": "await note()"}), OPERATOR)
    assert (refused.status, refused.read()) == (403, b"an operator's token runs no code\n")
    ledger.release()
    assert json.load(held.getresponse())["result"]["structuredContent"]["status"] == "ok"


def test_runs_are_listed_and_cancelled_at_each_stage(replica, ledger):
    config = "limits.concurrent_runs = 1\n" + PER_CALL + ledger.guarded + CONFIG
    server = replica(config, env={"OPS": OPERATOR})
    pay = {"code": "await pay(private=1)"}
    yes = answering(server.call(pay))
    held = [server.send(tool_call({"code": "await hold()", "session": "new"}), "bob")]
    wait_until(ledger.held)
    held.append(server.send(tool_call({"code": "await note()"})))
    listed = wait_until(lambda: len(found := runs(server)) == 3 and found)
    assert [(run["stage"], run["caller"], run["profile"], run["labels"]) for run in listed] == [
        ("awaiting_approval", "alice", "analysts", {"team": "sales"}),
        ("running", "bob", None, {}),
        ("queued", "alice", "analysts", {"team": "sales"}),
    ]
    assert "private" not in json.dumps(listed)
    for left in (2, 1, 0):
        assert ask(server, f"runs/{listed[left]['id']}", "DELETE")[0] == 202
        wait_until(lambda left=left: len(runs(server)) == left)
    results = [server.call(pay, **yes), *(json.load(it.getresponse())["result"] for it in held)]
    outcomes = [result["structuredContent"] for result in results]
    assert [(it["id"], it["status"]) for it in outcomes] == [
        (run["id"], "cancelled") for run in listed
    ]
    assert runs(server) == ledger.entries() == []
    assert ask(server, f"runs/{listed[0]['id']}", "DELETE")[0] == 404
    wait_until(lambda: f'"run":"{listed[0]["id"]}","operator":"ops"' in server.log())


def test_the_policies_in_force_follow_a_swap(replica):
    server = replica(CONFIG, env={"OPS": OPERATOR})

    def imports():
        found = json.loads(ask(server, "policies")[1])
        sets = [found["policies"], found["profiles"]["analysts"]]
        return [next(it for it in policies if it["name"] == "imports") for policies in sets]

    before = imports()
    assert [(it["mode"], len(it["sha256"])) for it in before] == [("enforce", 64), ("monitor", 64)]
    server.configure('policies.imports.settings.deny = ["csv"]\n' + CONFIG)
    wait_until(lambda: imports()[0]["settings_sha256"] != before[0]["settings_sha256"])


def test_metrics_name_profiles_and_tools_but_nothing_that_code_chose(replica, ledger):
    server = replica(PER_CALL + ledger.guarded + CONFIG, env={"OPS": OPERATOR})
    invent = "for n in range(3):\n  try: await call_tool(f'invented{n}')\n  except Exception: pass"
    server.call({"code": f"await note()\nawait note()\n{invent}"})
    server.call({"code": "await note()"}, "bob")
    pay = {"code": "await pay()"}
    for approved in (True, False):
        server.call(pay, **answering(server.call(pay), approved))
    metrics = server.get("/metrics")[1]
    assert {
        'codeward_runs_total{profile="analysts",status="ok"} 2',
        'codeward_runs_total{status="ok"} 1',
        'codeward_tool_calls_total{profile="analysts",tool="note",status="ok"} 2',
        'codeward_tool_calls_total{profile="analysts",status="error"} 3',
        'codeward_tool_calls_total{tool="note",status="ok"} 1',
        'codeward_approvals_total{profile="analysts",tool="pay",answer="approved"} 1',
        'codeward_approvals_total{profile="analysts",tool="pay",answer="refused"} 1',
    } <= set(metrics.splitlines()), metrics
    assert not any(word in metrics for word in ("invented", "alice", "sales"))
