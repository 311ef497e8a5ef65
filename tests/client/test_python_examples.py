"""Every example runs, and prints what it promises."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASES = [
    ("tools_and_approval.py", "y", ["refunded 2 orders", "receipt for 12.50 on order 3"]),
    ("tools_and_approval.py", "n", ["not_approved"]),
    ("async_tools.py", "", ["warmest: Lisbon", "no booking for 10", "booked 3 nights in Lisbon"]),
    ("session.py", "", ["error IndexError", "denied line 1", "median.txt b'4.25'"]),
    ("spreadsheet_chat.py", "", ["ann spent 13.5", "bo spent 2.0"]),
    ("agent_with_provider.py", "y\ny", ["refund {'order_id': 3}", "refunded 2 orders"]),
]


def run(codeward, folder, *arguments, typed=""):
    found = {"CODEWARD_BIN": codeward.path, "PYTHONPATH": str(ROOT / "clients/python")}
    found["XDG_STATE_HOME"] = str(folder)
    return subprocess.check_output(
        [sys.executable, *arguments],
        input=typed,
        env=codeward.env | found,
        cwd=folder,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize(("name", "typed", "printed"), CASES)
def test_an_example_runs(codeward, tmp_path, name, typed, printed):
    output = run(codeward, tmp_path, ROOT / "examples/python" / name, typed=typed)
    assert [line for line in printed if line not in output] == []


def test_every_example_has_a_case():
    assert {path.name for path in (ROOT / "examples/python").glob("*.py")} == {c[0] for c in CASES}


def test_the_manual_s_snippets_run(codeward, tmp_path):
    for mounted in ("data", "reports"):
        (tmp_path / mounted).mkdir()
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert run(codeward, tmp_path, "-c", "".join(snippets) + "print('done')") == "done\n"
