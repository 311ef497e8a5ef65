"""How sessions end, and what a yes covers in one."""

import base64
import io
import zipfile

import pytest
from serve_client import RpcError, wait_until

LEFT_OPEN = """
import atexit, zipfile
book = zipfile.ZipFile({path!r}, 'w')
book.writestr('row', 'kept')
atexit.register(print, 'goodbye')"""
PAY = [{"name": "pay", "requires_approval": True}]
HIDDEN = "async def total():\n    return await call_tool('pay', amount=500)"


def open_session(client):
    return client.request("session.open")["session"]


def rows(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("row")


@pytest.mark.parametrize("way", ["close", "last call", "last call denied"])
def test_the_ending_returns_what_was_left_open(serve, way):
    client = serve()
    session = open_session(client)
    client.execute(LEFT_OPEN.format(path="book.zip"), session=session)
    if way == "close":
        ending = client.request("session.close", session=session)["outcome"]
    else:
        code = "import subprocess" if "denied" in way else "1"
        ending = client.execute(code, session=session, end_session=True)
    [file] = ending["files"]
    assert (rows(base64.b64decode(file["data"])), ending["stdout"]) == (b"kept", "goodbye\n")
    assert "session_lost" not in ending
    with pytest.raises(RpcError, match="unknown or expired session"):
        client.execute("1", session=session)


@pytest.mark.parametrize("way", ["close", "idle", "end of input"])
def test_every_ending_writes_what_was_left_open_to_a_mount(serve, tmp_path, way):
    config = f'mounts = [{{ host = "{tmp_path}", path = "{tmp_path}", access = "read-write" }}]\n'
    client = serve(config + ("limits.session_idle_seconds = 1" if way == "idle" else ""))
    session, book = open_session(client), tmp_path / "book.zip"
    assert client.execute(LEFT_OPEN.format(path=str(book)), session=session)["status"] == "ok"
    assert not zipfile.is_zipfile(book)
    if way == "close":
        client.request("session.close", session=session)
    elif way == "idle":
        wait_until(lambda: zipfile.is_zipfile(book))
    else:
        client.close()
    assert rows(book.read_bytes()) == b"kept"


def test_a_quiet_ending_has_no_outcome_and_a_late_call_reaches_no_tool(serve):
    client = serve()
    session = open_session(client)
    client.execute("x = 1", session=session)
    assert client.request("session.close", session=session) == {}
    session = open_session(client)
    late = "import atexit\natexit.register(lambda: asyncio.run(call_tool('echo', value=1)))"
    client.execute(late, session=session, tools=[{"name": "echo"}])
    ending = client.request("session.close", session=session)["outcome"]
    assert "no tools are registered" in ending["stderr"] and client.seen == []


def test_a_yes_covers_only_code_that_was_shown(serve):
    client = serve()
    client.handlers["pay"] = lambda amount: amount
    shown = []
    client.approve = lambda request: shown.append(request["code"]) or True
    session = open_session(client)
    client.execute(HIDDEN, session=session)
    assert client.execute("await total()", session=session, tools=PAY)["result"] == 500
    assert HIDDEN in shown[0] and shown[0].endswith("# This call:\nawait total()")

    client.execute("await total()", session=session, tools=PAY)
    assert shown[1] == "await total()"
    client.execute("1", session=session, tools=[{**PAY[0], "name": "wire"}])
    assert HIDDEN in shown[2]


def test_code_that_is_too_long_to_show_is_never_covered(serve):
    client = serve()
    client.approve = lambda request: True
    session = open_session(client)
    for code in [HIDDEN] + ["#" * 400_000] * 3:
        client.execute(code, session=session)
    outcome = client.execute("await total()", session=session, tools=PAY)
    assert outcome["status"] == "not_approved" and "too much to show" in outcome["text"]
    assert client.seen == []
