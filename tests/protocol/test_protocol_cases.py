"""Runs the protocol cases, which README.md describes, on both of the Python client's runners."""

import asyncio
import base64
import contextlib
import inspect
import json
import os
import signal
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from codeward import AsyncRunner, Cancellation, CodewardError, Runner, Tool, ToolError

HERE = Path(__file__).parent
CASES = {
    f"{file.stem}: {case['name']}": case
    for file in sorted(HERE.glob("cases/*.json"))
    for case in json.loads(file.read_text(encoding="utf-8"))
}


def match(expected, actual, where):
    if isinstance(expected, dict) and any(key.startswith("$") for key in expected):
        assert "$has" not in expected or expected["$has"] in actual, where
        assert "$lacks" not in expected or expected["$lacks"] not in actual, where
        assert "$over" not in expected or actual > expected["$over"], where
    elif isinstance(expected, dict):
        assert actual is not None, where
        for key, value in expected.items():
            found = actual.get(key) if isinstance(actual, dict) else getattr(actual, key, None)
            match(value, found, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            match(*pair, f"{where}[{index}]")
    else:
        actual = base64.b64encode(actual).decode() if isinstance(actual, bytes) else actual
        assert (type(actual), actual) == (type(expected), expected), where


def parents():
    """The parent of each live process."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(stat.parent.name)] = int(parent)
    return found


def family(pid):
    members, everyone = [pid], parents()
    for member in members:
        members += [child for child, parent in everyone.items() if parent == member]
    return set(members)


class Step:
    """The tools and callbacks of one step, and what they saw."""

    def __init__(self, runner):
        self.runner = runner
        self.seen = {"called": [], "asked": [], "streamed": {"stdout": "", "stderr": ""}}
        self.cancellation = Cancellation()
        self.met, self.withdrawn = asyncio.Event(), asyncio.Event()

    def began(self, name):
        called = self.seen["called"]
        called.append(name)
        if called.count("meet") + called.count("hang") == 2:
            self.met.set()

    async def echo(self, value):
        self.began("echo")
        return value

    async def add(self, a: int, b: int) -> int:
        self.began("add")
        return a + b

    async def reverse(self, data: bytes) -> bytes:
        self.began("reverse")
        return data[::-1]

    async def later(self, moment: datetime) -> datetime:
        self.began("later")
        return moment + timedelta(hours=1)

    async def pay(self, amount: int) -> int:
        self.began("pay")
        return amount

    async def refuse(self, text: str):
        self.began("refuse")
        raise ToolError(text)

    async def crash(self, text: str):
        self.began("crash")
        raise RuntimeError(text)

    async def unsendable(self):
        self.began("unsendable")
        cycle = []
        cycle.append(cycle)
        return cycle

    async def meet(self):
        self.began("meet")
        return await self.met.wait()

    async def hang(self):
        self.began("hang")
        try:
            await asyncio.Event().wait()
        finally:
            self.withdrawn.set()

    async def stopped(self):
        self.began("stopped")
        return await self.withdrawn.wait()

    async def cancel(self):
        self.began("cancel")
        self.cancellation.cancel()
        await asyncio.Event().wait()

    async def kill(self):
        self.began("kill")
        os.kill(self.runner.pid, signal.SIGKILL)
        await asyncio.Event().wait()

    def options(self, step):
        """The step's keys as the client's keywords."""
        options = {key: value for key, value in step.items() if key not in ("do", "expect")}

        def approve(request):
            self.seen["asked"].append(request)
            if step["approve"] == "throw":
                raise RuntimeError("nobody is there")
            return step["approve"]

        def on_output(stream, text):
            self.seen["streamed"][stream] += text

        tools = [
            Tool(getattr(self, name), requires_approval=name == "pay")
            for name in options.pop("tools", ())
        ]
        tools += [Tool(self.echo, name=f"echo_{n}") for n in range(options.pop("copies", 0))]
        if tools:
            options["tools"] = tools
        if "approve" in step:
            options["approve"] = approve
        if options.pop("stream", False):
            options["on_output"] = on_output
        if options.pop("cancelled", False):
            self.cancellation.cancel()
        if step["do"] in ("run", "call", "resume"):
            options["cancel"] = self.cancellation
        if "files" in step:
            options["files"] = {
                file["path"]: HERE / file["host"]
                if "host" in file
                else base64.b64decode(file["data"])
                for file in step["files"]
            }
        if "mounts" in step:
            options["mounts"] = [each | {"host": HERE / each["host"]} for each in step["mounts"]]
        return options


class Driver:
    """Takes the steps of one case."""

    def __init__(self, runner, make_own, wait):
        self.runner, self.make_own, self.wait = runner, make_own, wait

    def noting_pause(self, outcome):
        if outcome.paused:
            self.paused = outcome
        return outcome

    def take(self, do, options):
        runner, wait = self.runner, self.wait
        match do:
            case "start":
                runner = self.runner = self.make_own()
                wait(runner.__aenter__() if isinstance(runner, AsyncRunner) else runner.__enter__())
            case "run":
                return self.noting_pause(wait(runner.run(**options)))
            case "resume":
                paused, answers = options.pop("paused", self.paused.paused), options.pop("answers")
                pairs = zip(self.paused.pending, answers, strict=False)
                answers = [{"id": question.id} | answer for question, answer in pairs]
                return self.noting_pause(wait(runner.resume(paused, answers, **options)))
            case "check" | "describe":
                return wait(getattr(runner, do)(**options))
            case "find_tools":
                return {"text": wait(runner.find_tools(**options))}
            case "open":
                if options.pop("restore", False):
                    options["snapshot"] = self.saved.snapshot
                self.session = wait(runner.session(**options))
            case "call":
                return self.noting_pause(wait(self.session.run(**options)))
            case "save":
                self.saved = wait(self.session.save())
                return self.saved
            case "delete":
                return {"deleted": wait(runner.delete_snapshot(self.saved.snapshot))}
            case "end":
                return wait(self.session.close())
            case "close":
                before = family(runner.pid)
                wait(runner.close())
                return {"before": len(before), "after": len(before & parents().keys())}
            case _:
                pytest.fail(f"no such step: {do}")


@pytest.fixture(scope="module")
def wait():
    """The value of a call to either runner."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield (
            lambda value: (
                loop.run_until_complete(asyncio.wait_for(value, 60))
                if inspect.isawaitable(value)
                else value
            )
        )


@pytest.fixture(scope="module", params=[Runner, AsyncRunner])
def shared(request, codeward, python, wait):
    runner = request.param(binary=codeward.path, python=python)
    yield runner
    wait(runner.close())


@pytest.mark.parametrize("name", CASES)
def test_case(name, shared, codeward, python, wait, tmp_path, request):
    case = CASES[name]

    def make_own():
        config = tmp_path / "codeward.toml"
        config.write_text(case.get("config", ""))
        own = type(shared)(binary=case.get("binary", codeward.path), python=python, config=config)
        request.addfinalizer(lambda: wait(own.close()))
        return own

    driver = Driver(shared, make_own, wait)
    for number, written in enumerate(case["steps"], 1):
        step, expected = Step(driver.runner), written["expect"]
        try:
            reply = driver.take(written["do"], step.options(written)) or {}
        except CodewardError as error:
            if "raised" not in expected:
                raise
            reply = {"raised": type(error).__name__, "message": str(error)}
        for key, value in expected.items():
            match({key: value}, step.seen if key in step.seen else reply, f"step {number}")
