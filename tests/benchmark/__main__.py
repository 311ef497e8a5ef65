"""The command line of the benchmark."""

import argparse
import datetime
import fnmatch
import functools
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import codeward

from . import budgets, chart, corpus, costs, data, growth, pausing, races, saving, tables, workbench
from .contenders import Stage
from .results import Results
from .timing import PAUSE_SECONDS, Pace, WrongAnswer

DOCS = Path(__file__).parents[2] / "docs"

ROWS: dict[str, Callable[[Stage, Pace], Results]] = {
    **data.ROWS,
    "two-lines": races.two_lines,
    "3-calls": races.three_calls,
    "1000-calls": races.thousand_calls,
    "payload": races.payload,
    "compute": races.compute,
    "pandas": races.pandas,
    "session": races.session,
    "command": races.command,
    "back-to-back": races.back_to_back,
    "forks": races.forks,
    "serial": costs.serial,
    "client": costs.client,
    "isolation": costs.isolation,
    "mounts": costs.mounts,
    "check": costs.check,
    "rules": costs.rules,
    "redaction": costs.redaction,
    "budgets": budgets.budgets,
    "saving": saving.saving,
    "pausing": pausing.pausing,
    "many-paused": pausing.many_paused,
    "memory": costs.memory,
    "harness": workbench.harness,
    "replay": workbench.replay,
    **growth.ROWS,
}


def _machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    ours = subprocess.check_output([codeward.find_binary(), "--version"], text=True).strip()
    peers = ", ".join(
        f"{name} {version(name)}" for name in ("pydantic-monty", "sandlock", "pandas")
    )
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"Measured on {datetime.date.today()}: {named[1] if named else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores, Linux {kernel};\n"
        f"CPython {platform.python_version()}, {ours}, {peers}.\n"
        f"The pause between runs is {PAUSE_SECONDS * 1e3:g} ms, except back to back.\n"
    )


def _write(results: Results) -> None:
    page = DOCS / "performance.md"
    parts = {"machine": _machine(), **tables.tables(results)}
    page.write_text(tables.fill(page.read_text("utf-8"), parts), "utf-8")
    charted = [race for race in results.races if race.charted]
    (DOCS / "performance.svg").write_text(chart.draw(charted), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", epilog=f"rows: {', '.join(ROWS)}")
    parser.add_argument("rows", nargs="*", help="names or patterns, such as 'grow-*'; default: all")
    parser.add_argument("--quick", action="store_true", help="take few samples")
    parser.add_argument("--write", action="store_true", help="update docs/performance.{md,svg}")
    parser.add_argument(
        "--corpus",
        type=Path,
        metavar="FOLDER",
        help="add the row `corpus`, of the programs in the folder's .jsonl files",
    )
    options = parser.parse_args()
    if options.write and (options.rows or options.quick or not options.corpus):
        parser.error("--write needs a whole run, with --corpus")
    rows = ROWS
    if options.corpus:
        if not any(options.corpus.glob("*.jsonl")):
            parser.error(f"{str(options.corpus)!r} holds no .jsonl file")
        rows = {"corpus": functools.partial(corpus.real_programs, folder=options.corpus), **ROWS}
    for pattern in options.rows:
        if not fnmatch.filter(rows, pattern):
            parser.error(f"no row is named {pattern!r}; the rows are {', '.join(rows)}")
    pace = Pace(3, 0.05) if options.quick else Pace(10, 0.06)
    results = Results()
    for name, measure in rows.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.rows or ["*"]):
            print(f"{name}...", end=" ", file=sys.stderr, flush=True)
            start = time.monotonic()
            try:
                with Stage() as stage:
                    results.extend(measure(stage, pace))
            except WrongAnswer as error:
                sys.exit(f"{name}: {error}")
            print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)
    printed = tables.tables(results) | {"targets": tables.against_targets(results.targets)}
    print(*filter(None, (printed[part] for part in ("times", "growth", "targets"))), sep="\n")
    if options.write:
        _write(results)


if __name__ == "__main__":
    main()
