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


def test_a_property_that_fails_is_not_mistyped(serve):
    code = """
class Frame:
    astyle = 1
    @property
    def style(self): raise AttributeError("needs jinja2")
Frame().style"""
    error = serve().execute(code)["error"]
    assert error["message"] == "needs jinja2"
    assert error["traceback"].endswith("AttributeError: needs jinja2\n")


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


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("open('/mnt/data/my chart.png', 'wb')", "relative path, such as 'my chart.png'"),
        ("open('/mnt/data/sales.csv')", "relative path, such as 'sales.csv'"),
        ("open('/home/nobody-here/out/a.txt', 'w')", "relative path, such as 'a.txt'"),
        ("import os; os.makedirs('/mnt/data', exist_ok=True)", "use a relative path"),
        ("import pandas; pandas.DataFrame().to_csv('/mnt/data/a.csv')", "use a relative path"),
    ],
)
def test_another_sandboxs_folder_is_explained(serve, code, advice):
    assert advice in serve().execute(code)["error"]["message"]


@pytest.mark.parametrize("path", ["'out/a.csv'", "os.path.abspath('out/a.csv')"])
def test_a_folder_that_the_code_forgot_to_make_is_not(serve, path):
    message = serve().execute(f"import os; open({path}, 'w')")["error"]["message"]
    assert message.startswith("[Errno 2] No such file") and message.endswith("out/a.csv'")
