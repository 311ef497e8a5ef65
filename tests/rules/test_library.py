"""The rules against real libraries: their object graphs, and their source."""

import json
import re
import subprocess
import sys
import sysconfig
import tokenize
import warnings
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LISTS = (HERE.parent.parent / "policies/imports/src/lists.rs").read_text()
SUBMODULES = ["matplotlib.pyplot", "xml.etree.ElementTree", "collections.abc", "logging.handlers"]


def listed(*names):
    bodies = [re.search(rf"const {name}: .*?\];", LISTS, re.DOTALL)[0] for name in names]
    return re.findall(r'"(.*?)"', "".join(bodies))


@pytest.fixture(scope="module")
def graph(python):
    modules = [*listed("STANDARD", "PACKAGES"), *SUBMODULES, "os", "os.path", "sys"]
    command = [python, "-I", HERE / "walk_objects.py", *modules]
    return json.loads(subprocess.check_output(command, env={"MPLBACKEND": "Agg"}))


def test_no_accepted_path_leads_from_an_allowed_module_to_a_denied_object(rules, graph):
    assert len(graph["harmful"]) > 200
    assert [code for code in graph["harmful"] if not rules(code)] == []


def test_public_members_are_refused_only_by_their_own_name(serve, graph):
    """A re-export must not turn a documented name into one that is refused."""
    client = serve()
    lists = LISTS + (HERE.parent.parent / "policies/reflection/src/lists.rs").read_text()
    meant = {name.split(".")[-1] for name in re.findall(r'"([\w.]+)"', lists)}
    meant |= sys.stdlib_module_names
    wrongly = []
    for module, members in graph["public"].items():
        names = [f"{module}.{member}" for member in members]
        if module in ("os", "sys"):
            names = [name for name in listed("OS", "SYS") if name in names and "env" not in name]
        else:
            names = [name for name in names if name.split(".")[-1] not in meant]
        findings = client.check("\n".join([f"import {module}", *names]))["findings"]
        wrongly += [(names[finding["line"] - 2], finding["message"]) for finding in findings]
    assert wrongly == []


def test_every_file_of_the_standard_library_is_analysed(serve):
    client = serve()
    library = Path(sysconfig.get_path("stdlib"))
    files = [file for file in library.rglob("*.py") if "site-packages" not in file.parts]
    assert len(files) > 400
    faults = {}
    for file in files:
        try:
            with tokenize.open(file) as opened:
                code = opened.read()
        except (SyntaxError, UnicodeError):
            continue
        verdict = client.check(code)
        if verdict["status"] == "error" and not compiles(code):
            continue
        if verdict["status"] == "error" or any("fault" in f["rule"] for f in verdict["findings"]):
            faults[str(file)] = verdict.get("error") or verdict["findings"]
    assert faults == {}


def compiles(code):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(code, "<code>", "exec")
    except (SyntaxError, ValueError):
        return False
    return True
