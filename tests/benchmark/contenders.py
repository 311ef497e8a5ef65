"""Each way to run a program, set up as its documentation says is fastest."""

import asyncio
import functools
import json
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from pathlib import Path
from typing import IO, Any, TypeVar

import codeward

from .programs import Program
from .timing import Sample, timed

T = TypeVar("T")

SYNC, ASYNC = "codeward sync", "codeward async"
MONTY_SYNC, MONTY_ASYNC = "Monty sync", "Monty async"
SANDLOCK, SANDLOCK_FORKED = "sandlock cold", "sandlock forked"
COLD, WARM, BASELINE = "CPython cold", "CPython in process", "two cold starts"

READABLE = [
    path
    for path in ("/usr", "/lib", "/lib64", "/bin", "/etc", "/dev", sys.prefix, sys.base_prefix)
    if Path(path).exists()
]

# Monty's default allows too few tool calls for the longest row.
_MONTY_LIMITS: Any = {"max_suspensions": 1_000_000}


class Stage(ExitStack):
    """Owns what one row starts."""

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.callback(self.loop.close)

    def enter_async(self, manager: AbstractAsyncContextManager[T]) -> T:
        async def leave() -> None:
            await manager.__aexit__(None, None, None)

        async def enter() -> T:
            return await manager.__aenter__()

        entered = self.loop.run_until_complete(enter())
        self.callback(lambda: self.loop.run_until_complete(leave()))
        return entered

    def timed_async(self, work: Callable[[], Awaitable[Any]]) -> Sample:
        """Timed from inside the loop, whose start an agent would not pay for."""

        async def sample() -> tuple[float, Any]:
            start = time.perf_counter()
            answer = await work()
            return time.perf_counter() - start, answer

        return lambda: self.loop.run_until_complete(sample())


