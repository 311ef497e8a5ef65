"""Ordinary programs print exactly what plain CPython prints, under the default policies."""

import subprocess
from pathlib import Path

import pytest

PROGRAMS = dict(
    part.split("\n", 1)
    for part in Path(__file__).with_name("programs.txt").read_text().split("### ")[1:]
)


@pytest.mark.parametrize("door", ["serve", "run"])
def test_output_and_failure_match_cpython(serve, codeward, python, tmp_path, door):
    client = serve()
    for name, code in PROGRAMS.items():
        folder = tmp_path / name
        folder.mkdir()
        (folder / "script.py").write_text(code)
        plain = subprocess.run(
            [python, "-X", "utf8", "script.py"],
            cwd=folder,
            input="",
            capture_output=True,
            text=True,
        )
        assert plain.stdout, (name, plain.stderr)
        if door == "serve":
            outcome = client.execute(code)
            ours = (outcome["stdout"], outcome["status"] == "ok")
        else:
            outcome = codeward("run", "script.py", cwd=folder)
            ours = (outcome.stdout, outcome.returncode == 0)
        assert ours == (plain.stdout, plain.returncode == 0), (name, outcome)
