"""Real work gives the same outcome whether the program or its template imported the libraries."""

import base64
import sys

import pytest
from serve_client import VALIDATORS_OFF, wait_until
from test_differential import PROGRAMS, comparable

# A generator that a template holds would give every run the same numbers, unless it is seeded anew.
GENERATORS = """
import gc, random, sys
gc.unfreeze()
kinds = [random.Random]
if numpy_random := sys.modules.get("numpy.random"):
    kinds += [numpy_random.RandomState, numpy_random.Generator]
found = [it for it in gc.get_objects() if type(it) in kinds]
[it.random() for it in found]
"""


def work(client, code):
    outcome = client.execute(code)
    assert outcome["status"] == "ok" and outcome["stdout"], outcome
    files = {file["path"]: base64.b64decode(file["data"]) for file in outcome["files"]}
    return outcome["stdout"], outcome["stderr"], comparable(files)


@pytest.mark.parametrize(
    "name", ["pandas and openpyxl", "scikit-learn", "sympy", "matplotlib and seaborn"]
)
def test_warm_work_is_the_same(serve, name):
    config = f'python = "{sys.executable}"\nlimits.timeout_seconds = 110\n{VALIDATORS_OFF}'
    client = serve(config, env={"CODEWARD_LOG": "debug"})
    code = PROGRAMS[name]
    cold = work(client, code)
    wait_until(lambda: "warm template" in client.log(), 110)
    assert wait_until(lambda: "a warm template has started" in client.log())
    assert work(client, code) == cold
    imports = "\n".join(it for it in code.splitlines() if it.startswith(("import ", "from ")))
    first, second = (client.execute(imports + GENERATORS)["result"] for _ in range(2))
    assert first and not set(first) & set(second)
