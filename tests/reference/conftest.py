"""The official servers and client are other people's programs, so they never run as root."""

import copy
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NOBODY = 65534
IS_ROOT = os.geteuid() == 0


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


class Reference:
    """A copy of the programs that an ordinary user can read, wherever the checkout is."""

    def __init__(self, root):
        assert (HERE / ".python/installed").exists(), "run scripts/test --set-up first"
        self.root = root
        self.programs = root / "programs"
        shutil.copytree(HERE, self.programs, symlinks=True, copy_function=link_or_copy)
        self.python = (HERE / ".python/interpreter").read_text().strip()
        self.node = "/usr/bin/node" if IS_ROOT else shutil.which("node")
        user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=keep"]
        self.as_user = [shutil.which("setpriv"), *user] if IS_ROOT else []
        self.env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.folder())}

    def folder(self):
        """A new folder that the user owns."""
        path = Path(tempfile.mkdtemp(dir=self.root))
        if IS_ROOT:
            os.chown(path, NOBODY, NOBODY)
        return path

    def reachable(self, file):
        link_or_copy(file, target := self.folder() / Path(file).name)
        return target

    def as_started_by_user(self):
        """For a runner that is the ordinary user's already."""
        inner = copy.copy(self)
        inner.as_user = []
        return inner

    def script(self, server):
        return self.programs / f"node_modules/@modelcontextprotocol/server-{server}/dist/index.js"

    def table(self, name, *command, **env):
        variables = ", ".join(f'{key} = "{value}"' for key, value in (self.env | env).items())
        argv = json.dumps([str(word) for word in (*self.as_user, *command)])
        return (
            f"[tools.mcp.{name}]\nargv = {argv}\nrequired = true\n"
            f'working_directory = "{self.root}"\nenv.set = {{ {variables} }}\n'
        )

    def start(self, *command, **env):
        return subprocess.Popen(
            [*self.as_user, *command],
            cwd=self.programs,
            env=self.env | env,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, *command):
        with self.start(*command) as process:
            try:
                output, _ = process.communicate(timeout=180)
            finally:
                process.kill()
        assert process.returncode == 0, output
        return output


@pytest.fixture(scope="session")
def reference():
    with tempfile.TemporaryDirectory(prefix="codeward-test-") as root:
        os.chmod(root, 0o755)
        yield Reference(Path(root).resolve())
