"""Fixtures for budgets. The `postgres` folder has another `store`."""

import pytest
from refunds import DAILY, Shop


@pytest.fixture
def store():
    """The `[store]` table: none, which means a file in the state folder."""
    return ""


@pytest.fixture
def state(tmp_path):
    """The variables that give a runner a state folder of this test's own."""
    return {"XDG_STATE_HOME": str(tmp_path / "state")}


@pytest.fixture
def shop(serve, store, state, tmp_path):
    """Starts a runner on `config`, and on this test's store unless another is given."""

    def start(config=DAILY, store=store, env=None, name="codeward.toml", **options):
        (tmp_path / name).write_text(store + config)
        client = serve(tmp_path / name, env={**state, **(env or {})}, **options)
        client.request("describe")
        return Shop(client)

    return start