def in_lanes(stage: Stage, run: Callable[[], Awaitable[Any]], runs: int, lanes: int) -> Sample:
    async def lane() -> list[Any]:
        return [await run() for _ in range(runs // lanes)]

    async def burst() -> list[Any]:
        return sum(await asyncio.gather(*(lane() for _ in range(lanes))), [])

    return stage.timed_async(burst)


def answer_of(outcome: codeward.Outcome) -> Any:
    return outcome.result if outcome.ok else outcome


def _as_coroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    async def call(**arguments: Any) -> Any:
        return function(**arguments)

    return call


def codeward_sync(stage: Stage, program: Program, **options: Any) -> Callable[[], Any]:
    runner = stage.enter_context(codeward.Runner(python=sys.executable, **options))
    tools = list(program.tools)
    return lambda: answer_of(runner.run(program.text(), tools=tools))


def codeward_async(stage: Stage, program: Program, **options: Any) -> Callable[[], Awaitable[Any]]:
    runner = stage.enter_async(codeward.AsyncRunner(python=sys.executable, **options))
    tools = [_as_coroutine(tool) for tool in program.tools]

    async def run() -> Any:
        return answer_of(await runner.run(program.text(), tools=tools))

    return run


# Monty is fastest with plain functions, called without `await`, and workers that are never retired.


def monty_sync(stage: Stage, program: Program) -> Callable[[], Any]:
    from pydantic_monty import Monty

    pool = stage.enter_context(Monty(max_checkouts_per_worker=None))
    tools = {tool.__name__: tool for tool in program.tools}

    def run() -> Any:
        with pool.checkout(limits=_MONTY_LIMITS) as session:
            return session.feed_run(program.text(awaiting=False), external_lookup=tools)

    return run


def monty_async(stage: Stage, program: Program) -> Callable[[], Awaitable[Any]]:
    from pydantic_monty import AsyncMonty

    pool = stage.enter_async(AsyncMonty(max_checkouts_per_worker=None))
    tools = {tool.__name__: tool for tool in program.tools}

    async def run() -> Any:
        async with pool.checkout(limits=_MONTY_LIMITS) as session:
            return await session.feed_run(program.text(awaiting=False), external_lookup=tools)

    return run


def in_process(program: Program) -> Sample:
    """The floor: no process, no checks, no confinement."""

    def run() -> Any:
        scope = {tool.__name__: tool for tool in program.tools}
        exec(keeping_result(program.text(awaiting=False)), scope)
        return scope["result"]

    return timed(run)


def keeping_result(code: str) -> str:
    body, _, last = code.rpartition("\n")
    return f"{body}\nresult = {last}\n"


# A child process reaches the host's tools by lines of JSON, and ends by printing its result.
_BRIDGE = """\
import json, sys
def call(name, arguments):
    print("call", json.dumps([name, arguments]), flush=True)
    return json.loads(sys.stdin.readline())
"""
_VALIDATE = """\
import ast, json, sys
nodes = ast.walk(ast.parse(sys.argv[1]))
print(json.dumps([node.lineno for node in nodes if isinstance(node, ast.Global)]))
"""


def _script(program: Program, *, with_asyncio: bool) -> str:
    script = _BRIDGE if program.tools else ""
    for name in (tool.__name__ for tool in program.tools):
        script += f"{'async ' * with_asyncio}def {name}(**given): return call({name!r}, given)\n"
    body = keeping_result(program.text(awaiting=with_asyncio)) + "print(result, flush=True)\n"
    if not with_asyncio:
        return script + body
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    return f"{script}import asyncio\nasync def main():\n{indented}asyncio.run(main())\n"


def _converse(program: Program, stdin: IO[bytes] | None, stdout: IO[bytes] | None) -> Any:
    assert stdin and stdout
    tools = {tool.__name__: tool for tool in program.tools}
    with open(stdout.fileno(), "rb", closefd=False) as lines:
        while (line := lines.readline()).startswith(b"call "):
            name, arguments = json.loads(line[5:])
            with open(stdin.fileno(), "wb", closefd=False) as answers:
                answers.write(json.dumps(tools[name](**arguments)).encode() + b"\n")
    return json.loads(line or "null")


def _cold_start(program: Program, *, with_asyncio: bool) -> Any:
    command = [sys.executable, "-I", "-c", _script(program, with_asyncio=with_asyncio)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        return _converse(program, child.stdin, child.stdout)


def cold(program: Program) -> Sample:
    return timed(lambda: _cold_start(program, with_asyncio=False))


def baseline(program: Program) -> Sample:
    """As LocalCodeAct works: one interpreter to validate, and a second, with asyncio, to run."""

    def run() -> Any:
        command = [sys.executable, "-I", "-c", _VALIDATE, program.text()]
        subprocess.run(command, check=True, stdout=subprocess.PIPE)
        return _cold_start(program, with_asyncio=True)

    return timed(run)


# For each line of input it forks that many times, and each child exits with the program's value.
_FORK_LOOP = """\
import os, sys
def run():
    if not (child := os.fork()):
        scope = {}
        exec(sys.argv[1], scope)
        os._exit(scope["result"])
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
for count in sys.stdin:
    print([run() for _ in range(int(count))], flush=True)
"""


def bare_forks(stage: Stage, program: Program, runs: int, loops: int) -> Sample:
    """The floor for a process that runs one program: fork, compile, run and exit."""
    command = [sys.executable, "-I", "-c", _FORK_LOOP, keeping_result(program.text())]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    hosts: Any = [stage.enter_context(subprocess.Popen(command, **pipes)) for _ in range(loops)]

    def run() -> list[Any]:
        for host in hosts:
            print(runs // loops, file=host.stdin, flush=True)
        return [answer for host in hosts for answer in json.loads(host.stdout.readline())]

    return timed(run)


def sandlock_cold(program: Program) -> Sample:
    import sandlock

    sandbox = sandlock.Sandbox(fs_readable=READABLE)
    piped = sandlock.StdioMode.PIPED

    def run() -> Any:
        command = [sys.executable, "-I", "-c", _script(program, with_asyncio=False)]
        with sandbox.popen(command, stdin=piped, stdout=piped) as child:
            return _converse(program, child.stdin, child.stdout)

    return timed(run)


def sandlock_forked(stage: Stage, program: Program, preload: str = "") -> Sample:
    """sandlock forks its caller, so that is a small process of its own, which times itself."""
    script = Path(__file__).with_name("sandlock_forks.py")
    command = [sys.executable, "-I", str(script), preload, *READABLE]
    pipe = subprocess.PIPE
    host = stage.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def sample() -> tuple[float, Any]:
        assert host.stdin and host.stdout
        print(json.dumps(_script(program, with_asyncio=False)), file=host.stdin, flush=True)
        seconds, printed = json.loads(host.stdout.readline())
        return seconds, json.loads(printed or "null")

    return sample
