import contextlib
import http.client
import json
import shlex
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp_client import TOKENS, Replica, answering, tool_call
from serve_client import wait_until

NOTE = tool_call({"code": "await note()"})


def older_client(server):
    """The headers of a client that has been through `initialize`, and offers elicitation."""
    about = {"name": "test", "version": "1"}
    params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"elicitation": {}},
        "clientInfo": about,
    }
    response = server.post({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
    return {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}


def older_call(code):
    call = tool_call({"code": code})
    del call["params"]["_meta"]
    return call


def next_event(stream):
    return json.loads(next(line for line in stream if line.startswith(b"data: "))[6:])


def test_a_request_needs_a_token_and_a_known_host_and_origin(replica, ledger):
    listed = '[http]\nallowed_hosts = ["agents.test"]\nallowed_origins = ["https://app.test"]'
    server = replica(ledger.free + listed)
    for headers, status in [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": f"Bearer {TOKENS['alice'][:-1]}"}, 401),
        ({"Authorization": f"Basic {TOKENS['alice']}"}, 401),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "http://app.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Mcp-Name": "other"}, 400),
    ]:
        response = server.post(NOTE, headers=headers)
        assert response.status == status, headers
        assert status != 401 or response.headers["WWW-Authenticate"] == "Bearer"
    for body in (b"{not json", b"", b"[" * 100_000, b'{"id": 1}', json.dumps([NOTE]).encode()):
        assert server.post(body).status == 400
    assert ledger.entries() == []
    known = {"Host": "Agents.test:443", "Origin": "https://app.test"}
    assert server.post(NOTE, headers=known).status == 200
    assert ledger.entries() == [{}]


def test_it_does_not_start_without_a_sound_token(codeward, tmp_path):
    (tmp_path / "token").write_text(TOKENS["bob"])
    for flags, cause in [
        ([], "needs a bearer token"),
        (["--token-variable", "UNSET_TOKEN"], "UNSET_TOKEN is not set"),
        (["--token-variable", "SHORT"], "at least 16"),
        (["--token-file", tmp_path / "missing"], "cannot read"),
        (["--token-file", tmp_path / "token", "--mount", f"{tmp_path}:/input"], "inside a mount"),
    ]:
        ended = codeward("mcp", "--http", "127.0.0.1:0", *flags, env={"SHORT": "abc"})
        assert ended.returncode == 2 and cause in ended.stderr


def test_a_token_is_replaced_or_revoked_through_its_file(replica):
    server = replica()
    call, new = tool_call({"code": "1"}), "new-0123456789abcdef"
    (server.folder / "alice").write_text(f"\ufeff{new}\r\n")
    (server.folder / "bob").unlink()
    wait_until(lambda: server.post(call, "bob").status == 401)
    assert server.post(call, "alice").status == 401
    assert server.post(call, headers={"Authorization": f"Bearer {new}"}).status == 200


def test_the_tokens_name_is_audited_and_the_log_holds_no_code_or_token(replica):
    server = replica('[audit]\npath = "audit.jsonl"', env={"CODEWARD_LOG": "trace"})
    server.call({"code": "'private code'"}, "bob")
    audit = (server.folder / "audit.jsonl").read_text()
    assert '"caller":"bob"' in audit and TOKENS["bob"] not in audit
    assert "private code" not in server.log() and TOKENS["bob"] not in server.log()


def test_a_session_belongs_to_its_token(replica):
    server = replica()
    session = server.call({"code": "x = 42", "session": "new"})["structuredContent"]["session"]
    stolen = server.call({"code": "x", "session": session, "end_session": True}, "bob")
    assert stolen["isError"] and "structuredContent" not in stolen
    assert server.call({"code": "x", "session": session})["structuredContent"]["result"] == 42


def test_an_approval_counts_once_for_one_token_and_one_call(replica, ledger):
    server = replica(ledger.guarded)
    call = {"code": "await pay(n=1)"}
    yes = answering(server.call(call))
    assert "no such call" in server.call(call, "bob", **yes)["message"]
    assert "no such call" in server.call({"code": "await pay(n=2)"}, **yes)["message"]
    unasked = server.call(call, inputResponses=yes["inputResponses"])
    assert unasked["resultType"] == "input_required" and ledger.entries() == []
    assert server.call(call, **yes)["structuredContent"]["status"] == "ok"
    assert "no such call" in server.call(call, **yes)["message"]
    assert ledger.entries() == [{"n": 1}]


def test_another_token_cannot_answer_or_cancel_for_an_older_client(replica, ledger):
    server = replica(ledger.guarded)
    client = older_client(server)
    stream = server.post(older_call("await pay()"), headers=client)
    question = next_event(stream)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    answer = {"jsonrpc": "2.0", "id": question["id"]}
    yes = {"action": "accept", "content": {"approved": True}}
    server.post({**answer, "result": yes}, "bob", client)
    server.post(cancel, "bob", client)
    server.post({**answer, "result": {"action": "decline"}}, "alice", client)
    assert next_event(stream)["result"]["structuredContent"]["status"] == "not_approved"

    stream = server.post(older_call("await pay()"), headers=client)
    next_event(stream)
    server.post(cancel, "alice", client)
    assert next_event(stream)["result"]["structuredContent"]["status"] == "cancelled"
    assert ledger.entries() == []


def test_an_older_client_needs_no_affinity_either(replica):
    first, second = replica(), replica()
    response = second.post(older_call("42"), headers=older_client(first))
    assert json.load(response)["result"]["structuredContent"]["result"] == 42


