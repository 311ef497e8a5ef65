"""What it costs to allow a pause, to pause and resume, and to keep many paused runs."""

import time
from typing import Any

from . import programs
from .contenders import Stage
from .costs import descendants, megabytes
from .interfaces import PER_CALL, STORE, Job, config_file
from .results import Race, Results, Target
from .rpc import Rpc
from .timing import Pace, Sample, interleave, timed

_PAUSED_RUNS, _AT_ONCE = 10_000, 8
# Longer than a paused run keeps its worker.
_REST_SECONDS = 13
_ASKS = {"code": "await add(a=1, b=2)", "tools": [{"name": "add", "requires_approval": True}]}


def _runners(stage: Stage, count: int) -> list[Rpc]:
    path = config_file(stage, Job(config=STORE + PER_CALL))
    return [Rpc(stage, "serve", "--config", path, tools=[programs.add]) for _ in range(count)]


def _resume(rpc: Rpc, outcome: dict[str, Any]) -> Any:
    answers = [{"id": question["id"], "approved": True} for question in outcome["pending"]]
    return rpc.request("resume", {"paused": outcome["paused"], "answers": answers}).get("result")


def pausing(stage: Stage, pace: Pace) -> Results:
    first, other = _runners(stage, 2)

    def plain(**params: Any) -> Sample:
        return timed(lambda: first.request("execute", {**_ASKS, **params}).get("result"))

    def paused(resumer: Rpc) -> Sample:
        return timed(lambda: _resume(resumer, first.request("execute", {**_ASKS, "pause": True})))

    unmarked, base = [{"name": "add"}], "without `pause`"
    samples = {
        base: plain(tools=unmarked),
        "with `pause`, and no question": plain(tools=unmarked, pause=True),
        "paused, and resumed on the same runner": paused(first),
        "paused, and resumed on another": paused(other),
    }
    return Results([], [Race("one tool call", interleave(samples, lambda _: 3, pace))])


def many_paused(stage: Stage, _: Pace) -> Results:
    (rpc,) = _runners(stage, 1)

    def pause(count: int) -> dict[str, Any]:
        for _ in range(count // _AT_ONCE):
            for _ in range(_AT_ONCE):
                rpc.start("execute", {**_ASKS, "pause": True})
            outcomes = [rpc.finish() for _ in range(_AT_ONCE)]
            assert all(outcome["status"] == "paused" for outcome in outcomes)
        time.sleep(_REST_SECONDS)
        return dict(outcomes[0])

    def cost() -> tuple[float, int]:
        return megabytes(rpc.pid, "Rss"), len(list(descendants(rpc.pid)))

    oldest, before = pause(_AT_ONCE), cost()
    pause(_PAUSED_RUNS)
    memory, processes = (now - then for now, then in zip(cost(), before, strict=True))
    assert _resume(rpc, oldest) == 3
    work = f"{_PAUSED_RUNS:,} paused runs"
    return Results(
        [
            Target(work, "added to the runner", memory, "MB", 20),
            Target(work, "processes added", processes, "", 0),
        ]
    )
