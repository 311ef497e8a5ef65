import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from serve_client import wait_until
from tool_support import argv, error_of, is_running, refusal_of, value_of

HERE = Path(__file__).parent
OFFICIAL = HERE / "official_server.py"
TOKEN = "s3cret-0123456789"
KEY_HEADER = 'headers = { X-Key = { variable = "KEY" } }\n'


def faulty(extra="", name="faulty"):
    return f"[tools.mcp.{name}]\n{argv(sys.executable, HERE / 'faulty_server.py')}{extra}\n"


@contextlib.contextmanager
def http_server(port=0):
    """Yields the port, and a declaration of the server."""
    with subprocess.Popen([sys.executable, OFFICIAL, str(port)], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            yield port, f'[tools.mcp.official]\nurl = "http://127.0.0.1:{port}/mcp"\n'
        finally:
            server.kill()


@pytest.fixture(scope="module")
def remote():
    with http_server() as (_, declaration):
        yield declaration


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_official_servers_tools_are_callable(serve, remote, transport):
    local = f'[tools.mcp.official]\n{argv(sys.executable, OFFICIAL)}env.pass = ["KEY"]'
    runner = serve(local if transport == "stdio" else remote + KEY_HEADER, env={"KEY": TOKEN})
    assert "Raises a number to a power." in json.dumps(runner.request("describe"))
    many = "await asyncio.gather(*(power(base=3, exponent=n) for n in range(60)))"
    assert value_of(runner, many) == [3**n for n in range(60)]
    assert value_of(runner, "await powers(exponents=[1, 100])") == [2, 2**100]
    assert value_of(runner, "await powers(exponents=[100])") == [2**100]
    sent = "{'z': 2.0, 'a': [None, 'é']}"
    assert value_of(runner, f"repr(await echo(value={sent}))") == sent
    assert "64 bits" in error_of(runner, "await power(base=2**64, exponent=1)")
    assert "500000 keys and values" in error_of(
        runner, "await echo(value=dict(a=[None] * 600_000))"
    )
    assert "the key [redacted] has expired" in error_of(runner, "await fail()")
    value_of(runner, "await learn('juggle')")
    wait_until(lambda: runner.execute("await juggle()").get("result") == "learnt")


def test_a_refused_credential_stops_a_start_that_requires_the_server(codeward, tmp_path, remote):
    config = remote + KEY_HEADER + "required = true"
    message = refusal_of(codeward, tmp_path, config, env={"KEY": "wrong-key"})
    assert "tools.mcp.official" in message and "403" in message and "wrong-key" not in message


def test_a_remote_server_may_overflow_go_away_and_come_back(serve):
    with http_server() as (port, declaration):
        runner = serve(declaration + KEY_HEADER + "output_bytes = 20_000", env={"KEY": TOKEN})
        assert "20000" in error_of(runner, "await echo(value={'a': 'x' * 30_000})")
        assert value_of(runner, "await power(base=2, exponent=3)") == 8
    assert '"official"' in error_of(runner, "await power(base=2, exponent=3)")
    with http_server(port):
        wait_until(lambda: runner.execute("await power(base=2, exponent=3)").get("result") == 8)


def test_every_page_is_listed_and_content_keeps_its_form(serve):
    runner = serve(faulty())
    assert "garbage" in json.dumps(runner.request("describe"))
    assert value_of(runner, "await call_tool('get-text')") == [1]
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    assert value_of(runner, "repr(await blocks())") == repr(["a", image])


def test_allow_prefix_and_approval(serve):
    extra = 'allow = ["pid", "blocks"]\nprefix = "a_"\nrequires_approval = ["blocks"]\n'
    runner = serve(faulty(extra) + '[policies.approval]\nsettings = { ask = "per-call" }')
    assert "a_crash" not in json.dumps(runner.request("describe"))
    assert "a_crash" in error_of(runner, "await call_tool('a_crash')")
    calls = runner.execute("await a_pid()\nawait a_blocks()")["tool_calls"]
    assert [call["status"] for call in calls] == ["ok", "not_approved"]


def test_a_crash_fails_one_call_and_the_server_comes_back(serve, tmp_path):
    runner = serve(faulty(f'working_directory = "{tmp_path}"'))
    first = value_of(runner, "await pid()")
    assert "out of cheese" in error_of(runner, "await crash()")
    assert value_of(runner, "await pid()") != first
    assert (tmp_path / "calls").read_text() == "crash\n"

    (tmp_path / "broken").touch()
    error_of(runner, "await crash()")
    assert "no database" in error_of(runner, "await pid()")
    (tmp_path / "broken").unlink()
    wait_until(lambda: runner.execute("await pid()")["status"] == "ok")


def test_a_server_is_replaced_only_if_it_is_stuck(serve):
    runner = serve(faulty("timeout_seconds = 1.5\noutput_bytes = 50_000"))
    first = value_of(runner, "await pid()")
    assert "too large" in error_of(runner, "await large()")
    assert "timed out" in error_of(runner, "await asyncio.gather(ignore(), garbage())")
    assert value_of(runner, "await pid()") == first
    assert "timed out" in error_of(runner, "await stick()")
    wait_until(lambda: not is_running(first))
    assert value_of(runner, "await pid()") != first


@pytest.mark.parametrize("ending", ["close", "terminate", "kill"])
def test_a_server_ends_with_the_runner(serve, ending):
    runner = serve(faulty())
    server = value_of(runner, "await pid()")
    assert is_running(server)
    getattr(runner if ending == "close" else runner.process, ending)()
    wait_until(lambda: not is_running(server))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            faulty() + faulty(name="twin"),
            '"pid" comes from both tools.mcp.faulty and tools.mcp.twin',
        ),
        (faulty('requires_approval = ["crsh"]'), 'no tool named "crsh"'),
        (faulty('allow = ["crsh"]'), 'no tool named "crsh"'),
        (faulty('requires_approval = "yes"'), "true, false or a list"),
        ("[tools.mcp.s]", "either `argv` or `url`"),
        (
            f"[tools.mcp.s]\nrequired = true\n{argv('sh', '-c', 'echo no module >&2; exit 1')}",
            "no module",
        ),
        (
            f"[tools.mcp.s]\nrequired = true\n{argv('sleep', '600')}start_timeout_seconds = 0.2",
            "timed out",
        ),
    ],
)
def test_a_bad_declaration_names_its_cause(codeward, tmp_path, config, cause):
    assert cause in refusal_of(codeward, tmp_path, config)
