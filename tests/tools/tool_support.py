"""Shared by the tests of configured tools."""

import itertools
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


def catalogue(count):
    """Up to 1,000 tools of a usual size."""
    systems = "crm billing hr wiki shop mail chat drive git ops".split()
    verbs = "list get create update delete archive export share copy restore".split()
    things = "invoice order user ticket page file message event report label".split()
    properties = {
        "id": {"type": "integer", "description": "The record's number."},
        "fields": {"type": "array", "items": {"type": "string"}, "description": "What to return."},
    }
    tools = (
        {
            "name": f"{system}_{verb}_{thing}",
            "description": f"{verb.title()} one {thing} in the {system} system. It can be slow.",
            "input_schema": {"type": "object", "properties": properties, "required": ["id"]},
        }
        for system, verb, thing in itertools.product(systems, verbs, things)
    )
    return list(itertools.islice(tools, count))
