import json
import signal

import pytest
from serve_client import wait_until
from tool_support import argv, error_of, is_running, refusal_of, value_of

SECRET = "s3cret-0123456789"


def command(*words, name="tool", extra=""):
    return f'[tools.command."{name}"]\n{argv(*words)}{extra}\n'


def test_values_cross_exactly_and_stay_text(serve):
    runner = serve(command("cat"))
    arguments = "{'z': 2**100, 'a': 2.0, 'text': '$(id); é\\n', 'long': 'x' * 500_000}"
    assert value_of(runner, f"a = {arguments}\nrepr(await tool(**a)) == repr(a)") is True


def test_a_command_gets_only_its_own_environment(serve):
    script = "print(__import__('json').dumps(open('/proc/self/environ').read()))"
    extra = 'env = { set = { MODE = "test" }, pass = ["KEY"] }'
    config = command("python3", "-c", script, extra=extra) + '[env]\nset = { FOR_CODE = "1" }'
    runner = serve(config, env={"KEY": SECRET, "OTHER": "x"})
    outcome = runner.execute("await tool()")
    told = f'{{"id":"{outcome["id"]}","caller":null,"profile":null,"labels":{{}}}}'
    assert sorted(outcome["result"].split("\0")) == [
        "",
        f"CODEWARD_RUN={told}",
        f"KEY={SECRET}",
        "MODE=test",
    ]
    assert value_of(runner, "import os\nos.environ.get('KEY', 'absent')") == "absent"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo hello", "not JSON"),
        ("true", "printed nothing"),
        ("echo 1; echo 2", "not JSON"),
        (r"printf '\42\377\42'", "not JSON"),
        ("echo 1; echo broken >&2; exit 3", "(exit status: 3): broken"),
        ("kill -9 $$", "SIGKILL"),
        ("yes", "too large"),
        ("yes noise | head -c 5000000 >&2; echo the end >&2; exit 1", "the end"),
    ],
)
def test_a_failure_is_a_catchable_error(serve, script, cause):
    message = error_of(serve(command("sh", "-c", script)), "await tool()")
    assert cause in message and len(message) < 10_000


def test_an_answer_may_have_a_byte_order_mark_and_crlf(serve):
    runner = serve(command("printf", r'\357\273\277{\r\n"a": 1\r\n}\r\n'))
    assert value_of(runner, "await tool()") == {"a": 1}


def test_a_credential_is_masked_in_an_error(serve):
    config = command("sh", "-c", 'echo "bad key $KEY" >&2; exit 1', extra='env.pass = ["KEY"]')
    message = error_of(serve(config, env={"KEY": SECRET}), "await tool()")
    assert message.endswith("bad key [redacted]")


@pytest.mark.parametrize("ending", ["tool timeout", "run timeout", "cancel", "runner killed"])
def test_no_process_outlives_its_call(serve, tmp_path, ending):
    pids = tmp_path / "pids"
    # Once the runner is dead, only the process that it started itself can be reached.
    helper = "" if ending == "runner killed" else "sleep 600 &"
    script = f'{helper} echo $$ $! > "$0.new"; mv "$0.new" "$0"; exec sleep 600'
    extra = {
        "tool timeout": "timeout_seconds = 2",
        "run timeout": "[limits]\ntimeout_seconds = 2",
    }.get(ending, "")
    runner = serve(command("sh", "-c", script, pids, extra=extra))
    run = runner.start("execute", code="await tool()")
    started = wait_until(lambda: pids.exists() and pids.read_text().split())
    if ending == "runner killed":
        runner.process.send_signal(signal.SIGKILL)
    elif ending == "cancel":
        assert all(map(is_running, started))
        runner.request("cancel", run=run)
        assert runner.wait(run)["status"] == "cancelled"
    else:
        expected = "no answer within 2 seconds" if ending == "tool timeout" else '"timeout"'
        assert expected in json.dumps(runner.wait(run))
    wait_until(lambda: not any(map(is_running, started)))


def test_a_background_process_does_not_hold_up_the_answer(serve):
    pid = value_of(serve(command("sh", "-c", "sleep 600 & echo $!")), "await tool()")
    wait_until(lambda: not is_running(pid))


def test_calls_overlap_up_to_the_limit(serve, tmp_path):
    meet = 'touch "$0/$$"; while [ "$(ls "$0" | wc -l)" -lt 3 ]; do sleep 0.02; done; echo 1'
    alone = 'mkdir "$0/lock" && sleep 0.05 && rmdir "$0/lock" && echo 2'
    runner = serve(
        command("sh", "-c", meet, tmp_path, name="meet")
        + command("sh", "-c", alone, tmp_path, name="alone", extra="concurrent_calls = 1")
    )
    assert value_of(runner, "await asyncio.gather(meet(), meet(), meet())") == [1, 1, 1]
    assert value_of(runner, "await asyncio.gather(alone(), alone(), alone())") == [2, 2, 2]


def test_schema_and_approval_come_before_the_command(serve, tmp_path):
    extra = 'requires_approval = true\ninput_schema = { type = "object", required = ["n"] }'
    runner = serve(command("tee", tmp_path / "ran", name="send-it", extra=extra))
    assert runner.execute("await call_tool('send-it', n=1)")["status"] == "not_approved"
    runner.approve = lambda request: True
    assert "required" in error_of(runner, "await call_tool('send-it')")
    assert not (tmp_path / "ran").exists()
    assert value_of(runner, "await call_tool('send-it', n=1)") == {"n": 1}


def test_a_program_is_found_beside_the_configuration(serve, tmp_path):
    folder = tmp_path / "mes outils é"
    folder.mkdir()
    (folder / "answer.json").write_text("42")
    for name, newline in (("unix", "\n"), ("dos", "\r\n")):
        (folder / name).write_text("#!/bin/sh\ncat answer.json\n", newline=newline)
        (folder / name).chmod(0o755)
    (folder / "c.toml").write_text(command("./unix") + command("./dos", name="dos"))
    runner = serve(folder / "c.toml")
    assert value_of(runner, "await tool()") == 42
    assert "CRLF" in error_of(runner, "await dos()")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[tools.command.t]", "`tools.command.t` needs `argv`"),
        (command("./missing"), '"./missing" is no executable file'),
        (command("cat", extra="timeout_seconds = 0"), "timeout_seconds"),
        (command("cat", extra="shell = true"), "shell"),
        (
            command("cat") + '[tools.http.tool]\nallow = [{ url = "http://127.0.0.1:1" }]',
            '"tool" comes from both tools.command.tool and tools.http.tool',
        ),
    ],
)
def test_a_bad_declaration_names_its_cause(codeward, tmp_path, config, cause):
    assert cause in refusal_of(codeward, tmp_path, config)


def test_code_cannot_be_given_a_tools_script_to_rewrite(codeward, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/tool.sh").write_text("echo 1")
    mount = '[[mounts]]\nhost = "scripts"\npath = "/scripts"\naccess = "read-write"'
    assert "tool.sh" in refusal_of(codeward, tmp_path, command("sh", "scripts/tool.sh") + mount)
