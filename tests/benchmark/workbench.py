"""The policy harness and replay: their rate, and their memory as the input grows."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import codeward

from .contenders import Stage
from .interfaces import Job, config_file, folder
from .results import Growth, Results, Target
from .timing import Pace, Sample, interleave

_USUAL = 2000
_CASES_IN_A_FILE = 200

# Each is decided by all four default policies. True marks the ones that are allowed.
_PROGRAMS = {
    "import json, math\nrows = [math.sqrt(i) for i in range(9)]\nprint(json.dumps(rows))": True,
    "import os\nname = os.environ.get('USER', 'nobody')\nprint(name.title())": True,
    "def mean(values):\n    return sum(values) / len(values)\nmean([1, 2, 3])": True,
    "import os as system\nsettings = system.environ\nsettings['PATH'] = '/tmp'": False,
}


def _programs(count: int) -> list[tuple[str, bool]]:
    kinds = list(_PROGRAMS.items()) * (count // len(_PROGRAMS))
    return [(f"{code}\nn = {n}", allowed) for n, (code, allowed) in enumerate(kinds)]


def _watch(arguments: list[str]) -> tuple[float, str, float]:
    """Run the binary, and return its seconds, its output and its peak megabytes."""
    peak, start = 0.0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen([codeward.find_binary(), *arguments], stdout=output) as child:
            # `wait4` would report this process's own peak, which a child inherits through exec.
            while child.poll() is None:
                with contextlib.suppress(OSError):
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    if found := re.search(r"VmHWM:\s*(\d+)", status):
                        peak = int(found[1]) * 1024 / 1e6
                time.sleep(0.002)
        seconds = time.perf_counter() - start
        output.seek(0)
        return seconds, output.read() if child.returncode == 0 else "", peak


def _measure(
    name: str,
    unit: str,
    command: Callable[[int], list[str]],
    count: Callable[[str], Any],
    pace: Pace,
) -> Results:
    peaks: dict[int, float] = {}

    def sampler(size: int) -> Sample:
        arguments = command(size)

        def sample() -> tuple[float, Any]:
            seconds, printed, peaks[size] = _watch(arguments)
            return seconds, printed and count(printed)

        return sample

    usual, tenfold = _USUAL, 10 * _USUAL
    samples = {size: sampler(size) for size in (usual, tenfold)}
    times = interleave(samples, lambda size: size, Pace(pace.rounds // 3, 0))
    targets = [
        Target(name, f"{unit} decided", tenfold / times[tenfold].median, "/s", 5000, at_least=True),
        Target(name, f"peak memory, {tenfold:,} {unit}", peaks[tenfold], "MB"),
        Target(name, f"that / the peak at {usual:,}", peaks[tenfold] / peaks[usual], "×", 1.2),
    ]
    return Results(
        targets, growth=[Growth(unit, usual, name, times[usual].median, times[tenfold].median)]
    )


def harness(stage: Stage, pace: Pace) -> Results:
    def command(size: int) -> list[str]:
        cases = folder(stage) / "cases"
        cases.mkdir()
        verdicts = {True: "allow", False: "deny"}
        tables = [
            f'[[case]]\nname = "{n}"\ncode = {json.dumps(code)}\nverdict = "{verdicts[allowed]}"\n'
            for n, (code, allowed) in enumerate(_programs(size))
        ]
        for first in range(0, size, _CASES_IN_A_FILE):
            (cases / f"{first}.toml").write_text("".join(tables[first : first + _CASES_IN_A_FILE]))
        return ["policy", "test", str(cases.parent), "--config", config_file(stage, Job())]

    def passed(printed: str) -> Any:
        found = re.search(r"(\d+) passed", printed)
        return int(found[1]) if found else printed

    return _measure("harness", "cases", command, passed, pace)


def replay(stage: Stage, pace: Pace) -> Results:
    real = folder(stage) / "audit.jsonl"
    with codeward.Runner(python=sys.executable, audit={"path": real}) as runner:
        for code, allowed in _programs(100):
            assert runner.run(code).ok == allowed
    records = [json.loads(line) for line in real.read_text().splitlines()]

    def command(size: int) -> list[str]:
        log = real.with_name(f"{size}.jsonl")
        with log.open("w") as lines:
            for n in range(size):
                record = records[n % len(records)]
                print(
                    json.dumps({**record, "id": str(n), "code": f"{record['code']} + {n}"}),
                    file=lines,
                )
        return ["policy", "replay", "--json", str(log)]

    return _measure(
        "replay", "logged runs", command, lambda printed: json.loads(printed)["runs"], pace
    )
