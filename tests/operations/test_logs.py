"""Log lines on standard error, and mistakes in the configuration."""

import json
import signal
import subprocess

import pytest
from serve_client import wait_until


def test_lines_are_json_and_hold_no_code_or_values(serve):
    client = serve('env.set = { KEY = "sk-marker" }', env={"CODEWARD_LOG": "trace"})
    code = "import os\nraise ValueError(await echo(value=os.environ['KEY']))  # code-marker"
    assert client.execute(code, tools=[{"name": "echo"}])["error"]["message"] == "sk-marker"
    client.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in client.log())
    client.close()
    assert "marker" not in client.log()
    for line in client.log().splitlines():
        assert {"timestamp", "level", "message"} <= json.loads(line).keys()


@pytest.mark.parametrize("closed", [True, False])
def test_a_standard_error_that_nobody_reads_stops_nothing(codeward, tmp_path, closed):
    config = tmp_path / "codeward.toml"
    config.write_text("")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [codeward.path, "serve", "--config", config]
    with subprocess.Popen(command, env=codeward.env, text=True, **pipes) as runner:

        def status(code):
            request = {"jsonrpc": "2.0", "id": 1, "method": "execute", "params": {"code": code}}
            print(json.dumps(request), file=runner.stdin, flush=True)
            return json.loads(runner.stdout.readline())["result"]["status"]

        assert status("import random") == "ok"
        if closed:
            runner.stderr.close()
        # The error names this key, in more than a pipe holds.
        config.write_text(f"{'k' * 200_000} = 1\n")
        for _ in range(20):
            runner.send_signal(signal.SIGHUP)
            assert status("1") == "ok"
        config.write_text('policies.imports.settings.deny = ["random"]\n')
        wait_until(lambda: status("import random") == "denied")
        runner.stdin.close()
        assert runner.wait(timeout=30) == 0


def test_a_misspelt_key_names_the_file_the_line_and_the_nearest_key(codeward, tmp_path):
    config = tmp_path / "mes réglages.toml"
    config.write_bytes(b"\xef\xbb\xbf\r\n[limits]\r\n\ttimout_seconds = 1\r\n")
    done = codeward("run", "-c", "1", "--config", config)
    assert done.returncode == 2
    assert f"{config}, line 3" in done.stderr and "`timeout_seconds`" in done.stderr
