"""Fixtures for the audit log, replay and hot swap."""

import json
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def audited(serve, tmp_path):
    """Starts a runner that logs to `client.audit`. `more` continues the `[audit]` table."""

    def start(more="", *args, **options):
        config = tmp_path / "codeward.toml"
        config.write_text(f'[audit]\npath = "audit.jsonl"\n{more}')
        client = serve(config, *args, **options)
        client.config, client.audit = config, tmp_path / "audit.jsonl"
        client.records = lambda: list(map(json.loads, client.audit.read_bytes().splitlines()))
        client.request("describe")
        return client

    return start


@pytest.fixture(scope="session")
def payments(codeward, tmp_path_factory):
    """Configuration text for the example approver, which reads arguments and earlier calls."""
    example = ROOT / "examples/policies/payments"
    built = codeward("policy", "build", example, timeout=900)
    assert built.returncode == 0, built.stderr
    component = shutil.copy(example / "policy.wasm", tmp_path_factory.mktemp("payments"))
    return f"[policies.payments]\ncomponent = {json.dumps(component)}\n"
