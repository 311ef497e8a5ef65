"""`codeward policy new` and `build`, the examples, and `test --mutate`."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(path for path in (ROOT / "examples/policies").iterdir() if path.is_dir())


@pytest.fixture
def policy(codeward, toolchains):
    return lambda *args: codeward("policy", *args, env=toolchains, timeout=900)


@pytest.fixture
def project(scaffold, tmp_path):
    return Path(shutil.copytree(scaffold, tmp_path / "rules"))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_new_policy_passes_its_cases_and_every_rewrite(policy, scaffold):
    done = policy("test", scaffold, "--mutate", "--require-coverage")
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) rewrites tried, 0 slipped", done.stdout)[1]) > 50


def test_build_prints_a_configuration_that_works(codeward, toolchains, project):
    shutil.rmtree(project / ".codeward")
    done = codeward("policy", "build", "rules", env=toolchains, cwd=project.parent, timeout=900)
    assert hashlib.sha256((project / "policy.wasm").read_bytes()).hexdigest() in done.stdout
    config = project.parent / "codeward.toml"
    config.write_text(done.stdout.split("\n\n")[1].replace("# sha256", "sha256"))
    done = codeward("check", "--json", "--config", config, "-c", "import time; time.sleep(9)")
    assert [found["rule"] for found in json.loads(done.stdout)["findings"]] == ["long-sleep"]


def test_projects_that_share_a_name_and_a_target_folder_each_get_their_own(
    codeward, policy, scaffold, tmp_path
):
    projects = {
        rule: Path(shutil.copytree(scaffold, tmp_path / rule / "rules")) for rule in ("one", "two")
    }
    # Both are written before either is built, so to Cargo the second looks older than its output.
    for rule, project in projects.items():
        edit(project / "src/lib.rs", '"long-sleep"', f'"{rule}"')
    for rule, project in projects.items():
        built = policy("build", project)
        assert built.returncode == 0 and f"{project}/.codeward/policies/sdk" in built.stderr
        config = project / "codeward.toml"
        config.write_text('[policies.rules]\ncomponent = "policy.wasm"\n')
        done = codeward("check", "--json", "--config", config, "-c", "import time; time.sleep(9)")
        assert [found["rule"] for found in json.loads(done.stdout)["findings"]] == [rule]


def test_new_overwrites_nothing(policy, tmp_path):
    (tmp_path / "cases.toml").write_text("mine")
    done = policy("new", tmp_path)
    assert (done.returncode, "is not empty" in done.stderr) == (2, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("cases.toml", "mine")
    ]


def test_a_failed_build_leaves_the_last_component(policy, project):
    before = (project / "policy.wasm").read_bytes()
    edit(project / "src/lib.rs", "report.add", "report.ad")
    done = policy("build", project)
    assert (done.returncode, "no method named `ad`" in done.stderr) == (2, True)
    assert (project / "policy.wasm").read_bytes() == before


def test_rewrites_expose_a_rule_that_sees_only_calls_and_testing_puts_nothing_live(policy, project):
    before = (project / "policy.wasm").read_bytes()
    edit(project / "src/lib.rs", "if !(fact.is_call() && ", "if fact.is_call() && !(")
    done = policy("test", project)
    assert (done.returncode, "run `codeward policy build`" in done.stdout) == (0, True)
    done = policy("test", project, "--mutate")
    assert done.returncode == 1
    assert "slips through when rewritten with a list" in done.stdout
    assert "[time][0].sleep(60)" in done.stdout
    assert (project / "policy.wasm").read_bytes() == before


@pytest.mark.parametrize(
    "code",
    [
        "import time\ntime.sleep(7)",
        "from time import sleep as nap\nx = 1; nap(7)",
        "import time\ndef rest():\n\tif not time: pass\n\telif time.sleep(7): pass\nrest()",
        "import time as t\nclass A:\n    é = [t.sleep(7) for _ in 'a']\nt.sleep(7)",
        "import time\n(lambda: time\n    .sleep(7))()",
    ],
)
def test_every_rewrite_does_what_the_original_did(policy, project, code):
    """A policy that denies just this text lets every rewrite through, and so prints it."""
    exact = (
        f'for fact in program.uses("time.sleep").filter(|_| program.source().trim() == r#"{code}"#)'
    )
    edit(project / "src/lib.rs", 'for fact in program.uses("time.sleep")', exact)
    text = f'[[case]]\nname = "a"\nverdict = "deny"\ncode = {json.dumps(code)}'
    (project / "cases.toml").write_text(text)
    quoted = policy("test", project, "--mutate").stdout.split("slips through")[1:]
    rewrites = ["\n".join(re.findall(r"^ +\d+ \| (.*)", part, re.MULTILINE)) for part in quoted]
    oracle = """
        import json, sys, time
        for code in json.load(sys.stdin):
            calls = []
            time.sleep = calls.append
            exec(code, {})
            print(calls)
    """
    command = [sys.executable, "-c", textwrap.dedent(oracle)]
    done = subprocess.run(
        command, input=json.dumps([code, *rewrites]), text=True, capture_output=True
    )
    assert (done.stderr, len(set(done.stdout.splitlines()))) == ("", 1)
    assert len(rewrites) >= 6 and "7" in done.stdout


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_passes_its_cases(policy, example, tmp_path):
    copy = Path(shutil.copytree(example, tmp_path / example.name))
    if (copy / "Cargo.toml").exists():
        shutil.copy(ROOT / "policies/Cargo.lock", copy)
    done = policy("test", copy, "--mutate", "--require-coverage")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("language", "rustc", "command"),
    [
        ("rust", None, "https://sh.rustup.rs | sh -s -- -y -t wasm32-wasip2"),
        ("rust", "#!/bin/sh\necho /no/such/folder", "rustup target add wasm32-wasip2"),
        ("python", None, "pip install componentize-py"),
    ],
)
def test_a_missing_toolchain_gets_its_command(codeward, tmp_path, language, rustc, command):
    alone = shutil.copy(codeward.path, tmp_path)
    if rustc:
        (tmp_path / "rustc").write_text(rustc)
        (tmp_path / "rustc").chmod(0o755)
    codeward("policy", "new", tmp_path / "rules", "--language", language)
    options = {"env": {**os.environ, "PATH": str(tmp_path)}, "capture_output": True, "text": True}
    done = subprocess.run([alone, "policy", "build", tmp_path / "rules"], **options)
    assert (done.returncode, command in done.stderr) == (2, True)


def test_the_staleness_check_follows_content_and_not_place(tmp_path):
    for part in ("wit", "policies", "scripts", "runner/src/policy/builtin"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("target"))

    def stale():
        command = [sys.executable, tmp_path / "scripts/build-policies", "--check"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == bool(done.stderr)
        return sorted(re.findall(r"\w+(?=[,;])", done.stderr))

    assert stale() == []
    edit(tmp_path / "policies/approval/src/lib.rs", "every run", "each run")
    assert stale() == ["approval"]
    built = tmp_path / "runner/src/policy/builtin/environ.wasm"
    built.write_bytes(built.read_bytes().replace(b"environment", b"ENVIRONMENT"))
    assert stale() == ["approval", "environ"]
    edit(tmp_path / "wit/policy.wit", "fresh", "new")
    assert stale() == sorted(path.stem for path in built.parent.glob("*.wasm"))
