"""Policies for the workbench's tests to work on."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def probe():
    """A built policy that does what its settings say; its source is in probe/."""
    return Path(__file__).parent / "probe-1.0.0.wasm"


@pytest.fixture(scope="session")
def toolchains(codeward):
    """Variables under which policies build, and share their compiled dependencies."""
    return {
        "CARGO_TARGET_DIR": str(Path(codeward.path).parent / "policy-tests"),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), codeward.env["PATH"]]),
    }


@pytest.fixture
def run_cases(codeward, probe, tmp_path):
    """Runs `policy test` on this text, against the probe unless another component is given."""

    def run(text, *args, component=probe):
        (tmp_path / "cases.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        shutil.copy(component, tmp_path / "policy.wasm")
        return codeward("policy", "test", tmp_path, *args)

    return run


@pytest.fixture(scope="session")
def scaffold(codeward, toolchains, tmp_path_factory):
    """A new Rust policy, built. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("scaffold") / "Règles of the team"
    for step in ("new", "build"):
        done = codeward("policy", step, folder, env=toolchains, timeout=900)
        assert done.returncode == 0, done.stderr
    return folder
