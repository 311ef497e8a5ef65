"""What codeward's own parts cost: the client, confinement, checking, policies, memory at rest."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import codeward

from . import contenders, interfaces, programs
from .contenders import ASYNC, SYNC, Stage
from .results import Race, Results, Target
from .rpc import Rpc
from .timing import Pace, Sample, WrongAnswer, interleave, timed

_MEGABYTE = 1e6


def _many_short_turns(pace: Pace) -> Pace:
    """For a small difference between large times, which drift would hide."""
    return Pace(pace.rounds * 8, pace.turn_seconds / 4)


def client(stage: Stage, pace: Pace) -> Results:
    program, work, raw = programs.TWO_LINES, "the Python client", "raw JSON-RPC"
    rpc = Rpc(stage, "serve", "--python", sys.executable)
    samples = {
        raw: timed(lambda: rpc.request("execute", {"code": program.text()}).get("result")),
        SYNC: timed(contenders.codeward_sync(stage, program)),
        ASYNC: stage.timed_async(contenders.codeward_async(stage, program)),
    }
    times = interleave(samples, lambda _: program.answer, _many_short_turns(pace))
    targets = [
        Target(work, f"{name} − {raw}", (times[name].median - times[raw].median) * 1e6, "µs", 50)
        for name in (SYNC, ASYNC)
    ]
    return Results(targets, [Race(work, times)])


def isolation(stage: Stage, pace: Pace) -> Results:
    program, work = programs.TWO_LINES, "confinement"
    samples = {}
    for tier in ("process", "landlock", "namespaces"):
        try:
            samples[tier] = timed(contenders.codeward_sync(stage, program, isolation=tier))
        except codeward.StartError as error:
            print(f"{tier} is left out: {error}", file=sys.stderr)
    times = interleave(samples, lambda _: program.answer, _many_short_turns(pace))
    targets = [
        Target(work, f"{tier} / process", times[tier].median / times["process"].median, "×", 1.2)
        for tier in list(times)[1:]
    ]
    return Results(targets, [Race(work, times)])


def mounts(stage: Stage, pace: Pace) -> Results:
    program, work, host = programs.TWO_LINES, "a request's mount", interfaces.folder(stage)
    runner = stage.enter_context(codeward.Runner(python=sys.executable))

    def running(*mounts: codeward.Mount) -> Sample:
        return timed(lambda: contenders.answer_of(runner.run(program.text(), mounts=mounts)))

    samples = {
        "none": running(),
        "read-only": running(codeward.Mount(host, "/data")),
        "read-write": running(codeward.Mount(host, "/data", "read-write")),
    }
    times = interleave(samples, lambda _: program.answer, pace)
    added = {name: times[name].median - times["none"].median for name in list(times)[1:]}
    targets = [Target(work, f"{name} adds", it * 1e3, "ms", 1) for name, it in added.items()]
    return Results(targets, [Race(work, times)])


def check(stage: Stage, pace: Pace) -> Results:
    runner = stage.enter_context(codeward.Runner(python=sys.executable))

    def checking(lines: int) -> Sample:
        program = programs.of_length(lines)
        return timed(lambda: runner.check(program.text()).status)

    bounds = {"50 lines": 0.2, "10,000 lines": 50.0}
    times = interleave(
        {"50 lines": checking(50), "10,000 lines": checking(10_000)}, lambda _: "ok", pace
    )
    work = "check, through the client"
    targets = [Target(work, name, times[name].median * 1e3, "ms", bounds[name]) for name in bounds]
    return Results(targets, [Race(work, times)])


def rules(stage: Stage, pace: Pace) -> Results:
    calls, work = 200, "twenty rules on one tool"
    program = programs.calls_in_a_row(calls)
    conditions = {
        "comparisons": 'tool == "add" && args.b > 1000 + {n}',
        "functions": 'tool == "add" && string(args.b).endsWith("x{n}")',
        "origins": 'tool == "add" && "input" in origin.b && args.b > {n}',
    }
    configs = {"no rules": ""} | {
        name: "".join(interfaces.rule(n, "call", when.format(n=n)) for n in range(20))
        for name, when in conditions.items()
    }
    jobs = {name: interfaces.Job(program, config=config) for name, config in configs.items()}
    samples = {name: interfaces.serve(stage, job) for name, job in jobs.items()}
    times = interleave(samples, lambda _: [program.answer], pace)
    added = {name: (times[name].median - times["no rules"].median) / calls for name in conditions}
    targets = [Target(work, f"{name}, a call", it * 1e3, "ms", 0.2) for name, it in added.items()]
    return Results(targets, [Race(work, times)])


def redaction(stage: Stage, pace: Pace) -> Results:
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    prose = "".join(page.read_text(encoding="utf-8") for page in pages)
    text, work = (prose * 100)[:4_000_000] + " 4111 1111 1111 1111", "redacting 4 MB of prose"

    def document() -> str:
        return text

    program = programs.Program("(await document())[-1] == ']'", True, (document,))
    settings = {
        "cards": 'kinds = ["card"]',
        "credentials too": 'kinds = ["card", "credential"]',
        "a pattern too": 'kinds = ["card", "credential"]\npatterns = ["EMP-[0-9]{6}"]',
    }
    configs = {"no filter": ""} | {
        name: f"[policies.redact.settings]\n{it}\n" for name, it in settings.items()
    }
    jobs = {name: interfaces.Job(program, config=config) for name, config in configs.items()}
    samples = {name: interfaces.serve(stage, job) for name, job in jobs.items()}
    times = interleave(samples, lambda name: [name in settings], pace)
    megabytes = len(text.encode()) / _MEGABYTE
    rates = {
        name: megabytes / (times[name].median - times["no filter"].median) for name in settings
    }
    targets = [Target(work, name, rate, "MB/s", 100, at_least=True) for name, rate in rates.items()]
    return Results(targets, [Race(work, times)])


def memory(stage: Stage, pace: Pace) -> Results:
    runner = stage.enter_context(codeward.Runner(python=sys.executable))
    for _ in range(20 * pace.rounds):
        assert runner.run(programs.TWO_LINES.text()).ok
        time.sleep(0.003)
    time.sleep(0.5)
    assert runner.pid
    family = dict(descendants(runner.pid))
    workers = [pid for pid, has_children in family.items() if not has_children]
    template = max(megabytes(pid, "Rss") for pid in family if pid not in workers)
    own = max(megabytes(pid, "Private_Clean", "Private_Dirty") for pid in workers)
    work = "memory at rest"
    return Results(
        [
            Target(work, "runner, resident", megabytes(runner.pid, "Rss"), "MB", 40),
            Target(work, "template, resident", template, "MB"),
            Target(work, f"largest of {len(workers)} spare workers, its own", own, "MB", 5),
        ]
    )


def serial(stage: Stage, pace: Pace) -> Results:
    """What one thread or process does for every run, and the rate that this allows."""
    program, runs, work = programs.TWO_LINES, 100 * pace.rounds, "small runs, 4 at once"
    runner = stage.enter_async(codeward.AsyncRunner(python=sys.executable))

    async def run() -> object:
        return contenders.answer_of(await runner.run(program.text()))

    assert runner.pid
    templates = [pid for pid, has_children in descendants(runner.pid) if has_children]
    stages = {"client": [os.getpid()], "serving thread": [runner.pid], "templates": templates}
    before = {name: _processor_seconds(pids) for name, pids in stages.items()}
    _, answers = contenders.in_lanes(stage, run, runs, 4)()
    if answers != [program.answer] * runs:
        raise WrongAnswer(f"it answered {answers!r:.500}")
    targets = []
    for name, pids in stages.items():
        each = (_processor_seconds(pids) - before[name]) / runs
        targets.append(Target(work, f"{name}, a run", each * 1e6, "µs"))
        targets.append(Target(work, f"{name}, ceiling on one core", 1 / each, "/s"))
    return Results(targets)


def _processor_seconds(pids: list[int]) -> float:
    """Of their main threads."""
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def _children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]


def descendants(pid: int) -> Iterator[tuple[int, bool]]:
    for child in _children(pid):
        if Path(f"/proc/{child}/cmdline").read_bytes():  # Not one that awaits reaping.
            yield child, bool(_children(child))
            yield from descendants(child)


def megabytes(pid: int, *fields: str) -> float:
    lines = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line[0].rstrip(":") in fields) * 1024 / _MEGABYTE
