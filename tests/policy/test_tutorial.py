"""The tutorial's commands, run as a reader would: a lone binary, in an empty folder."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
MARK = "=== next step ==="


def test_the_tutorial_works_and_prints_what_it_shows(codeward, toolchains, tmp_path):
    text = (DOCS / "tutorial.md").read_text()
    steps = re.findall(r"```sh\n(.*?)```\s*(?:```text\n(.*?)```)?", text, re.DOTALL)
    for folder in ("bin", "empty"):
        (tmp_path / folder).mkdir()
    shutil.copy(codeward.path, tmp_path / "bin")
    path = os.pathsep.join([str(tmp_path / "bin"), codeward.env["PATH"]])
    script = f"echo '{MARK}'\n".join(commands for commands, _ in steps)

    with (tmp_path / "printed").open("w") as log:
        shell = subprocess.Popen(
            ["sh", "-ec", script],
            cwd=tmp_path / "empty",
            env={**codeward.env, **toolchains, "PATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            shell.wait(timeout=900)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "printed").read_text()
    assert shell.returncode == 0, printed

    for (_, shown), output in zip(steps, printed.split(MARK), strict=True):
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{line!r} is not in {output}"
    assert '"status":"denied"' in printed
