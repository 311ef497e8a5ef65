"""codeward beside its peers: default policies, default confinement, driven from Python."""

import subprocess
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import codeward

from . import contenders, programs
from .contenders import (
    ASYNC,
    BASELINE,
    COLD,
    MONTY_ASYNC,
    MONTY_SYNC,
    SANDLOCK,
    SANDLOCK_FORKED,
    SYNC,
    WARM,
    Stage,
    answer_of,
)
from .programs import Program
from .results import Race, Results, Target
from .timing import Pace, Sample, interleave, timed

Bound = tuple[str, str, float]
"""One of ours, a peer, and the most that our time may be as a share of the peer's."""

_HALF_OF_MONTY = [(ASYNC, MONTY_ASYNC, 0.5), (SYNC, MONTY_SYNC, 0.5)]
# Long enough to drain the spare workers many times over.
_BURST = 200


def _race(
    work: str, samples: dict[str, Sample], answer: Any, bounds: list[Bound], pace: Pace
) -> Results:
    times = interleave(samples, lambda _: answer, pace)
    targets = [
        Target(work, f"{ours} / {peer}", times[ours].median / times[peer].median, "×", bound)
        for ours, peer, bound in bounds
    ]
    return Results(targets, [Race(work, times, charted=True)])


def _ours(stage: Stage, program: Program, **options: Any) -> dict[str, Sample]:
    return {
        SYNC: timed(contenders.codeward_sync(stage, program, **options)),
        ASYNC: stage.timed_async(contenders.codeward_async(stage, program, **options)),
    }


def _monty(stage: Stage, program: Program) -> dict[str, Sample]:
    return {
        MONTY_SYNC: timed(contenders.monty_sync(stage, program)),
        MONTY_ASYNC: stage.timed_async(contenders.monty_async(stage, program)),
    }


def _cold_starts(program: Program) -> dict[str, Sample]:
    return {
        SANDLOCK: contenders.sandlock_cold(program),
        COLD: contenders.cold(program),
        BASELINE: contenders.baseline(program),
    }


def _everyone(stage: Stage, program: Program) -> dict[str, Sample]:
    samples = _ours(stage, program) | _monty(stage, program)
    if not program.tools:  # A sandlock fork has no way back to the host.
        samples[SANDLOCK_FORKED] = contenders.sandlock_forked(stage, program)
    return samples | _cold_starts(program)


def two_lines(stage: Stage, pace: Pace) -> Results:
    program = programs.TWO_LINES
    bounds = [(ASYNC, MONTY_ASYNC, 1.5), *_HALF_OF_MONTY, (SYNC, BASELINE, 0.01)]
    return _race("two-line program", _everyone(stage, program), program.answer, bounds, pace)


def three_calls(stage: Stage, pace: Pace) -> Results:
    program = programs.THREE_CALLS
    bounds = [(ASYNC, MONTY_ASYNC, 1.0), (SYNC, MONTY_ASYNC, 1.0)]
    return _race("3 tool calls", _everyone(stage, program), program.answer, bounds, pace)


def thousand_calls(stage: Stage, pace: Pace) -> Results:
    program = programs.calls_in_a_row(1000)
    samples = _everyone(stage, program)
    return _race("1,000 tool calls in a row", samples, program.answer, _HALF_OF_MONTY, pace)


def payload(stage: Stage, pace: Pace) -> Results:
    program = programs.summed_rows(10_000)
    samples = _everyone(stage, program)
    bounds = [(ASYNC, MONTY_ASYNC, 0.25), (SYNC, MONTY_SYNC, 0.25)]
    return _race("a tool returns 10,000 rows", samples, program.answer, bounds, pace)


def compute(stage: Stage, pace: Pace) -> Results:
    program = programs.COMPUTE
    samples = _everyone(stage, program) | {WARM: contenders.in_process(program)}
    pace = Pace(2 * pace.rounds, pace.turn_seconds)  # A turn is one sample, and the bound is 5%.
    return _race("a compute loop", samples, program.answer, [(SYNC, WARM, 1.05)], pace)


