"""What each revision of the protocol asks of a server, and the size of what it lists."""

import json

import pytest
from serve_client import ServeClient

LARGE_FILE = "open('a.bin', 'wb').write(bytes(range(256)) * 4000)"


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def run(id, code):
    return request(id, "tools/call", name="execute_code", arguments={"code": code})


def cancellation(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


@pytest.fixture(params=["stdio", "http"])
def connect(request, codeward, replica, tmp_path):
    """Gives a function that sends a message in the revision, and returns the next that comes."""

    def on_http(revision, config=""):
        server = replica(config)
        # The header came with the revision after that.
        headers = {"MCP-Protocol-Version": revision if revision > "2025-03-26" else None}
        return lambda message: json.load(server.post(json.dumps(message), headers=headers))

    def on_stdio(revision, config=""):
        (path := tmp_path / "codeward.toml").write_text(config)
        client = ServeClient([codeward.path, "mcp", "--config", path], env=codeward.env)
        request.addfinalizer(client.close)
        about = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        agreed = client.request("initialize", protocolVersion=revision, **about)
        assert agreed["protocolVersion"] == revision
        client.send(method="notifications/initialized")
        return lambda message: client.write(json.dumps(message).encode()) or client.receive()

    return on_http if request.param == "http" else on_stdio


def test_a_batch_is_answered_by_one_array(connect):
    send = connect("2025-03-26")
    answers = send([run(1, "2**70"), cancellation(9), request("p", "ping"), 7, run(2, "1/0")])
    by_id = {answer.get("id"): answer for answer in answers}
    assert len(answers) == 4 and by_id["p"]["result"] == {} and "error" in by_id[None]
    assert by_id[1]["result"]["structuredContent"]["result"] == 2**70
    assert by_id[2]["result"]["isError"]
    for size in 0, 101:
        assert "1 to 100" in send([request(n, "ping") for n in range(size)])["error"]["message"]


@pytest.mark.parametrize("connect", ["stdio"], indirect=True)
def test_a_cancelled_member_does_not_hold_up_its_batch(connect):
    batch = [run(1, "import time\ntime.sleep(600)"), request(2, "ping"), cancellation(1)]
    assert [answer["id"] for answer in connect("2025-03-26")(batch)] == [2]


def test_later_revisions_have_no_batches(connect):
    assert "batches" in connect("2025-06-18")([request(1, "ping")])["error"]["message"]


@pytest.mark.parametrize(
    ("revision", "kind"),
    [("2024-11-05", "text"), ("2025-03-26", "text"), ("2025-06-18", "resource_link")],
)
def test_a_link_has_a_form_that_the_revision_knows(connect, revision, kind):
    send = connect(revision)
    _, link = send(run(1, LARGE_FILE))["result"]["content"]
    assert link["type"] == kind
    uri = link.get("uri") or link["text"].split()[-1]
    assert send(request(2, "resources/read", uri=uri))["result"]["contents"][0]["blob"]


@pytest.mark.parametrize(("tools", "mounts"), [(0, 0), (1, 0), (12, 0), (1000, 0), (0, 40)])
def test_no_description_passes_2048_characters(connect, tmp_path, tools, mounts):
    tool = (
        '[tools.command.tool_{0}]\nargv = ["cat"]\ndescription = "Reads shelf {0} of the store."\n'
    )
    config = ""
    for number in range(mounts):
        (folder := tmp_path / str(number)).mkdir()
        config += f'[[mounts]]\nhost = "{folder}"\npath = "/data/{number}"\n'
    send = connect("2025-11-25", config + "".join(map(tool.format, range(tools))))
    listed = send(request(1, "tools/list"))["result"]["tools"]
    assert all(len(tool["description"]) <= 2048 for tool in listed)
    assert len(listed) == 1 + (tools > 1 or mounts > 0)

    def find(query):
        call = request(2, "tools/call", name="find_tools", arguments={"query": query})
        return send(call)["result"]["content"][0]["text"]

    last_rule = "Give getattr only a literal name"
    assert last_rule in listed[0]["description"] and last_rule in find("")
    assert not mounts or f"/data/{mounts - 1}" in find("")
    assert not tools or find(f"shelf {tools - 1}").startswith(f"async def tool_{tools - 1}(")
