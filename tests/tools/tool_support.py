"""Shared by the tests of configured tools."""

import json
import textwrap
from pathlib import Path


def argv(*words):
    return f"argv = {json.dumps([str(word) for word in words])}\n"


def value_of(runner, code):
    outcome = runner.execute(code)
    assert outcome["status"] == "ok", outcome
    return outcome.get("result")


def error_of(runner, statement):
    """The message of the exception that the code catches."""
    body = textwrap.indent(statement, "    ")
    message = value_of(runner, f"try:\n{body}\nexcept Exception as e:\n    result = str(e)")
    assert message, "nothing was raised"
    return message


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def refusal_of(codeward, folder, config, **options):
    """What `run` says of a configuration that it will not start with."""
    (folder / "codeward.toml").write_text(config)
    ended = codeward("run", "-c", "1", "--config", folder / "codeward.toml", **options)
    assert ended.returncode == 2, ended
    return ended.stderr
