"""A large set of tools is declared once in each file of the audit log."""

import hashlib
import json

TOOLS = [{"name": f"tool_{n}", "description": "Does a thing. " * 10} for n in range(200)]
TOOLS.append({"name": "echo", "requires_approval": True})


def test_many_tools_are_declared_once_in_each_file_and_replay_is_exact(audited, codeward, tmp_path):
    def replay(log, config=""):
        (tmp_path / "next.toml").write_text(config)
        return codeward("policy", "replay", log, "--config", tmp_path / "next.toml", "--json")

    client = audited()
    client.approve = lambda request: True
    for _ in range(3):
        assert client.execute("await echo(value=1)", tools=TOOLS)["result"] == 1
    declared, *rest = client.records()
    assert [line["kind"] for line in [declared, *rest]] == ["tools", *["tool_call", "run"] * 3]
    assert [tool["name"] for tool in declared["tools"]] == [tool["name"] for tool in TOOLS]
    written = json.dumps(declared["tools"], separators=(",", ":")).encode()
    for line in rest:
        run = line.get("run_so_far", line)
        assert run["tools_sha256"] == declared["sha256"] == hashlib.sha256(written).hexdigest()
        assert run["context"]["tools"] is None and len(json.dumps(line)) < 3000

    client.audit.rename(tmp_path / "rotated.jsonl")
    client.execute("1", tools=TOOLS)
    assert [line["kind"] for line in client.records()] == ["tools", "run"]
    # The run is asked about only because of a tool that its own line does not hold.
    same = replay(client.audit)
    assert (same.returncode, json.loads(same.stdout)["decisions"]) == (0, 1)
    changed = replay(client.audit, '[policies.approval]\nsettings = { ask = "per-call" }\n')
    assert [(it["from"], it["to"]) for it in json.loads(changed.stdout)["groups"]] == [
        ("ask", "allow")
    ]

    (tmp_path / "cut.jsonl").write_text(client.audit.read_text().splitlines()[1] + "\n")
    cut = replay(tmp_path / "cut.jsonl")
    assert cut.returncode == 2 and "`tools` line" in cut.stderr
