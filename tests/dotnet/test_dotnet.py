"""Builds the .NET client with `dotnet` from PATH, and runs its tests, example and package."""

import json
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ["clients/dotnet", "examples/dotnet"]
REFUNDED = "Refunded 12.50\n1,refunded\n3,refused\n"
AS_ROOT = os.geteuid() == 0
# The SDK is other people's program.
USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if AS_ROOT else {}
# Without these, it leaves build servers running, makes a certificate and calls home.
QUIET = {
    "MSBUILDDISABLENODEREUSE": "1",
    "UseSharedCompilation": "false",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_NOLOGO": "1",
}
ONLY_OWN_PACKAGES = """<configuration><packageSources>
  <clear /><add key="own" value="packages" />
</packageSources></configuration>"""


def built(project):
    return f"target/dotnet/bin/{project}/release/{project}.dll"


@pytest.fixture(scope="module")
def copy(codeward):
    """The sources and the binary, where an ordinary user can reach them."""
    with tempfile.TemporaryDirectory(prefix="codeward-dotnet-") as name:
        folder = Path(name)
        for part in [*SOURCES, "tests/protocol", "docs"]:
            shutil.copytree(ROOT / part, folder / part)
        shutil.copy(codeward.path, folder / "codeward")
        (folder / "nuget.config").write_text(ONLY_OWN_PACKAGES)
        (folder / "packages").mkdir()
        if AS_ROOT:
            subprocess.run(["chown", "-R", "nobody:", folder], check=True)
        yield folder


@pytest.fixture(scope="module")
def dotnet(copy, python):
    """Runs `dotnet` in the copy, once that is built, and returns what it printed."""
    program = Path(shutil.which("dotnet") or pytest.fail("dotnet is not on PATH")).resolve()
    env = QUIET | {
        "HOME": str(copy),
        "PATH": os.defpath,
        "DOTNET_ROOT": str(program.parent),
        "CODEWARD_BIN": str(copy / "codeward"),
        "CODEWARD_PYTHON": "/usr/bin/python3" if AS_ROOT else python,
    }

    def run(*args, input=""):
        options = {"cwd": copy, "env": env, "input": input, "text": True, "timeout": 900}
        ended = subprocess.run([program, *args], capture_output=True, **options, **USER)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    # The projects make the analysers' warnings errors.
    run("build", "clients/dotnet/Codeward.slnx", "--configuration", "Release")
    return run


def test_the_format(dotnet):
    for folder in SOURCES:
        check = ["format", "whitespace", folder, "--folder", "--verify-no-changes"]
        assert "Formatted 0 of " in dotnet(*check, "--verbosity", "diagnostic")


def test_the_clients_own_tests_and_every_protocol_case(dotnet):
    passed = dotnet(built("Tests"), "tests/protocol").splitlines()
    cases = [
        f"passed {file.stem}: {case['name']}"
        for file in ROOT.glob("tests/protocol/cases/*.json")
        for case in json.loads(file.read_text(encoding="utf-8"))
    ]
    assert cases and set(cases) < set(passed)
    for file in ROOT.glob("clients/dotnet/Tests/*Tests.cs"):
        assert any(line.startswith(f"passed {file.stem}.") for line in passed)


def test_the_example(dotnet):
    assert dotnet(built("Refunds"), input="y\nn\n").endswith(REFUNDED)


def test_the_benchmark_runs(dotnet):
    assert "| 20 tool calls in a row |" in dotnet(built("Benchmark"), "./codeward", "2")


def test_a_new_project_installs_the_package_and_runs(dotnet, copy):
    dotnet("pack", "clients/dotnet/Codeward", "--no-build", "--output", "packages")
    (package,) = copy.glob("packages/Codeward.*.nupkg")
    with zipfile.ZipFile(package) as archive:
        assert "<dependency " not in archive.read("Codeward.nuspec").decode()
        assert "lib/net10.0/Codeward.xml" in archive.namelist()
    dotnet("new", "console", "--output", "app", "--no-restore", "--no-update-check")
    dotnet("add", "app", "package", "Codeward")
    shutil.copy(ROOT / "examples/dotnet/Program.cs", copy / "app")
    assert dotnet("run", "--project", "app", "--no-restore", input="y\nn\n").endswith(REFUNDED)
