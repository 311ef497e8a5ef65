import pytest
from mcp_client import Replica
from mcp_issuer import Issuer
from mcp_tools import Ledger


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    yield ledger
    ledger.release()


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def replica(codeward, tmp_path_factory):
    """Starts `codeward mcp --http` on configuration text."""
    started = []

    def start(config="", env=None, flags=()):
        started.append(Replica(codeward, tmp_path_factory.mktemp("replica"), config, env, flags))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def store(tmp_path):
    """A `[store]` table that all of a test's runners can share."""
    return f'[store]\nurl = "sqlite:{tmp_path}/state.db"\n'
