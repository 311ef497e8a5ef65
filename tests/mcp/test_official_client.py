"""What an agent sees, on both transports and in both generations of the protocol."""

import asyncio
import base64
import json
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from mcp_client import TOKENS
from mcp_tools import PER_CALL
from serve_client import wait_until

pytestmark = pytest.mark.anyio

YES = ElicitResult(action="accept", content={"approved": True})
PNG = b"\x89PNG\r\n\x1a\n and so on"


@pytest.fixture(params=["stdio auto", "stdio legacy", "http auto", "http legacy"])
def connect(request, codeward, replica, tmp_path):
    transport, mode = request.param.split()

    def connect(config="", ask=None):
        if transport == "http":
            headers = {"Authorization": f"Bearer {TOKENS['alice']}"}
            http = httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
            server = streamable_http_client(replica(config).url, http_client=http)
        else:
            (tmp_path / "codeward.toml").write_text(config)
            args = ["mcp", "--config", str(tmp_path / "codeward.toml")]
            server = StdioServerParameters(command=codeward.path, args=args, env=codeward.env)
        return Client(server, mode=mode, elicitation_callback=ask, read_timeout_seconds=60)

    connect.revision = "2026-07-28" if mode == "auto" else "2025-11-25"
    connect.reply_bytes = 1 << 20 if transport == "http" else 10 << 20
    return connect


async def execute(client, code, **arguments):
    return await client.call_tool("execute_code", {"code": code, **arguments})


async def outcome(client, code, **arguments):
    return (await execute(client, code, **arguments)).structured_content


async def test_the_description_and_exact_results(connect, ledger):
    async with connect(ledger.free) as client:
        assert client.protocol_version == connect.revision
        [tool] = (await client.list_tools()).tools
        assert (tool.name, tool.input_schema["required"]) == ("execute_code", ["code"])
        assert "note(" in tool.description
        value = {"z": 2**100, "a": 2.0, "text": "é\n"}
        result = await execute(client, f"print('hi')\nawait note(**{value!r})")
        assert not result.is_error
        report = result.structured_content
        assert (report["stdout"], repr(report["result"])) == ("hi\n", repr(value))
        assert report["tool_calls"] == [{"name": "note", "status": "ok"}]
        assert result.content[0].text == report["text"] and str(2**100) in report["text"]


async def test_files_come_as_images_and_resources(connect):
    files = {"a.png": PNG, "b é.csv": b"x,y", "c.png": b"\xff no image"}
    code = f"from pathlib import Path\nfor f, data in {files!r}.items(): Path(f).write_bytes(data)"
    async with connect() as client:
        result = await execute(client, code)
    _, image, table, other = result.content
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
    assert (str(table.resource.uri), table.resource.text) == ("codeward:///b%20%C3%A9.csv", "x,y")
    assert base64.b64decode(other.resource.blob) == files["c.png"]
    assert [file["path"] for file in result.structured_content["files"]] == list(files)


async def read(client, links):
    parts = [(await client.read_resource(str(link.uri))).contents[0] for link in links]
    return b"".join(
        part.text.encode() if hasattr(part, "text") else base64.b64decode(part.blob)
        for part in parts
    )


def size(result):
    return len(result.model_dump_json(by_alias=True, exclude_none=True))


async def test_large_files_are_linked_and_can_be_read_whole(connect):
    code = """
open('table.csv', 'w').write('a,b\\n' * 200_000)
open('zeros.bin', 'wb').write(bytes(9_000_000))"""
    async with connect() as client:
        result = await execute(client, code)
        assert size(result) < 5000
        for name, data in [("table.csv", b"a,b\n" * 200_000), ("zeros.bin", bytes(9_000_000))]:
            links = [block for block in result.content[1:] if block.name == name]
            assert await read(client, links) == data
        with pytest.raises(MCPError, match="no such file"):
            await client.read_resource(str(links[0].uri) + "x")


@pytest.mark.parametrize(
    ("code", "key"),
    [
        ("print('START')\nprint('\\0' * 11_000_000)\nprint('TOTAL 7')", "stdout"),
        ("['START', *range(900_000), 'TOTAL 7']", "result"),
    ],
)
async def test_a_flood_is_cut_to_its_ends_and_the_whole_is_linked(connect, code, key):
    async with connect() as client:
        result = await execute(client, code)
        text, *links = result.content
        assert result.structured_content["status"] == "ok", text.text
        assert len(text.text) <= 16_000 and size(result) < 300_000
        assert "START" in text.text and "TOTAL 7" in text.text and "characters cut" in text.text
        assert key in result.structured_content["cut"]
        whole = json.loads(await read(client, links))[key]
    assert len(whole) > 900_000 and "TOTAL 7" in str(whole[-9:])


