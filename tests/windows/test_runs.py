"""Output, policies, tools, approvals, files and mounts on Windows."""

import base64
import json

import pytest
from serve_client import VALIDATORS_OFF, wait_until

ECHO = [{"name": "echo"}]


def contents(outcome):
    return {file["path"]: base64.b64decode(file["data"]) for file in outcome["files"]}


def test_all_output_arrives_with_its_own_call(windows):
    client = windows.serve("limits.stdout_bytes = 8_000_000")
    session = client.request("session.open")["session"]
    for size in (1, 4096, 3_000_000, 0):
        code = f"import sys; print('é' * {size}, end='.'); print('€', end='', file=sys.stderr)"
        outcome = client.execute(code, session=session)
        assert (outcome["stdout"], outcome["stderr"]) == ("é" * size + ".", "€")


def test_a_run_ends_as_a_script_does(windows):
    client = windows.serve(VALIDATORS_OFF)
    outcome = client.execute("import atexit; atexit.register(print, 'bye'); 6 * 7")
    assert (outcome["status"], outcome["result"], outcome["stdout"]) == ("ok", 42, "bye\r\n")
    assert client.execute("1 / 0")["error"]["type"] == "ZeroDivisionError"
    assert "status 3" in client.execute("import os; os._exit(3)")["error"]["message"]
    crash = client.execute("import faulthandler; faulthandler._read_null()")["error"]
    assert crash["type"] == "WorkerCrash" and "0xC0000005" in crash["message"]


def test_policies_deny(windows):
    code = "import subprocess; print('ran')"
    assert windows.run(code, config=VALIDATORS_OFF)["stdout"] == "ran\r\n"
    outcome = windows.run(code)
    assert (outcome["status"], outcome["stdout"]) == ("denied", "")
    assert [finding["policy"] for finding in outcome["findings"]] == ["imports"]


def test_tools_answer_fail_and_run_together(windows):
    code = """
import asyncio
try:
    await fail()
except ToolError as error:
    print(error, end="")
large = await echo(value="é" * 500_000)
len(large), await asyncio.gather(*(echo(value=n) for n in range(50)))"""
    outcome = windows.serve().execute(code, tools=[*ECHO, {"name": "fail"}])
    assert "the tool broke" in outcome["stdout"]
    assert (outcome["result"], outcome["stderr"]) == ([500_000, list(range(50))], "")


def test_a_configured_program_is_a_tool(windows):
    windows.write("double.py", "import json, sys; print(2 * json.load(sys.stdin)['n'])")
    config = '[tools.command.double]\nargv = ["python", "double.py"]'
    assert windows.run("await double(n=21)", config=config)["result"] == 42


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_decides_a_run_and_is_logged(windows, approved):
    client = windows.serve('audit.path = "audit.jsonl"')
    client.approve = lambda request: approved
    outcome = client.execute("await echo(value=7)", tools=[{**ECHO[0], "requires_approval": True}])
    asked = [message["method"] for message in client.seen]
    if approved:
        assert (outcome["result"], asked) == (7, ["approval.request", "tool.call"])
    else:
        assert (outcome["error"]["type"], asked) == ("NotApproved", ["approval.request"])
    client.close()
    lines = (windows.folder / "audit.jsonl").read_text().splitlines()
    assert json.loads(lines[-1])["status"] == outcome["status"]


def test_files_come_back_with_forward_slashes(windows):
    code = r"""
import os
os.makedirs("a/b")
open("a\\b\\é.bin", "wb").write(b"\0\n\x1a")
left_open = open("open.txt", "w")
left_open.write("kept")"""
    outcome = windows.run(code, config=VALIDATORS_OFF)
    assert contents(outcome) == {"a/b/é.bin": b"\0\n\x1a", "open.txt": b"kept"}


def test_mounts_are_read_and_written(windows):
    windows.write("in/a.txt", "given")
    windows.write("out/old.txt", "old")
    mounts = [f"--mount={windows.path('in')}:/input", "--mount=out:/output:rw"]
    client = windows.serve("", *mounts)
    for name in ("one.txt", "two.txt"):
        source = windows.path("in\\a.txt")
        outcome = client.execute(f"open({name!r}, 'w').write(open({source!r}).read())")
        assert list(contents(outcome).values()) == [b"given"]
        assert (windows.folder / "out" / name).read_text() == "given"


@pytest.mark.parametrize("spell", [str, str.upper, lambda path: "\\\\?\\" + path])
def test_a_writable_mount_may_not_hold_the_configuration(windows, spell):
    mount = f"--mount={spell(windows.path())}:/data"
    assert windows.run("1", mount)["result"] == 1
    ran = windows.codeward("run", "-c", "1", f"{mount}:rw")
    assert ran.returncode == 2 and "would let code change the configuration" in ran.stderr


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("result_bytes", "'x' * 200_000"),
        ("scratch_bytes", "open('a', 'w').write('x' * 200_000)"),
    ],
)
def test_a_limit_ends_a_run(windows, limit, code):
    assert windows.run(code)["status"] == "ok"
    outcome = windows.run(code, config=f"limits.{limit} = 100_000")
    assert outcome["status"] == "limit_exceeded" and limit in outcome["error"]["message"]


def test_endless_output_is_cut_and_timed_out(windows):
    config = "limits = { stdout_bytes = 1000, timeout_seconds = 3 }"
    outcome = windows.run("while True: print('x' * 1000)", config=config)
    assert (outcome["status"], outcome["stdout_truncated"]) == ("timeout", True)
    assert outcome["stdout"].startswith("xxx") and len(outcome["stdout"]) < 2000


def test_a_changed_policy_applies_without_a_restart(windows):
    client = windows.serve()
    assert client.check("import random")["status"] == "ok"
    with open(windows.folder / "codeward.toml", "a") as config:
        config.write('policies.imports.settings.deny = ["random"]\r\n')
    wait_until(lambda: client.check("import random")["status"] == "denied")
