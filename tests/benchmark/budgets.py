"""What a budget adds to a call. For PostgreSQL, set `CODEWARD_BENCHMARK_STORE` to its URL."""

import json
import os
import sys

from . import interfaces, programs
from .contenders import Stage
from .results import Race, Results, Target
from .timing import Pace, interleave

_RULE = '[[policies.rules.settings.rule]]\nid = "r"\non = "call"\nthen = "deny"\nmessage = ""\n'
_PLAIN = _RULE + "when = 'tool == \"add\" && args.b < 0'\n"
# So short a window fills all its slots, as a day's does under steady load.
_BUDGET = _RULE + 'when = \'tool == "add"\'\nbudget = { limit = 1e9, window = "1s" }\n'


def budgets(stage: Stage, pace: Pace) -> Results:
    calls, work, plain = 200, "a budget on one tool", "a rule without a budget"
    program = programs.calls_in_a_row(calls)
    urls = {"SQLite": f"sqlite:{interfaces.folder(stage)}/store.db"}
    if server := os.environ.get("CODEWARD_BENCHMARK_STORE"):
        urls["PostgreSQL"] = server
    else:
        print("PostgreSQL is left out: CODEWARD_BENCHMARK_STORE is not set", file=sys.stderr)
    configs = {plain: _PLAIN} | {
        name: f"[store]\nurl = {json.dumps(url)}\n{_BUDGET}" for name, url in urls.items()
    }
    jobs = {name: interfaces.Job(program, config=config) for name, config in configs.items()}
    samples = {name: interfaces.serve(stage, job) for name, job in jobs.items()}
    times = interleave(samples, lambda _: [program.answer], pace)
    added = {name: (times[name].median - times[plain].median) / calls for name in urls}
    targets = [Target(work, f"{name}, a call", it * 1e3, "ms") for name, it in added.items()]
    return Results(targets, [Race(work, times)])
