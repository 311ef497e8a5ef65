"""Fixtures for what uses the store. The `postgres` folder has another `store`."""

import pytest
from desk import PER_CALL, Desk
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


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def desk(serve, store, state, ledger):
    """Starts a runner on this test's store, with tools that write in its ledger."""
    started = []

    def start(config="", env=None, ledger=ledger):
        approval = "" if "[policies.approval]" in config else PER_CALL
        started.append(Desk(serve(config + approval + store, env={**state, **(env or {})}), ledger))
        return started[-1]

    yield start
    # No paused run may keep a runner from stopping.
    for client in [one.client for one in started if one.client.process.poll() is None]:
        client.process.stdin.close()
        assert client.process.wait(timeout=60) == 0


@pytest.fixture(params=["kept", "restarted"])
def later(request, desk):
    """The runner that resumes: the same one, or another after that one was killed."""

    def choose(first, config=""):
        if request.param == "kept":
            return first
        first.kill()
        return desk(config)

    return choose
