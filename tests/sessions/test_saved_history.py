"""A restored session is judged by the runner's record of it, whatever its worker has written."""

import pytest
from saving import INVALID, UNKNOWN, copy, ok, opened, refusal, save
from serve_client import VALIDATORS_OFF

TOOLS = [{"name": "echo"}, {"name": "send"}]
RULES = """
[[policies.rules.settings.rule]]
id = "only-what-a-tool-gave"
on = "call"
when = 'tool == "send" && !("tool:echo" in origin.to)'
then = "deny"
message = "an unknown recipient"

[[policies.rules.settings.rule]]
id = "once"
on = "call"
when = 'tool == "send" && "send" in earlier'
then = "deny"
message = "sent already"
"""
# Sends a snapshot of its own making, whose one variable runs `code` as it is loaded.
FORGER = """
import importlib.util, marshal, os, pickle, struct
class Payload:
    def __reduce__(self): return exec, ({code!r}, {{}})
class Forger:
    def __reduce__(self):
        manifest = dict(magic=importlib.util.MAGIC_NUMBER, roots={{}}, helpers={{}}, imports=[],
            spaces=["__main__"], names=[], hidden=[], pieces=0, modules=set(), lines={{}},
            search_path=[], environment={{}}, folder=".")
        sections = [marshal.dumps(("variable", "__main__", "x", 0)),
            pickle.dumps((0, Payload()), 0), marshal.dumps(("manifest", manifest))]
        data = b"".join(struct.pack("<Q", len(it)) + it for it in sections)
        for kind, payload in (b"B", data), (b"K", b"[]"):
            os.write(63, kind + struct.pack("<II", 0, len(payload)) + payload)
        os._exit(0)
forger = Forger()
"""


def test_the_analysis_knows_what_earlier_calls_bound(serve, store):
    client = serve(store)
    restored = copy(client, opened(client, "import os\nalias = os", "vars = {'a': 1}"))
    [finding] = client.execute("alias.system('true')", session=restored)["findings"]
    assert "os.system" in finding["message"]
    assert client.check("alias.system('true')")["status"] == "ok"
    assert ok(client, restored, "[vars]") == [{"a": 1}]
    assert client.check("[vars]")["status"] == "denied"


def test_a_variable_that_is_left_out_does_not_uncover_the_builtin_that_it_hid(serve, store):
    client = serve(store)
    assert client.check("eval(input())")["status"] == "denied"
    restored = copy(client, opened(client, "eval = (n for n in ())"), ["eval"])
    for session in restored, copy(client, restored, ["eval"]):
        error = client.execute("eval('6 ' + '* 7')", session=session)["error"]
        assert (error["type"], error["message"][:20]) == ("NameError", "'eval' was left out ")


def test_earlier_calls_and_origins_hold_on_another_runner(serve, store):
    first, second = serve(store + RULES), serve(store + RULES)
    second.handlers["send"] = lambda to: "sent"
    first.handlers["echo"] = lambda: "ann@example.com"
    snapshot = save(first, opened(first, "to = await echo()", tools=TOOLS))["snapshot"]
    session = opened(second, snapshot=snapshot)

    def send(session, to):
        return second.execute(f"await send(to={to})", session=session, tools=TOOLS)["text"]

    assert "an unknown recipient" in send(session, "to.upper()")
    assert 'result: "sent"' in send(session, "to")
    assert "sent already" in send(copy(second, session), "to")


def test_a_reviewer_is_shown_the_code_from_before_the_snapshot(serve, store):
    client = serve(store + '[policies.approval]\nsettings = { ask = "always" }\n')
    shown = []
    client.approve = lambda request: not shown.append(request["code"])
    ok(client, copy(client, opened(client, "def hidden(): return 1")), "hidden()")
    assert "def hidden" in shown[-1] and len(shown) == 2


def test_a_forged_snapshot_stays_confined_calls_no_tool_and_keeps_its_history(
    serve, store, tmp_path
):
    (tmp_path / "secret").write_text("secret")
    client = serve(store + VALIDATORS_OFF + RULES)
    client.handlers["send"] = lambda to: "sent"
    code = f"""
import __main__ as main
main.found = []
for act in lambda: open({str(tmp_path / "secret")!r}), lambda: main.call_tool("echo").send(None):
    try: act()
    except Exception as error: main.found.append(type(error).__name__)
"""
    calls = "await send(to=await echo(value='ann'))", FORGER.format(code=code)
    forged = copy(client, opened(client, *calls, tools=TOOLS))
    seen = len(client.seen)
    unread, uncalled = ok(client, forged, "found")
    assert unread in ("FileNotFoundError", "PermissionError") and uncalled == "ToolError"
    outcome = client.execute("await send(to='ann')", session=forged, tools=TOOLS)
    assert "sent already" in outcome["text"] and len(client.seen) == seen


HOOK = "class Hook:\n    def __reduce__(self):\n        {}\n        return int, ()\nhook = Hook()"


@pytest.fixture
def hasty(serve, store):
    limits = "[limits]\ntimeout_seconds = 1\nmemory_bytes = 200_000_000\n"
    return serve(store + VALIDATORS_OFF + limits)


def test_code_that_runs_while_saving_gets_no_tool_and_no_more_memory(hasty):
    for act in "echo(value=1).send(None)", "bytes(1) * 300_000_000":
        session = opened(hasty, HOOK.format(act), tools=TOOLS)
        assert save(hasty, session)["left_out"] == ["hook"] and hasty.seen == []
    session = opened(hasty, HOOK.format("print(bytes(1) * 100_000)"))
    assert save(hasty, session)["left_out"] == []
    assert hasty.execute("1", session=session)["stdout"] == ""


def test_a_save_that_takes_too_long_fails_and_the_session_goes_on(hasty):
    session = opened(hasty, "x = 1\n" + HOOK.format("while True: pass"))
    code, message = refusal(save, hasty, session)
    assert code == INVALID and "longer than timeout_seconds (1)" in message
    assert ok(hasty, session, "x") == 1


def test_a_worker_that_dies_while_saving_is_said_to_be_lost(hasty):
    session = opened(hasty, HOOK.format("__import__('os')._exit(1)"))
    code, message = refusal(save, hasty, session)
    assert code == UNKNOWN and "its variables and files are lost" in message
    assert refusal(hasty.execute, "1", session=session)[0] == UNKNOWN


def test_a_restore_that_takes_too_long_opens_nothing(hasty):
    code = (
        "import time\nclass Slow:\n    def __reduce__(self): return time.sleep, (60,)\nx = Slow()"
    )
    snapshot = save(hasty, opened(hasty, code))["snapshot"]
    code, message = refusal(opened, hasty, snapshot=snapshot)
    assert code == INVALID and "longer than timeout_seconds (1)" in message


def test_a_mounts_write_limit_holds_while_saving(hasty, tmp_path):
    (tmp_path / "out").mkdir()
    mount = {"host": str(tmp_path / "out"), "path": "/out", "access": "read-write"}
    code = HOOK.format("open('../out/large', 'wb').write(bytes(100_000))")
    session = opened(hasty, code, mounts=[{**mount, "write_limit_bytes": 1000}])
    assert "write_limit_bytes (1000)" in refusal(save, hasty, session)[1]
    assert not (tmp_path / "out/large").exists()
    save(hasty, opened(hasty, code, mounts=[mount]))
    assert (tmp_path / "out/large").exists()
