"""Which interpreter a client's workers run."""

import os
import sys
import venv

import pytest
from codeward import Runner


@pytest.fixture
def prefix_of(codeward):
    def run(**options):
        with Runner(binary=codeward.path, **options) as runner:
            return runner.run("import sys; sys.prefix").result

    return run


@pytest.fixture
def environment(tmp_path):
    def make(name):
        venv.create(tmp_path / name, symlinks=True)
        return str(tmp_path / name)

    return make


@pytest.fixture(autouse=True)
def on_path(environment, monkeypatch):
    prefix = environment("on-path")
    monkeypatch.setenv("PATH", f"{prefix}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CODEWARD_PYTHON", raising=False)
    return prefix


def test_the_default_is_the_running_one_and_yields_to_each_choice(
    prefix_of, environment, tmp_path, monkeypatch
):
    config = tmp_path / "codeward.toml"
    config.write_text("")
    assert prefix_of() == prefix_of(config=config) == sys.prefix
    variable, file, keyword = map(environment, ("variable", "file", "keyword"))
    monkeypatch.setenv("CODEWARD_PYTHON", f"{variable}/bin/python")
    assert prefix_of(config=config) == variable
    config.write_text('python = "file/bin/python"')
    assert prefix_of(config=config) == file
    assert prefix_of(config=config, python=f"{keyword}/bin/python") == keyword


@pytest.mark.parametrize(
    ("name", "value"), [("frozen", True), ("executable", "/usr/bin/uwsgi"), ("executable", None)]
)
def test_a_program_that_is_no_interpreter_is_not_offered(
    prefix_of, on_path, monkeypatch, name, value
):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert prefix_of() == on_path
