"""How often ordinary code is refused. The code is the examples in the docstrings of numpy, pandas
and matplotlib, by those projects' authors; `pytest -s` prints the count and each refusal."""

import ast
import doctest
import importlib.util
import re
import warnings
from pathlib import Path

PRELUDE = "import numpy as np, pandas as pd, matplotlib.pyplot as plt\n"
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)
# An example that is about native code, pickles or `eval` is meant to be refused.
FORBIDDEN = re.compile(r"ctypes|distutils|pickle|(?<![.\w])(eval|globals)\(")


def examples(package):
    """The examples of each public docstring, joined into one program."""
    for file in sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py")):
        source = file.read_text(encoding="utf-8")
        if "tests" in file.parts or ">>>" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, DOCUMENTED) and not getattr(node, "name", "").startswith("_"):
                try:
                    found = doctest.DocTestParser().get_examples(ast.get_docstring(node) or "")
                    code = "".join(example.source for example in found)
                    compile(code, "<example>", "exec")
                except (SyntaxError, ValueError):
                    continue
                if code:
                    yield PRELUDE + code


def test_under_one_in_a_hundred_ordinary_examples_is_refused(serve):
    client = serve()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        programs = {code for name in ("numpy", "pandas", "matplotlib") for code in examples(name)}
    refused = {
        code: found for code in sorted(programs) if (found := client.check(code)["findings"])
    }
    print(f"\n{len(refused)} of {len(programs)} refused")
    for findings in refused.values():
        print(*{f"{f['policy']}/{f['rule']}: {f['message']}" for f in findings}, sep="; ")
    ordinary = {code for code in programs if not FORBIDDEN.search(code)}
    assert len(ordinary) > 1000
    assert len(ordinary & refused.keys()) < len(ordinary) / 100
