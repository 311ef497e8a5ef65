"""Makers of the provider and of the standalone tool, which are closed after each test."""

import pytest
from codeward.agent_framework import CodewardCodeActProvider, CodewardExecuteCodeTool


def making(kind, options):
    made = []

    def make(**settings):
        made.append(kind(**options | settings))
        return made[-1]

    yield make
    for surface in made:
        surface.close()


@pytest.fixture
def with_store(options, tmp_path_factory):
    return options | {"store": {"url": f"sqlite:{tmp_path_factory.mktemp('store')}/state.db"}}


@pytest.fixture(params=[CodewardCodeActProvider, CodewardExecuteCodeTool])
def make(request, with_store):
    yield from making(request.param, with_store)


@pytest.fixture
def provider(with_store):
    yield from making(CodewardCodeActProvider, with_store)
