"""How often ordinary code is refused. The code is the examples in the docstrings of numpy, pandas
and matplotlib, by those projects' authors; `pytest -s` prints the count and each refusal."""

import ast
import doctest
import importlib.util
import warnings
from pathlib import Path

PRELUDE = "import numpy as np, pandas as pd, matplotlib.pyplot as plt\n"
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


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


def test_under_one_in_a_hundred_documented_examples_is_refused(serve):
    client = serve()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        programs = {code for name in ("numpy", "pandas", "matplotlib") for code in examples(name)}
    refusals = [found for code in sorted(programs) if (found := client.check(code)["findings"])]
    print(f"\n{len(refusals)} of {len(programs)} refused")
    for findings in refusals:
        print(*{f"{f['policy']}/{f['rule']}: {f['message']}" for f in findings}, sep="; ")
    assert len(programs) > 1000
    assert len(refusals) < len(programs) / 100
