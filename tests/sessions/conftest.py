"""Runners on a store of the test's own."""

import pytest
from serve_client import VALIDATORS_OFF, ServeClient


@pytest.fixture(scope="session", params=["namespaces", "landlock"])
def shared(request, codeward, tmp_path_factory):
    """One runner for many tests, with no validators. The tiers differ in where files are."""
    config = tmp_path_factory.mktemp("saved") / "codeward.toml"
    store = '[store]\nurl = "sqlite:state.db"\n'
    config.write_text(f'isolation = "{request.param}"\n{store}{VALIDATORS_OFF}')
    client = ServeClient([codeward.path, "serve", "--config", config], env=codeward.env)
    yield client
    client.close()
