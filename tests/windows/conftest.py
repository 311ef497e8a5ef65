"""Runs the Windows build under Wine, as an ordinary user, in a prefix of its own.

CODEWARD_WINDOWS_BIN      codeward.exe
CODEWARD_WINDOWS_PYTHON   the folder of a CPython for Windows
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from serve_client import ServeClient

NOBODY = 65534
ROOT = Path(__file__).parents[2]


class Wine:
    """A Windows whose drive C: holds the runner and Python, both on its PATH."""

    def __init__(self, home):
        self.drive = home / "prefix/drive_c"
        self.user = (
            {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        )
        self.env = {
            "PATH": os.defpath,
            "HOME": str(home),
            "TMPDIR": str(home),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(home / "prefix"),
            "WINEDEBUG": "-all",
            "WINEPATH": r"C:\Program Files\Python;C:\codeward",
            # Or Wine would offer to fetch .NET and a browser, write menus and debug a crash.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
        }
        self.own(home)

    def own(self, top):
        for path in [top, *top.rglob("*")] if self.user else []:
            os.lchown(path, NOBODY, NOBODY)

    def control(self, *command):
        """For Wine's own programs, whose lasting children would hold a pipe open."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(
            command, env=self.env, cwd="/", check=True, timeout=600, **quiet, **self.user
        )


class Windows:
    """One test's folder on drive C:, where its programs start."""

    def __init__(self, wine):
        self.wine, self.clients = wine, []
        self.folder = Path(tempfile.mkdtemp(prefix="a tést ", dir=wine.drive))

    def path(self, name=""):
        """What Windows calls a file in the folder."""
        return f"C:\\{self.folder.name}\\{name}".rstrip("\\")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def _options(self, env):
        self.wine.own(self.folder)
        return {"cwd": self.folder, "env": {**self.wine.env, **(env or {})}, **self.wine.user}

    def _configure(self, config):
        self.write("codeward.toml", f'isolation = "process"\n{config}')
        return "--config=codeward.toml"

    def start(self, *command, env=None):
        return subprocess.run(
            ["wine", *command],
            input="",
            capture_output=True,
            text=True,
            errors="backslashreplace",
            timeout=600,
            **self._options(env),
        )

    def codeward(self, *arguments, config="", env=None):
        return self.start("codeward", *arguments, self._configure(config), env=env)

    def run(self, code, *arguments, **options):
        ran = self.codeward("run", "--json", "-c", code, *arguments, **options)
        assert ran.stdout, ran.stderr
        return json.loads(ran.stdout)

    def serve(self, config="", *arguments, env=None):
        command = ["wine", "codeward", "serve", self._configure(config), *arguments]
        self.clients.append(ServeClient(command, **self._options(env)))
        return self.clients[-1]

    def processes(self):
        """The ids of the Pythons that are running, as Windows numbers them."""
        listed = self.start("python", "-c", Path(__file__).with_name("list_pythons.py").read_text())
        assert listed.returncode == 0, listed.stderr
        return set(map(int, listed.stdout.split()))


@pytest.fixture(scope="session")
def wine():
    with tempfile.TemporaryDirectory(prefix="codeward-wine-") as home:
        wine = Wine(Path(home))
        wine.control("mkdir", wine.env["WINEPREFIX"])
        wine.control("wineserver", "--persistent")
        try:
            wine.control("wine", "wineboot", "--init")
            # Copies, since the ordinary user may be unable to reach the originals.
            python, runner = wine.drive / "Program Files/Python", wine.drive / "codeward"
            shutil.copytree(os.environ["CODEWARD_WINDOWS_PYTHON"], python)
            shutil.copytree(ROOT / "clients/python/codeward", python / "Lib/site-packages/codeward")
            runner.mkdir()
            shutil.copy(os.environ["CODEWARD_WINDOWS_BIN"], runner / "codeward.exe")
            library = wine.drive / "windows/system32/bcryptprimitives.dll"
            source = Path(__file__).with_name("bcryptprimitives.c")
            subprocess.run(["x86_64-w64-mingw32-gcc", "-shared", source, "-o", library], check=True)
            wine.own(wine.drive)
            # Compiles the policies into the cache, which is slow in an unoptimised build.
            checked = Windows(wine).codeward("check", "-c", "1")
            assert checked.returncode == 0, checked.stderr
            yield wine
        finally:
            wine.control("wineserver", "--kill")
            wine.control("wineserver", "--wait")


@pytest.fixture
def windows(wine):
    windows = Windows(wine)
    yield windows
    for client in windows.clients:
        client.close()