def test_beyond_the_queue_comes_busy_and_a_disconnect_frees_the_place(replica, ledger):
    server = replica(ledger.free + "[limits]\nconcurrent_runs = 1\nqueued_runs = 0")
    holding = server.send(tool_call({"code": "await hold()"}))
    [tool] = wait_until(ledger.held)
    busy = server.post(NOTE)
    assert (busy.status, busy.headers["Retry-After"]) == (503, "1")
    assert json.load(busy)["error"]["data"] == {"reason": "busy"}
    holding.close()
    wait_until(lambda: not Path(f"/proc/{tool}/cwd").exists(), 10)
    wait_until(lambda: server.post(NOTE).status == 200, 10)
    assert ledger.entries() == [{}]


def test_bodies_and_connections_are_bounded(replica):
    server = replica("[http]\nbody_bytes = 2000\nconnections = 3")
    held = [server.send(tool_call({"code": "1"})) for _ in range(3)]
    assert [json.load(each.getresponse())["result"]["isError"] for each in held] == [False] * 3
    refused = server.post(tool_call({"code": "1"}))
    assert (refused.status, refused.read()) == (503, b"busy: too many connections\n")
    assert server.get("/healthz") == (200, "ok\n")
    for connection in held:
        connection.close()
    wait_until(lambda: server.post(tool_call({"code": "1"})).status == 200)
    large = json.dumps(tool_call({"code": "#" * 2000})).encode()
    assert server.post(large).status == 413
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(large), large)
    assert server.post(chunked, headers={"Transfer-Encoding": "chunked"}).status == 413
    assert server.post(tool_call({"code": "#" * 1000})).status == 200


@pytest.mark.parametrize(
    "opening",
    [b"", b"POST /mcp HTTP/1.1\r\n", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3],
    ids=["idle", "slow", "probing"],
)
def test_connections_without_a_token_crowd_out_nobody(codeward, tmp_path, opening):
    limited = tmp_path / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -n 256\nexec {shlex.quote(str(codeward.path))} "$@"\n')
    limited.chmod(0o755)
    with contextlib.ExitStack() as stack:
        server = Replica(SimpleNamespace(path=limited, env=codeward.env), tmp_path)
        stack.callback(server.close)
        earlier = server.send(tool_call({"code": "1"}))
        assert json.load(earlier.getresponse())["result"]["structuredContent"]["result"] == 1
        for _ in range(300):
            stranger = socket.create_connection(("127.0.0.1", server.port), timeout=10)
            stack.enter_context(stranger).sendall(opening)
        assert server.get("/healthz") == (200, "ok\n")
        assert server.call({"code": "42"})["structuredContent"]["result"] == 42
        earlier.request("GET", "/healthz")
        assert earlier.getresponse().status == 200
        # A connection that nobody has accepted, or that is closed, has no inode.
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        ours = [row for row in rows if row[1].endswith(f":{server.port:04X}") and row[3] == "01"]
        assert 0 < sum(row[9] != "0" for row in ours) <= 256 // 4


def test_slow_clients_are_dropped_and_stall_nobody(replica):
    server = replica("[http]\nclient_timeout_seconds = 1\n[limits]\nconcurrent_runs = 1")
    [_, link] = server.call({"code": "open('x', 'wb').write(bytes(8_000_000))"})["content"]
    read = {"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": link["uri"]}}
    assert "no such file" in json.load(server.post(read, "bob"))["error"]["message"]
    not_reading = server.send(read)
    no_headers = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    no_headers.sendall(b"POST /mcp HTTP/1.1\r\n")
    no_body = server.send(b"{", headers={"Content-Length": "100"})
    assert server.call({"code": "42"})["structuredContent"]["result"] == 42
    assert no_body.getresponse().status == 408
    assert no_headers.recv(100)[:12] in (b"", b"HTTP/1.1 408")
    wait_until(lambda: 'reason="slow_client"} 2' in server.get("/metrics")[1])
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        not_reading.getresponse().read()


def test_health_readiness_and_metrics(replica):
    server = replica()
    server.call({"code": "import subprocess"})
    assert server.get("/healthz", Host="any.test")[0] == server.get("/readyz")[0] == 200
    status, metrics = server.get("/metrics")
    assert status == 200 and 'status="denied"} 1' in metrics and 'policy="imports"' in metrics
    assert server.get("/metrics", Host="other.test")[0] == 403
    assert server.get("/")[0] == 404


def test_sigterm_drains(replica, ledger):
    server = replica(ledger.guarded)
    running, waiting = {"code": "await hold()"}, {"code": "await pay()"}
    held = server.send(tool_call(running, **answering(server.call(running))))
    asked = server.call(waiting)
    idle = socket.create_connection(("127.0.0.1", server.port))
    wait_until(ledger.held)
    server.process.terminate()
    wait_until(lambda: server.get("/readyz")[0] == 503)
    assert server.get("/healthz")[0] == 200
    assert server.post(NOTE).status == 503
    assert server.call(waiting, **answering(asked))["structuredContent"]["status"] == "ok"
    ledger.release()
    assert json.load(held.getresponse())["result"]["structuredContent"]["status"] == "ok"
    assert server.process.wait(timeout=20) == 0
    idle.close()


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_server_that_stops_leaves_no_temporary_folder(replica, tmp_path, threads):
    for _ in range(4):
        server = replica(
            'isolation = "landlock"', {"TMPDIR": str(tmp_path)}, ["--threads", threads]
        )
        assert list(tmp_path.glob("*/*"))
        server.process.terminate()
        assert (server.process.wait(), list(tmp_path.glob("*/*"))) == (0, [])
