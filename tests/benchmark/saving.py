"""Saving a session and opening it again, beside pickling its data in a worker.

For PostgreSQL, set `CODEWARD_BENCHMARK_STORE` to its URL.
"""

import json
import os
import sys
import time
from typing import Any

from . import interfaces
from .contenders import Stage
from .results import Race, Results, Target
from .rpc import Rpc
from .timing import Pace, Sample, interleave

_ROWS = 1_250_000
_TABLE = f"""
import pickle, time
import numpy as np, pandas as pd
table = pd.DataFrame(np.random.default_rng(1).random(({_ROWS}, 10)))
"""
_PICKLING = """
start = time.perf_counter()
copy = pickle.loads(pickle.dumps(table, {protocol}))
seconds, rows, copy = time.perf_counter() - start, len(copy), None
seconds, rows
"""
_WITH_PICKLE = '[policies.imports]\nsettings = { allow = ["pickle"] }\n'


class _Session:
    """One that holds the table."""

    def __init__(self, stage: Stage, url: str) -> None:
        config = f"[store]\nurl = {json.dumps(url)}\n{_WITH_PICKLE}"
        path = interfaces.folder(stage) / "codeward.toml"
        path.write_text(f"python = {json.dumps(sys.executable)}\n{config}")
        self._rpc = Rpc(stage, "serve", "--config", str(path))
        self._session = self._rpc.request("session.open", {})
        self._run(self._session, _TABLE)

    def pickling(self, protocol: int) -> Sample:
        return lambda: tuple(self._run(self._session, _PICKLING.format(protocol=protocol)))

    def saving(self) -> tuple[float, Any]:
        start = time.perf_counter()
        snapshot = {"snapshot": self._rpc.request("session.save", self._session)["snapshot"]}
        restored = self._rpc.request("session.open", snapshot)
        rows = self._run(restored, "len(table)")
        seconds = time.perf_counter() - start
        self._rpc.request("session.close", restored)
        self._rpc.request("snapshot.delete", snapshot)
        return seconds, rows

    def _run(self, session: dict[str, str], code: str) -> Any:
        return self._rpc.request("execute", {"code": code, **session}).get("result")


def saving(stage: Stage, pace: Pace) -> Results:
    work, plain = "a 100 MB DataFrame, saved and restored", "pickle, protocol 4"
    sessions = {"SQLite": _Session(stage, f"sqlite:{interfaces.folder(stage)}/store.db")}
    if server := os.environ.get("CODEWARD_BENCHMARK_STORE"):
        sessions["PostgreSQL"] = _Session(stage, server)
    else:
        print("PostgreSQL is left out: CODEWARD_BENCHMARK_STORE is not set", file=sys.stderr)
    samples = {f"pickle, protocol {it}": sessions["SQLite"].pickling(it) for it in (4, 5)}
    samples |= {name: session.saving for name, session in sessions.items()}
    times = interleave(samples, lambda _: _ROWS, pace)
    targets = [
        Target(work, f"{name}, over pickle", times[name].median / times[plain].median, "×", 3)
        for name in sessions
    ]
    return Results(targets, [Race(work, times)])
