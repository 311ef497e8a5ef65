"""examples/tools through each door, and examples/mcp on both transports."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp_client import TOKENS

EXAMPLES = Path(__file__).parents[2] / "examples"
SHIPPED = [{"parcel": "parcel-1", "cost": 7.0}]


@pytest.fixture(scope="module")
def env(codeward):
    programs = f"{Path(codeward.path).parent}:{Path(sys.executable).parent}"
    path = f"{programs}:{codeward.env['PATH']}"
    return {**codeward.env, "PATH": path, "SHOP_TOKEN": "example-token", "no_proxy": "*"}


@pytest.fixture(scope="module")
def example(env, tmp_path_factory):
    """A copy that speaks to a shop on a free port."""
    folder = shutil.copytree(EXAMPLES / "tools", tmp_path_factory.mktemp("example") / "tools")
    command = [sys.executable, folder / "shop.py", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as shop:
        address = shop.stdout.readline().split()[-1]
        for file in (folder / "codeward.toml", folder / "task.py"):
            file.write_text(file.read_text().replace("127.0.0.1:8765", address))
        yield folder
        shop.kill()


def test_run(codeward, example, env):
    command = ["run", "task.py", "--config", "codeward.toml", "--approve", "--json"]
    assert json.loads(codeward(*command, cwd=example, env=env).stdout)["result"] == SHIPPED


def test_serve(serve, example, env):
    runner = serve(example / "codeward.toml", env=env)
    task = (example / "task.py").read_text()
    assert runner.execute(task)["tool_calls"][-1] == {"name": "ship", "status": "not_approved"}
    runner.approve = lambda request: request["arguments"] == {"order": 1, "item": "kettle"}
    assert runner.execute(task)["result"] == SHIPPED


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_mcp(replica, example, env, transport):
    where = example / "codeward.toml"
    if transport == "http":
        where = replica(
            where.read_text().replace('"python3", "', f'"python3", "{example}/'), env
        ).url
    ended = subprocess.run(
        [sys.executable, EXAMPLES / "mcp/client.py", example / "task.py", where],
        env={**env, "CODEWARD_TOKEN": TOKENS["alice"]},
        input="y\n",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ended.stdout.startswith("Call ship with"), ended.stderr
    assert json.loads(ended.stdout.splitlines()[-1])["result"] == SHIPPED