async def test_no_list_makes_a_reply_too_large(connect):
    code = """
for n in range(3000): open(f'{n}' + 'x' * 200, 'wb').write(bytes(600))
for n in range(5000):
    try: await call_tool('\\0' * 999)
    except ToolError: pass"""
    async with connect() as client:
        result = await execute(client, code)
    assert result.structured_content["status"] == "ok" and size(result) < connect.reply_bytes


async def test_an_integer_too_long_for_the_client_comes_as_text(connect):
    async with connect() as client:
        result = (await outcome(client, "[10**4299, 10**20000]"))["result"]
    assert result == [10**4299, "1" + "0" * 20000]


async def test_failures_are_tool_errors_that_a_model_can_act_on(connect):
    async with connect() as client:
        denied = await execute(client, "x = 1\nimport subprocess")
        finding = denied.structured_content["findings"][0]
        assert finding["help"] in denied.content[0].text
        assert denied.is_error and denied.structured_content["status"] == "denied"
        assert finding["line"] == 2 and "subprocess" in finding["message"] and finding["help"]
        failed = await execute(client, "print('so far')\n1 / 0")
        assert failed.is_error and failed.structured_content["stdout"] == "so far\n"
        assert failed.structured_content["error"]["type"] == "ZeroDivisionError"
        for arguments, cause in [({}, "code"), ({"code": 1}, "string"), ({"cod": ""}, "cod")]:
            refused = await client.call_tool("execute_code", arguments)
            assert refused.is_error and cause in refused.content[0].text
        with pytest.raises(MCPError, match="only execute_code"):
            await client.call_tool("run", {})


async def test_only_a_plain_yes_approves_a_run(connect, ledger):
    answers = [
        ElicitResult(action="decline"),
        ElicitResult(action="cancel"),
        ElicitResult(action="accept", content={"approved": False}),
        ElicitResult(action="accept", content={}),
        YES,
    ]
    asked = []

    async def ask(context, params):
        asked.append(params.message)
        return answers[len(asked) - 1]

    async with connect(ledger.guarded, ask) as client:
        statuses = [
            (await outcome(client, f"await pay(n={n}) # \u202e"))["status"] for n in range(5)
        ]
    assert statuses == ["not_approved"] * 4 + ["ok"]
    assert ledger.entries() == [{"n": 4}]
    assert "await pay(n=0) # \\u{202e}" in asked[0]


async def test_each_call_is_asked_about_and_nothing_runs_twice(connect, ledger):
    async def ask(context, params):
        arguments = json.loads(params.message.split("?\n")[0].removeprefix("Call pay with "))
        return YES if arguments["n"] % 2 else ElicitResult(action="decline")

    code = """
await note(n=0)
await pay(n=1)
paid = await asyncio.gather(*(pay(n=n) for n in range(2, 6)), return_exceptions=True)
[isinstance(answer, Exception) for answer in paid]"""
    async with connect(ledger.guarded + PER_CALL, ask) as client:
        assert (await outcome(client, code))["result"] == [True, False, True, False]
    assert sorted(entry["n"] for entry in ledger.entries()) == [0, 1, 3, 5]


async def test_a_client_that_cannot_be_asked_means_no(connect, ledger):
    async with connect(ledger.guarded) as client:
        result = await execute(client, "await pay()")
    assert result.is_error and result.structured_content["status"] == "not_approved"
    assert "elicitation" in result.content[-1].text
    assert ledger.entries() == []


async def test_cancelling_ends_the_run(connect, ledger):
    async with connect(ledger.free + "[limits]\nconcurrent_runs = 1") as client:
        call = asyncio.create_task(execute(client, "await hold()\nawait note()"))
        [tool] = await asyncio.to_thread(wait_until, ledger.held)
        call.cancel()
        await asyncio.to_thread(wait_until, lambda: not Path(f"/proc/{tool}/cwd").exists(), 10)
        assert (await outcome(client, "6 * 7"))["result"] == 42
    assert ledger.entries() == []


async def test_a_session_keeps_its_state_until_it_ends(connect):
    async with connect("[limits]\nsessions = 1") as client:
        session = (await outcome(client, "import os as o\nx = 41", session="new"))["session"]
        assert (await outcome(client, "x"))["error"]["type"] == "NameError"
        assert (await outcome(client, "x += 1\n1 / 0", session=session))["session"] == session
        assert (await outcome(client, "o.environ['A'] = ''", session=session))["status"] == "denied"
        with pytest.raises(MCPError, match="session"):
            await execute(client, "1", session="new")
        last = await outcome(client, "x", session=session, end_session=True)
        assert last["result"] == 42 and "session" not in last
        gone = await execute(client, "x", session=session)
        assert gone.is_error and 'session="new"' in gone.content[0].text
        assert (await outcome(client, "1", session="new"))["session"] != session
