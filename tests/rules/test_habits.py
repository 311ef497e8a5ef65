"""Code as models send it, and the help that they get when it is refused."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ORDERS = [{"name": "orders"}]


@pytest.mark.parametrize(
    "form",
    [
        "    x = 4\n    {}\n",
        "  ```python\n  {}\n  ```",
        "```python\n{}",
        "\n{}\n```",
        "%load_ext a\n{}",
    ],
)
def test_wrapped_code_runs_and_keeps_its_line_numbers(serve, form):
    client = serve()
    assert client.execute(form.format("print(8)"))["stdout"] == "8\n"
    assert client.execute(form.format("1 / 0"))["error"]["line"] == 2
    assert [found["line"] for found in client.execute(form.format("eval"))["findings"]] == [2]


@pytest.mark.parametrize(
    "code", ["from functions import orders", "import orders", "import tools\ntools.orders()"]
)
def test_an_imported_tool_is_told_that_it_needs_no_import(serve, code):
    client = serve()
    [finding] = client.check(code, tools=ORDERS)["findings"]
    assert "needs no import" in finding["help"] and "await orders(" in finding["help"]
    assert "needs no import" not in client.check(code)["findings"][0]["help"]


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("import pandas as pd\npd.read_pickle('a')", "CSV"),
        ("import numpy as np\nnp.load('a', allow_pickle=True)", "CSV"),
        ("import timeit\ntimeit.timeit('1')", "lambda"),
        ("import typing\ntyping.get_type_hints(f)", "__annotations__"),
        ("import yaml\nyaml.unsafe_load('a')", "safe_load"),
        ("eval('1')", "literal_eval"),
        ("globals()['a']", "dict"),
        ("__import__('json')", "`import`"),
        ("getattr(row, name)", "_asdict"),
        ("import smtplib", "no network"),
        ("await asyncio.open_connection('a')", "no network"),
        ("import os\nos.system('a')", "processes"),
        ("import ctypes", "native"),
        ("import pip", "cannot be installed"),
        ("import turtle", "matplotlib"),
    ],
)
def test_the_help_fits_the_finding(serve, code, says):
    [finding] = serve().check(code)["findings"]
    assert says in finding["help"]


def test_every_refusal_is_counted_under_its_cause(codeward, tmp_path):
    programs = ["1", "import pickle, socket", "import subprocess", "import ctypes", "eval", "def"]
    corpus = tmp_path / "programs.jsonl"
    corpus.write_text("".join(json.dumps({"code": code}) + "\n" for code in programs))
    script = Path(__file__).parents[2] / "scripts/count-refusals"
    env = {**codeward.env, "CODEWARD_BIN": codeward.path}
    lines = subprocess.check_output(
        [sys.executable, script, corpus], env=env, text=True
    ).splitlines()
    assert lines[0] == "programs.jsonl: 5 of 6 (83.3%) refused"
    assert [line.split("  ")[3:5] for line in lines[1:-1]] == [
        ["1", "the network"],
        ["1", "processes"],
        ["1", "native code"],
        ["1", "reflection/builtin"],
        ["1", "SyntaxError"],
    ]
    assert lines[-1].endswith("2 of 3 (66.7%)")
