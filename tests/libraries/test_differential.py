"""Real work with real libraries gives the same output, errors and files as under plain CPython."""

import base64
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from serve_client import VALIDATORS_OFF

TEXT = Path(__file__).with_name("programs.txt").read_text()
PROGRAMS = dict(part.split("\n", 1) for part in TEXT.split("### ")[1:])
TIERS = ["namespaces", "landlock"]


def comparable(files):
    """An office file is a zip, whose times and properties say when it was made."""
    for name in [name for name in files if name.endswith((".xlsx", ".docx"))]:
        with zipfile.ZipFile(io.BytesIO(files.pop(name))) as archive:
            entries = set(archive.namelist()) - {"docProps/core.xml"}
            files.update({f"{name}/{entry}": archive.read(entry) for entry in entries})
    return files


def plainly(code, folder):
    work, home = folder / "work", folder / "home"
    work.mkdir(), home.mkdir()
    command = [sys.executable, "-u", "-X", "utf8", "-c", code]
    # matplotlib says so when its font list is slow to build.
    if "matplotlib" in code:
        building = [sys.executable, "-c", "import matplotlib.font_manager"]
        subprocess.run(building, env={"HOME": home}, capture_output=True, check=True)
    ran = subprocess.run(command, cwd=work, env={"HOME": home}, capture_output=True, text=True)
    assert ran.returncode == 0 and ran.stdout, ran.stderr
    made = [path for path in work.rglob("*") if path.is_file()]
    files = {str(path.relative_to(work)): path.read_bytes() for path in made}
    return ran.stdout, ran.stderr, comparable(files)


def confined(code, serve, tier, config=""):
    settings = f'python = "{sys.executable}"\nisolation = "{tier}"\nlimits.timeout_seconds = 110\n'
    client = serve(f"{settings}{config}\n{VALIDATORS_OFF}")
    outcome = client.execute(code)
    # Left open, it would go on to import the program's packages for later runs.
    client.close()
    assert client.process.returncode == 0, client.log()
    assert outcome["status"] == "ok", (tier, outcome["error"], outcome["stderr"])
    files = {file["path"]: base64.b64decode(file["data"]) for file in outcome["files"]}
    return outcome["stdout"], outcome["stderr"], comparable(files)


@pytest.mark.parametrize("name", PROGRAMS)
def test_confined_work_is_the_same(serve, tmp_path, name):
    expected = plainly(PROGRAMS[name], tmp_path)
    for tier in TIERS:
        assert confined(PROGRAMS[name], serve, tier) == expected, tier


@pytest.mark.parametrize("tier", TIERS)
def test_a_preloaded_threadpoolctl_finds_the_libraries_loaded_later(serve, tier):
    """scikit-learn asks it before it clusters."""
    code = "import numpy, threadpoolctl as t; print([it['user_api'] for it in t.threadpool_info()])"
    assert confined(code, serve, tier, 'preload = ["threadpoolctl"]') == ("['blas']\n", "", {})
