"""Each interface at the usual size of each input, and at ten times that."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import programs
from .contenders import Stage
from .interfaces import Interface, Job, check, client, folder, library, mcp, run, serve
from .programs import Program
from .results import Growth, Results
from .timing import Pace, interleave

_A_POLICY = Path(__file__).parents[2] / "runner/src/policy/builtin/environ.wasm"

_WITH_HOST_TOOLS = (serve, client)
_LONG_RUNNING = (library, serve, client, mcp)
_RUNNING = (run, *_LONG_RUNNING)
_ALL = (check, *_RUNNING)


@dataclass(frozen=True)
class Dimension:
    """One input that can grow, and the interfaces that have it."""

    name: str
    usual: int
    interfaces: Sequence[Interface]
    job: Callable[[Stage, int], Job]

    def __call__(self, _: Stage, pace: Pace) -> Results:
        return Results(growth=[self._through(interface, pace) for interface in self.interfaces])

    def _through(self, interface: Interface, pace: Pace) -> Growth:
        with Stage() as stage:
            jobs = {size: self.job(stage, size) for size in (self.usual, 10 * self.usual)}

            def expected(size: int) -> Any:
                return "ok" if interface is check else [jobs[size].program.answer] * jobs[size].runs

            samples = {size: interface(stage, job) for size, job in jobs.items()}
            times = interleave(samples, expected, Pace(pace.rounds // 2 + 1, pace.turn_seconds / 3))
        usual, tenfold = (each.median for each in times.values())
        return Growth(self.name, self.usual, interface.__name__, usual, tenfold)


def _printing(_: Stage, lines: int) -> Job:
    return Job(Program(f"for n in range({lines}):\n    print('line', n)\nn", lines - 1))


def _returning(_: Stage, count: int) -> Job:
    code = f"[{{'id': n, 'name': f'item {{n}}', 'amount': n % 100}} for n in range({count})]"
    return Job(Program(code, programs.rows(count)))


def _with_policies(_: Stage, count: int) -> Job:
    component = json.dumps(str(_A_POLICY))
    config = "".join(f"[policies.copy-{n}]\ncomponent = {component}\n" for n in range(count))
    return Job(programs.of_length(50), config=config)


def _beside_files(stage: Stage, count: int) -> Job:
    data = folder(stage)
    for n in range(count):
        (data / f"{n}.txt").write_text("unchanged")
    mount = f'{{ host = {json.dumps(str(data))}, path = "/data", access = "read-write" }}'
    config = f'working_directory = "/data"\nmounts = [{mount}]\n'
    return Job(
        Program("with open('new.txt', 'w') as file: n = file.write('new')\nn", 3), config=config
    )


ROWS = {
    "grow-source": Dimension("lines of source", 200, _ALL, lambda _, n: Job(programs.of_length(n))),
    "grow-output": Dimension("printed lines", 1000, _RUNNING, _printing),
    "grow-result": Dimension("rows in the result", 1000, _RUNNING, _returning),
    "grow-payload": Dimension(
        "rows from a tool", 1000, _WITH_HOST_TOOLS, lambda _, n: Job(programs.summed_rows(n))
    ),
    "grow-calls": Dimension(
        "tool calls", 100, _WITH_HOST_TOOLS, lambda _, n: Job(programs.calls_in_a_row(n))
    ),
    "grow-tools": Dimension("declared tools", 20, _ALL, lambda _, n: Job(unused_tools=n)),
    "grow-policies": Dimension("added policies", 3, _ALL, _with_policies),
    "grow-concurrency": Dimension("runs at once", 16, _LONG_RUNNING, lambda _, n: Job(runs=n)),
    "grow-files": Dimension("files in a read-write mount", 200, _RUNNING, _beside_files),
    "grow-session": Dimension(
        "calls in a session", 50, _LONG_RUNNING, lambda _, n: Job(runs=n, in_session=True)
    ),
}
