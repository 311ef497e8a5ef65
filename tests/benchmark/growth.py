"""Each interface at the usual size of each input, and at ten times that."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from . import programs
from .contenders import Stage
from .interfaces import (
    PER_CALL,
    STORE,
    Interface,
    Job,
    check,
    client,
    folder,
    library,
    mcp,
    resumed,
    rule,
    run,
    saved,
    serve,
)
from .programs import Program
from .results import Growth, Results
from .timing import Pace, interleave

_A_POLICY = Path(__file__).parents[2] / "runner/src/policy/builtin/environ.wasm"

_REDACT = '[policies.redact]\nsettings = { kinds = ["card", "credential"] }\n'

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


def _files(stage: Stage, texts: Mapping[str, str]) -> list[Path]:
    data = folder(stage)
    for name, text in texts.items():
        (data / name).write_text(text)
    return [data / name for name in texts]


def _small_files(stage: Stage, count: int) -> list[Path]:
    return _files(stage, {f"{n}.txt": "unchanged" for n in range(count)})


def _beside_files(stage: Stage, count: int, access: str = "read-write") -> Job:
    data = _small_files(stage, count)[0].parent
    mount = f'{{ host = {json.dumps(str(data))}, path = "/data", access = "{access}" }}'
    config = f'working_directory = "/data"\nmounts = [{mount}]\n'
    return Job(
        Program("with open('new.txt', 'w') as file: n = file.write('new')\nn", 3), config=config
    )


def _given_one(stage: Stage, kilobytes: int) -> Job:
    files = _files(stage, {"a.txt": "a line\n\n\n\n" * 100 * kilobytes})
    return Job(Program("len(open('a.txt', 'rb').read())", 1000 * kilobytes), files=files)


def _given_many(stage: Stage, count: int) -> Job:
    return Job(Program("import os\nlen(os.listdir())", count), files=_small_files(stage, count))


def _writing(_: Stage, kilobytes: int) -> Job:
    code = f"with open('a.bin', 'wb') as file: n = file.write(bytes({1000 * kilobytes}))\nn"
    return Job(Program(code, 1000 * kilobytes))


def _with_input(_: Stage, count: int) -> Job:
    return Job(Program("len(table)", count), config=STORE, inputs={"table": programs.rows(count)})


def _with_helper(stage: Stage, lines: int) -> Job:
    helper = programs.of_length(lines)
    files = _files(stage, {"helper.py": helper.code})
    return Job(Program("import helper\nhelper.count", helper.answer), files=files)


def _with_rules(_: Stage, count: int) -> Job:
    return Job(config="".join(rule(n, "run", f'caller == "team-{n}"') for n in range(count)))


def _redacted(stage: Stage, lines: int) -> Job:
    return replace(_printing(stage, lines), config=_REDACT)


def _traced(_: Stage, count: int) -> Job:
    return Job(programs.summed_rows(count), config=rule(0, "call", '"input" in origin.count'))


def _before_a_pause(_: Stage, count: int) -> Job:
    return Job(programs.calls_in_a_row(count), config=STORE + PER_CALL)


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
    "grow-overlay": Dimension(
        "files in an overlay", 50, _RUNNING, partial(_beside_files, access="overlay")
    ),
    "grow-given-file": Dimension("KB in a given file", 100, _RUNNING, _given_one),
    "grow-given-files": Dimension("given files", 20, _RUNNING, _given_many),
    "grow-returned-file": Dimension("KB in a returned file", 500, _RUNNING, _writing),
    "grow-input": Dimension("rows in an input", 200, (run, library, serve, client), _with_input),
    "grow-helper": Dimension("lines of a helper module", 200, _RUNNING, _with_helper),
    "grow-rules": Dimension("rules on a run", 10, _ALL, _with_rules),
    "grow-redaction": Dimension("printed lines, redacted", 1000, _RUNNING, _redacted),
    "grow-origins": Dimension("rows traced for origins", 1000, _WITH_HOST_TOOLS, _traced),
    "grow-journal": Dimension("calls before a pause", 20, (resumed,), _before_a_pause),
    "grow-snapshot": Dimension("rows in a saved session", 10_000, (saved,), _with_input),
}
