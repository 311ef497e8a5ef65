"""Calls and questions that the runner no longer needs an answer to."""

import asyncio
import threading
import time

import pytest
from codeward import Tool

ABANDON = "call = asyncio.ensure_future(hang())\nawait started()\ncall.cancel()\nawait stopped()"


@pytest.fixture
def hanging():
    """An async function that hangs, and tools that wait for it to start and to be cancelled."""
    started, stopped = threading.Event(), threading.Event()

    async def hang(*_):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    return hang, {"started": lambda: started.wait(20), "stopped": lambda: stopped.wait(20)}


def test_an_async_tool_is_cancelled_when_the_code_abandons_it(runner, hanging, caplog):
    hang, tools = hanging
    assert runner.run(ABANDON, tools={"hang": hang, **tools}).result is True
    assert caplog.records == []


def test_an_async_tool_is_cancelled_at_its_time_limit_and_frees_its_place(start, hanging):
    hang, tools = hanging
    runner = start(limits={"tool_calls_in_flight": 1})
    code = "await asyncio.gather(hang(), return_exceptions=True)\nawait stopped()"
    assert runner.run(code, tools={"hang": Tool(hang, timeout_seconds=1), **tools}).result is True


def test_an_async_approver_is_cancelled_when_its_question_expires(start, hanging):
    hang, tools = hanging
    runner = start(
        limits={"approval_timeout_seconds": 1},
        policies={"approval": {"settings": {"per_call": ["started"]}}},
    )
    code = "await asyncio.gather(started(), return_exceptions=True)\nawait stopped()"
    assert runner.run(code, tools=tools, approve=hang).result is True


@pytest.mark.parametrize("is_async", [False, True])
def test_an_abandoned_call_counts_until_its_tool_has_ended(start, is_async):
    running, counts = [], []

    def slow():
        running.append(1)
        counts.append(len(running))
        time.sleep(0.1)
        running.pop()

    async def slow_to_clean_up():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(slow)

    code = """
for _ in range(40):
    call = asyncio.ensure_future(slow())
    await asyncio.sleep(0.005)
    call.cancel()
sorted(await asyncio.gather(meet(), meet()))
"""
    # Two calls can meet only once both places are free again.
    both = threading.Barrier(2, timeout=20)
    tools = {"slow": slow_to_clean_up if is_async else slow, "meet": lambda: both.wait()}
    outcome = start(limits={"tool_calls_in_flight": 2}).run(code, tools=tools)
    assert outcome.result == [0, 1]
    assert 1 <= max(counts) <= 2
