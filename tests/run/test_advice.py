"""A run-time error says what one retry needs."""

import pytest
from serve_client import VALIDATORS_OFF

TOOLS = [{"name": "echo"}]


@pytest.mark.parametrize(
    ("code", "meant"),
    [
        ("pritn(1)", "'print'"),
        ("def f(total): return totl\nf(1)", "'total'"),
        ("await asyncio.gather(ecko(value=1))", "'echo'"),
        ("[].apend(1)", "append'"),
        ("from collections import Countr", "'Counter'"),
        ("math.pi", "math"),
        ("pd.DataFrame()", "import pandas as pd"),
    ],
)
def test_a_mistyped_name_gets_one_suggestion(serve, code, meant):
    error = serve().execute(code, tools=TOOLS)["error"]
    for text in error["message"], error["traceback"].splitlines()[-1]:
        assert meant in text.partition("Did you")[2] and text.count("Did you") == 1, error


def test_a_name_like_no_other_gets_none(serve):
    assert serve().execute("qzqzqz")["error"]["message"] == "name 'qzqzqz' is not defined"


@pytest.mark.parametrize(
    "code",
    [
        "import not_installed.part",
        "try: import not_installed\nexcept ImportError: raise ImportError('use pip')",
    ],
)
def test_a_missing_package_cannot_be_installed_and_others_are_named(serve, code):
    message = serve(VALIDATORS_OFF).execute(code)["error"]["message"]
    assert "no package can be installed" in message and "numpy" in message


def test_a_missing_part_of_a_package_is_not_a_missing_package(serve):
    message = serve(VALIDATORS_OFF).execute("import json.missing")["error"]["message"]
    assert message.startswith("No module named 'json.missing'") and "install" not in message


@pytest.mark.parametrize(
    "code", ["from functions import echo", "import echo", "from json import (\n    echo,\n)"]
)
def test_a_tool_needs_no_import(serve, code):
    message = serve(VALIDATORS_OFF).execute(code, tools=TOOLS)["error"]["message"]
    assert "echo is a tool and needs no import" in message and "install" not in message


def test_a_variable_that_hides_a_tool_is_named(serve):
    client = serve()
    session = client.request("session.open")["session"]

    def run(code):
        return client.execute(code, tools=TOOLS, session=session)

    hidden = "a variable named echo hides the tool"
    assert hidden not in run("await echo(value=1) + 'text'")["error"]["message"]
    local = "async def f():\n    echo = await echo(value=1)\nawait f()"
    assert hidden in run(local)["error"]["message"]
    run("echo = await echo(value=[1])")
    assert hidden in run("await echo(value=2)")["error"]["message"]
    assert run("await call_tool('echo', value=2)")["result"] == 2
