"""Runners on a store of the test's own."""

import pytest
from serve_client import VALIDATORS_OFF, ServeClient


@pytest.fixture(scope="session")
def shared(request, codeward, tmp_path_factory):
    """One runner for many tests, with no validators. A test may name its tier."""
    config = tmp_path_factory.mktemp("saved") / "codeward.toml"
    store = '[store]\nurl = "sqlite:state.db"\n'
    tier = getattr(request, "param", "kernel")
    config.write_text(f'isolation = "{tier}"\n{store}{VALIDATORS_OFF}')
    client = ServeClient([codeward.path, "serve", "--config", config], env=codeward.env)
    yield client
    client.close()


@pytest.fixture
def store(tmp_path):
    """The `[store]` table. The `postgres` folder has another."""
    return f'[store]\nurl = "sqlite:{tmp_path}/state.db"\n'
