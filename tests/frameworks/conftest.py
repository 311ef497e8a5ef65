"""Keeps the frameworks from reporting to anybody, and finds the binary under test."""

import os
import uuid

import pytest
import shop

# Set before any framework is imported, and inherited by the programs that the tests start.
os.environ.update(
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)


@pytest.fixture(scope="module")
def settings(codeward, python, tmp_path_factory):
    """Keywords of an adapter."""
    store = {"url": f"sqlite:{tmp_path_factory.mktemp('store')}/state.db"}
    return {"binary": codeward.path, "python": python, "store": store}


@pytest.fixture(params=["sync", "async"])
def agent(request, started):
    """The module's agent, run in each way."""
    started.is_async = request.param == "async"
    return started


@pytest.fixture
def ann():
    """A user in a new conversation."""
    shop.MADE.clear()
    return shop.User("ann", uuid.uuid4().hex)
