"""What a hostile caller costs the runner's memory, and another caller's plain runs."""

import multiprocessing
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from mcp_client import Endpoint, Replica

from .hostile import ACTS, CONFIG, flood

ONE_ACT_MB = 200
# The default runner_memory_bytes, beside what the runner takes at rest.
BUDGET_MB = 537
PAUSE_SECONDS = 0.005


def memory(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 // 1_000_000


def peak_during(server, work):
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    work()
    return memory(server, "VmHWM")


def plain_runs(server, goes_on):
    """The time of each, in milliseconds."""
    times = []
    while goes_on(len(times)):
        began = time.perf_counter()
        answer = server.call({"code": "1 + 1"}, "bob")
        times.append((time.perf_counter() - began) * 1000)
        assert answer.get("structuredContent", {}).get("result") == 2, answer
        time.sleep(PAUSE_SECONDS)
    return times


def in_turn(port, rounds):
    for act in ACTS * rounds:
        act(Endpoint(port))


def together(port, copies):
    with ThreadPoolExecutor(len(ACTS) * copies) as threads:
        list(threads.map(lambda act: act(Endpoint(port)), ACTS * copies))


def flooding(port, rounds):
    flood(Endpoint(port), rounds)


def beside(server, hostility, count):
    """The hostile client is a process of its own, so that its work does not stop our clock."""
    neighbour = multiprocessing.Process(target=hostility, args=(server.port, count))
    neighbour.start()
    times = plain_runs(server, lambda _: neighbour.is_alive())
    assert neighbour.exitcode == 0, "the hostile caller got an answer that it did not expect"
    return times


def soak(folder, binary, options):
    """Returns what was violated."""
    program = SimpleNamespace(path=binary, env={"PATH": "/usr/bin:/bin", "TMPDIR": str(folder)})

    def start():
        return Replica(program, folder, f'isolation = "{options.isolation}"\n{CONFIG}')

    violations = []
    for act in ACTS:
        server = start()
        peak = peak_during(server, lambda: act(server))  # noqa: B023
        server.close()
        print(f"{act.__name__.replace('_', ' ')}: the runner's peak was {peak} MB")
        violations += [f"{act.__name__} took the runner to {peak} MB"] * (peak > ONE_ACT_MB)

    for hostility, name in (flooding, "a flood"), (in_turn, "the hostile caller"):
        server.close()
        server = start()
        quiet = statistics.median(plain_runs(server, lambda count: count < 300))
        at_rest = memory(server, "VmRSS")
        times = beside(server, hostility, options.rounds)
        p99, allowed = statistics.quantiles(times, n=100, method="inclusive")[-1], 10 * quiet + 20
        print(
            f"a plain run: median {quiet:.1f} ms alone; beside {name}, median "
            f"{statistics.median(times):.1f} ms and p99 {p99:.1f} ms of {len(times):,}"
        )
        violations += [f"p99 is over {allowed:.0f} ms"] * (p99 > allowed and not options.untimed)

    peak = peak_during(server, lambda: beside(server, together, 2))
    server.close()
    print(f"every act at once, twice over: the runner's peak was {peak} MB, from {at_rest}")
    return violations + [f"together they took it to {peak} MB"] * (peak > at_rest + BUDGET_MB)
