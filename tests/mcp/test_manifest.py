"""The Kubernetes manifest, as far as it can be run without a cluster."""

import re
import textwrap
from pathlib import Path

from mcp_client import tool_call

MANIFEST = (Path(__file__).parents[2] / "deploy/kubernetes/codeward.yaml").read_text()


def test_its_configuration_serves_and_its_probes_answer(replica, tmp_path):
    config = textwrap.dedent(MANIFEST.split("codeward.toml: |\n")[1].split("---")[0])
    token = "agents-0123456789abcdef"
    (tmp_path / "agents").write_text(token)
    server = replica(config.replace("/run/secrets/codeward", str(tmp_path)))
    probes = re.findall(r"httpGet: { path: (\S+),", MANIFEST)
    assert [server.get(path)[0] for path in probes] == [200, 200, 200]
    headers = {"Authorization": f"Bearer {token}", "Host": "codeward.default.svc:8080"}
    for code, status in (
        ("import json", b'"status":"ok"'),
        ("import random", b'"status":"denied"'),
    ):
        assert status in server.post(tool_call({"code": code}), headers=headers).read()
