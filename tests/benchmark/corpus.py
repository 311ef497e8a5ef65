"""Programs that models wrote, from a folder of JSONL files whose lines have a `code` key."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import codeward

from .contenders import MONTY_SYNC, SYNC, Stage
from .programs import Program
from .results import Race, Results, Target
from .timing import PAUSE_SECONDS, Pace, Times, WrongAnswer

Contender = Callable[[str], str | None]
"""Runs code, and returns what it printed, or None if it failed."""

_PROGRAMS_A_TURN = 20
_TIMEOUT_SECONDS = 2.0


def read(path: Path, most: int) -> list[str]:
    """Up to `most` programs, spread evenly over the file."""
    lines = [line for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
    count = min(most, len(lines))
    return [json.loads(lines[n * len(lines) // count])["code"] for n in range(count)]


def race(contenders: dict[str, Contender], codes: list[str], passes: int) -> dict[str, Times]:
    """Each contender's median for every program that all of them run to the same output."""
    printed = {code: {run(code) for run in contenders.values()} for code in codes}
    codes = [code for code in codes if len(printed[code]) == 1 and None not in printed[code]]
    if not codes:
        raise WrongAnswer("no program runs to the same output everywhere")
    taken: dict[str, dict[str, list[float]]] = {name: {} for name in contenders}
    for first in [*range(0, len(codes), _PROGRAMS_A_TURN)] * passes:
        for name, run in contenders.items():
            for code in codes[first : first + _PROGRAMS_A_TURN]:
                text = Program(f"{code}\n", None).text()
                time.sleep(PAUSE_SECONDS)
                start = time.perf_counter()
                output = run(text)
                taken[name].setdefault(code, []).append(time.perf_counter() - start)
                if output not in printed[code]:
                    raise WrongAnswer(f"{name} printed {output!r:.500} for {code!r:.500}")
    return {name: Times(sorted(map(statistics.median, it.values()))) for name, it in taken.items()}


def real_programs(stage: Stage, pace: Pace, folder: Path) -> Results:
    from pydantic_monty import CollectString, Monty, MontyError

    runner = stage.enter_context(codeward.Runner(python=sys.executable))
    pool = stage.enter_context(Monty(max_checkouts_per_worker=None))

    def ours(code: str) -> str | None:
        outcome = runner.run(code, timeout_seconds=_TIMEOUT_SECONDS)
        return outcome.stdout if outcome.ok else None

    def theirs(code: str) -> str | None:
        printed = CollectString()
        try:
            with pool.checkout(limits={"max_feed_duration_secs": _TIMEOUT_SECONDS}) as session:
                session.feed_run(code, print_callback=printed)
        except MontyError:
            return None
        return str(printed.output)

    results = Results()
    for path in sorted(folder.glob("*.jsonl")):
        codes = read(path, 20 * pace.rounds)
        times = race({SYNC: ours, MONTY_SYNC: theirs}, codes, pace.rounds // 3)
        work = f"{path.stem}, {len(times[SYNC].samples)} programs"
        means = {name: statistics.geometric_mean(it.samples) for name, it in times.items()}
        for name, mean in means.items():
            results.targets.append(Target(work, f"{name}, geometric mean", mean * 1e3, "ms"))
        ratio = means[SYNC] / means[MONTY_SYNC]
        results.targets.append(Target(work, f"{SYNC} / {MONTY_SYNC}", ratio, "times", 1.5))
        results.races.append(Race(work, times, charted=True))
    return results
