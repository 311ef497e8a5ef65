"""Fixtures for the Python client, which find the binary under test."""

import asyncio
import contextlib
import threading

import pytest
from codeward import AsyncRunner, Runner


class Blocking:
    """Drives an async object from plain threads, so that one test covers both runners."""

    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result(120)

    def __getattr__(self, name):
        found = getattr(self._target, name)
        return (lambda *a, **k: self._wait(found(*a, **k))) if callable(found) else found

    def __enter__(self):
        self._wait(self._target.__aenter__())
        return self

    def __exit__(self, *exception):
        self._wait(self._target.__aexit__(*exception))

    def session(self, **defaults):
        return Blocking(self._wait(self._target.session(**defaults)), self._loop)


@pytest.fixture(scope="session")
def options(codeward, python):
    return {"binary": codeward.path, "python": python}


@pytest.fixture(scope="module", params=["sync", "async"])
def make(request, options):
    """Makes a runner of each kind, without starting it."""
    if request.param == "sync":
        yield lambda **given: Runner(**options | given)
        return
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield lambda **given: Blocking(AsyncRunner(**options | given), loop)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def start(make):
    with contextlib.ExitStack() as runners:
        yield lambda **given: runners.enter_context(make(**given))


@pytest.fixture(scope="module")
def runner(make):
    with make() as started:
        yield started


@pytest.fixture
def release():
    """What a hanging tool waits for; set when the test is over."""
    event = threading.Event()
    yield event
    event.set()