def pandas(stage: Stage, pace: Pace) -> Results:
    program = programs.GROUP_BY  # Monty cannot import pandas.
    samples = _ours(stage, program, preload=["pandas"])
    samples[SANDLOCK_FORKED] = contenders.sandlock_forked(stage, program, "import pandas")
    samples |= _cold_starts(program)
    bounds = [(SYNC, COLD, 0.05)]
    return _race("a pandas group-by, preloaded", samples, program.answer, bounds, pace)


def session(stage: Stage, pace: Pace) -> Results:
    from pydantic_monty import Monty

    program = programs.TWO_LINES
    runner = stage.enter_context(codeward.Runner(python=sys.executable))
    kept = stage.enter_context(runner.session())
    async_runner = stage.enter_async(codeward.AsyncRunner(python=sys.executable))
    async_kept = stage.enter_async(async_runner.session())
    monty_kept = stage.enter_context(stage.enter_context(Monty()).checkout())

    async def call() -> Any:
        return answer_of(await async_kept.run(program.text()))

    whole_run = f"{MONTY_ASYNC}, a whole run"
    samples = {
        SYNC: timed(lambda: answer_of(kept.run(program.text()))),
        ASYNC: stage.timed_async(call),
        MONTY_SYNC: timed(lambda: monty_kept.feed_run(program.text())),
        whole_run: stage.timed_async(contenders.monty_async(stage, program)),
    }
    bounds = [(SYNC, whole_run, 0.5), (ASYNC, whole_run, 0.5)]
    return _race("one call within a session", samples, program.answer, bounds, pace)


def command(stage: Stage, pace: Pace) -> Results:
    def whole_process(*arguments: str) -> Sample:
        options: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "check": True}
        return timed(lambda: subprocess.run([*arguments, "-c", "print(1)"], **options).stdout)

    ours = "codeward run"
    samples = {
        ours: whole_process(codeward.find_binary(), "run", "--python", sys.executable),
        COLD: whole_process(sys.executable, "-I"),
    }
    return _race("print(1), whole process", samples, b"1\n", [(ours, COLD, 1.8)], pace)


def forks(stage: Stage, pace: Pace) -> Results:
    program, runs = programs.TWO_LINES, 1000
    ours, bare = f"{ASYNC}, 4 at once", "two loops of bare fork"
    samples = {
        ours: contenders.in_lanes(stage, contenders.codeward_async(stage, program), runs, 4),
        bare: contenders.bare_forks(stage, program, runs, 2),
    }
    pace = Pace(pace.rounds // 2, pace.turn_seconds)  # A turn is one long sample.
    return _race("1,000 small runs", samples, [program.answer] * runs, [(ours, bare, 2.0)], pace)


def back_to_back(stage: Stage, pace: Pace) -> Results:
    program = programs.TWO_LINES

    def per_run(burst: Sample) -> Sample:
        def sample() -> tuple[float, Any]:
            seconds, answers = burst()
            return seconds / _BURST, answers

        return sample

    def in_a_row(run: Callable[[], Any]) -> Sample:
        return per_run(timed(lambda: [run() for _ in range(_BURST)]))

    def in_lanes(run: Callable[[], Awaitable[Any]], lanes: int) -> Sample:
        return per_run(contenders.in_lanes(stage, run, _BURST, lanes))

    ours = contenders.codeward_async(stage, program)
    theirs = contenders.monty_async(stage, program)
    samples = {
        SYNC: in_a_row(contenders.codeward_sync(stage, program)),
        ASYNC: in_lanes(ours, 1),
        f"{ASYNC}, 4 at once": in_lanes(ours, 4),
        MONTY_SYNC: in_a_row(contenders.monty_sync(stage, program)),
        MONTY_ASYNC: in_lanes(theirs, 1),
        f"{MONTY_ASYNC}, 4 at once": in_lanes(theirs, 4),
    }
    results = _race("back to back, each run", samples, [program.answer] * _BURST, [], pace)
    for name, times in results.races[0].times.items():
        bound = 1000 if name.startswith("codeward") else None
        results.targets.append(Target("back to back", name, 1 / times.median, "/s", bound, True))
    return results
