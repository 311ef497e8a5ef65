"""OpenTelemetry traces, as a collector on loopback receives them."""

import json

import pytest
from loopback import Loopback
from mcp_client import Replica, tool_call
from serve_client import wait_until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
ECHO = [{"name": "echo", "requires_approval": True}]
PRIVATE = """
await echo(value="private argument")
try:
    await call_tool("private " + "name")
except Exception:
    print("private output")
raise type("private type", (Exception,), {})("private message")
"""


def plain(attributes):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in attributes}


class Collector(Loopback):
    def __init__(self):
        super().__init__()
        self.config = f'[traces]\nendpoint = "{self.url}"\n'
        self.faults, self.spans, self.resource = [], [], None

    def answer(self, path, body):
        if self.faults:
            return self.faults.pop(0), {}
        [batch] = json.loads(body)["resourceSpans"]
        self.resource = plain(batch["resource"]["attributes"])
        for span in batch["scopeSpans"][0]["spans"]:
            self.spans.append({**span, **plain(span["attributes"])})
        return 200, {}

    def named(self, name):
        return [span for span in self.spans if span["name"] == name]


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def test_a_run_is_a_tree_under_the_callers_span_without_its_text(serve, collector):
    headers = 'headers = { X-Key = { variable = "KEY" } }\n[profiles.team]'
    client = serve(collector.config + headers, env={"KEY": "key-0123456789"})
    client.approve = lambda request: True
    asked = {"tools": ECHO, "labels": {"tenant": "acme"}, "profile": "team"}
    outcome = client.execute(PRIVATE, traceparent=TRACEPARENT, **asked)
    assert outcome["error"]["message"] == "private message"
    client.close()

    *children, run = collector.spans
    assert (run["name"], run["kind"], run["parentSpanId"]) == ("codeward.run", 2, PARENT)
    assert (run["codeward.run.id"], run["codeward.profile"]) == (outcome["id"], "team")
    assert (run["codeward.label.tenant"], run["codeward.tool_calls"]) == ("acme", "2")
    assert run["status"] == {"code": 2, "message": "error"}
    assert [
        (it["name"], it.get("codeward.status") or it["codeward.answer"]) for it in children
    ] == [
        ("codeward.policies", "ok"),
        ("codeward.approval", "approved"),
        ("execute_tool echo", "ok"),
        ("execute_tool", "error"),
    ]
    times = [int(it[f"{end}TimeUnixNano"]) for it in children for end in ("start", "end")]
    assert sorted(times := [int(run["startTimeUnixNano"]), *times]) == times
    assert {(it["traceId"], it["parentSpanId"]) for it in children} == {(TRACE, run["spanId"])}
    assert collector.resource["service.name"] == "codeward"
    for path, sent, body in collector.seen:
        assert (path, sent["X-Key"]) == ("/v1/traces", "key-0123456789")
        assert sent["Content-Type"] == "application/json" and b"private" not in body


def test_code_and_arguments_are_sent_when_asked(serve, collector):
    client = serve(collector.config + "content = true", env={"OTEL_SERVICE_NAME": "agents"})
    client.approve = lambda request: True
    client.execute(PRIVATE, tools=ECHO)
    client.execute("#" + "é" * 100_000)
    client.close()
    assert [run["codeward.code"] for run in collector.named("codeward.run")] == [
        PRIVATE,
        "#" + "é" * 4095,
    ]
    [call] = collector.named("execute_tool echo")
    assert json.loads(call["gen_ai.tool.call.arguments"]) == {"value": "private argument"}
    assert collector.resource["service.name"] == "agents"


def test_the_caller_decides_on_sampling_and_a_bad_parent_starts_a_trace(serve, collector):
    client = serve(collector.config)
    client.execute("1", traceparent=f"00-{TRACE}-{PARENT}-00")
    bad = ["", "nonsense\n", f"00-{'0' * 32}-{PARENT}-01", f"ff-{TRACE}-{PARENT}-01"]
    ids = [client.execute("import subprocess", traceparent=each)["id"] for each in bad]
    client.check("1")
    client.close()
    runs = collector.named("codeward.run")
    assert [(run["codeward.run.id"], run["parentSpanId"]) for run in runs] == [(i, "") for i in ids]
    assert len({run["traceId"] for run in runs} - {TRACE}) == 4
    rules = [span["codeward.rules"] for span in collector.named("codeward.policies")]
    assert len(rules) == 4 and all(rule.startswith("imports/") for rule in rules)


def test_a_configured_tool_joins_the_trace(serve, collector):
    argv = ["python3", "-c", "import os, json; print(json.dumps(os.environ['TRACEPARENT']))"]
    client = serve(f"{collector.config}[tools.command.parent]\nargv = {json.dumps(argv)}")
    told = client.execute("await parent()", traceparent=TRACEPARENT)["result"]
    client.close()
    assert told == f"00-{TRACE}-{collector.named('execute_tool parent')[0]['spanId']}-01"


def test_one_run_makes_only_so_many_spans(serve, collector):
    client = serve(collector.config)
    client.execute("for n in range(1010): await echo(value=n)", tools=[{"name": "echo"}])
    client.close()
    assert len(collector.named("execute_tool echo")) == 1000
    assert collector.named("codeward.run")[0]["codeward.tool_calls"] == "1010"


@pytest.mark.parametrize(("faults", "spans"), [([], 2), ([503], 2), ([400], 0)])
def test_a_single_run_exports_before_it_exits(codeward, tmp_path, collector, faults, spans):
    collector.faults = list(faults)
    (tmp_path / "c.toml").write_text(collector.config)
    ended = codeward("run", "-c", "print(42)", "--config", tmp_path / "c.toml")
    assert (ended.returncode, ended.stdout, len(collector.spans)) == (0, "42\n", spans)
    assert ("the collector answered 400" in ended.stderr) == (not spans)


def test_over_mcp_the_parent_is_in_the_message_or_a_header(codeward, tmp_path, collector):
    server = Replica(codeward, tmp_path, collector.config, {"OTEL_BSP_SCHEDULE_DELAY": "20"})
    try:
        call, header = tool_call({"code": "1"}), {"traceparent": TRACEPARENT}
        server.post(call, headers=header).read()
        call["params"]["_meta"]["traceparent"] = f"00-{TRACE}-{'1' * 16}-01"
        server.post(call, "bob", header).read()
        counts = {"codeward_spans_ended_total 4", "codeward_spans_exported_total 4"}
        wait_until(lambda: counts <= set(server.get("/metrics")[1].splitlines()))
    finally:
        server.close()
    parents = {it["codeward.caller"]: it["parentSpanId"] for it in collector.named("codeward.run")}
    assert parents == {"alice": PARENT, "bob": "1" * 16}
