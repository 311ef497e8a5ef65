"""Builds the .NET client with `dotnet` from PATH, and runs its tests, example and package."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLIENT = ROOT / "clients/dotnet"
REFUNDED = "Refunded 12.50\n1,refunded\n3,refused\n"
# Without these, the SDK leaves build servers running, makes a certificate and calls home.
QUIET = {
    "MSBUILDDISABLENODEREUSE": "1",
    "UseSharedCompilation": "false",
    "DOTNET_GENERATE_ASPNET_CERTIFICATE": "false",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
    "DOTNET_NOLOGO": "1",
}


def built(project):
    return ROOT / f"target/dotnet/bin/{project}/release/{project}.dll"


@pytest.fixture(scope="module")
def dotnet(codeward, python, tmp_path_factory):
    """Runs `dotnet`, once everything is built, and returns what it printed."""
    env = codeward.env | QUIET | {"CODEWARD_BIN": codeward.path, "CODEWARD_PYTHON": python}
    # A package that an earlier test installed would be taken in place of the new one.
    env["NUGET_PACKAGES"] = str(tmp_path_factory.mktemp("packages"))

    def run(*args, input=""):
        command = ["dotnet", *map(str, args)]
        ended = subprocess.run(
            command, env=env, input=input, capture_output=True, text=True, timeout=900
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    no_packages = tmp_path_factory.mktemp("source")
    run("build", CLIENT / "Codeward.slnx", "--configuration", "Release", "--source", no_packages)
    return run


def test_the_clients_own_tests_and_every_protocol_case(dotnet):
    passed = dotnet(built("Tests"), ROOT / "tests/protocol").splitlines()
    cases = [
        f"passed {file.stem}: {case['name']}"
        for file in ROOT.glob("tests/protocol/cases/*.json")
        for case in json.loads(file.read_text(encoding="utf-8"))
    ]
    assert cases and set(cases) < set(passed)
    for file in CLIENT.glob("Tests/*Tests.cs"):
        assert any(line.startswith(f"passed {file.stem}.") for line in passed)


def test_the_example(dotnet):
    assert dotnet(built("Refunds"), input="y\nn\n").endswith(REFUNDED)


def test_the_benchmark_runs(dotnet, codeward):
    assert "| 20 tool calls in a row |" in dotnet(built("Benchmark"), codeward.path, 1)


def test_a_new_project_installs_the_package_and_runs(dotnet, tmp_path):
    source, project = tmp_path / "source", tmp_path / "app"
    dotnet("pack", CLIENT / "Codeward", "--no-build", "--output", source)
    (package,) = source.glob("Codeward.*.nupkg")
    with zipfile.ZipFile(package) as archive:
        assert "<dependency " not in archive.read("Codeward.nuspec").decode()
        assert "lib/net10.0/Codeward.xml" in archive.namelist()
    (tmp_path / "nuget.config").write_text(
        '<configuration><packageSources><clear /><add key="own" value="source" />'
        "</packageSources></configuration>"
    )
    dotnet("new", "console", "--output", project, "--no-restore", "--no-update-check")
    dotnet("add", project, "package", "Codeward")
    shutil.copy(ROOT / "examples/dotnet/Program.cs", project)
    assert dotnet("run", "--project", project, "--no-restore", input="y\nn\n").endswith(REFUNDED)
