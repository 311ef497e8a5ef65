"""Fixtures that drive the real binary."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))

from serve_client import ServeClient  # noqa: E402

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def python():
    """The interpreter that workers run."""
    return os.environ.get("CODEWARD_TEST_PYTHON", sys.executable)


@pytest.fixture(scope="session")
def codeward(python):
    """Runs the binary to its end. Its `python3` on PATH is the `python` fixture."""
    path = os.environ.get("CODEWARD_BIN", str(ROOT / "target/debug/codeward"))
    base = {**os.environ, "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    base.pop("CODEWARD_CONFIG", None)

    def run(*args, env=None, **options):
        options = {"text": True, "timeout": 120, "capture_output": True, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run([path, *map(str, args)], env={**base, **(env or {})}, **options)

    run.path = path
    run.env = base
    return run


@pytest.fixture
def serve(codeward, tmp_path_factory):
    """Starts `codeward serve` on configuration text, or on the path of a configuration."""
    clients = []
    numbers = itertools.count()
    folder = tmp_path_factory.mktemp("serve")

    def start(config="", *args, env=None, **options):
        if not isinstance(config, Path):
            text, config = config, folder / f"codeward-{next(numbers)}.toml"
            config.write_text(text)
        command = [codeward.path, "serve", "--config", config, *args]
        clients.append(ServeClient(command, env={**codeward.env, **(env or {})}, **options))
        return clients[-1]

    yield start
    for client in clients:
        client.close()
