"""The official TypeScript client, with codeward in front of two reference servers."""

import contextlib
import json

import pytest
from mcp_client import TOKENS, Replica


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_it_finds_tools_and_outwaits_runs_and_approvals(codeward, reference, tmp_path, transport):
    servers = reference.as_started_by_user() if transport == "stdio" else reference
    config = f'python = "{reference.python}"\n[limits]\nconcurrent_runs = 4\n'
    config += servers.table("files", reference.node, reference.script("filesystem"), reference.root)
    config += servers.table("all", reference.node, reference.script("everything"))
    config += 'requires_approval = ["echo"]\n'
    config += '[policies.approval]\nsettings = { ask = "per-call" }\n'
    with contextlib.ExitStack() as started:
        if transport == "stdio":
            (file := reference.folder() / "codeward.toml").write_text(config)
            binary = reference.reachable(codeward.path)
            target = {"command": str(binary), "args": ["mcp", "--config", str(file)]}
        else:
            replica = Replica(codeward, tmp_path, config)
            started.callback(replica.close)
            target = {"url": replica.url, "token": TOKENS["alice"]}
        seen = json.loads(reference.run(reference.node, "client.js", json.dumps(target)))

    execute, find = seen["tools"]
    assert max(len(execute["description"]), len(find["description"])) <= 2048
    assert "Give getattr only a literal name" in execute["description"]
    assert "get-sum" in find["description"] and "read_text_file" in find["description"]
    assert [tool["annotations"]["readOnlyHint"] for tool in seen["tools"]] == [False, True]
    assert 'Literal["get-sum"]' in seen["found"]["content"][0]["text"]
    assert seen["sum"] == "The sum of 2 and 3 is 5."
    assert "timed out" in seen["unaided"] and seen["aided"] == "finished"
    assert (seen["approved"], seen["progress"][:2]) == ("Echo: yes", [2, 4])
