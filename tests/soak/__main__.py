"""Makes mixed runs from many clients against `codeward mcp --http`, while things break.
Then measures what a hostile caller costs the others."""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from . import neighbours
from .accounts import Accounts
from .clients import Client
from .faults import Faults
from .ledger import Ledger
from .server import Server

# Allocators keep some of what they have freed.
MEMORY_SLACK_MB = 12
# Each keeps up to a quarter of a megabyte that it has freed.
IDLE_THREADS = 24
# Equal readings that mean rest. They outlast the eight seconds for which a link is kept.
STILL = 36


async def load(server, ledger, accounts, runs, options):
    """Goes on until there have been `runs` more, and every fault has struck."""
    faults, goal = Faults(server, accounts), accounts.runs + runs
    striking = asyncio.create_task(faults.strike_until(lambda: accounts.runs >= goal))

    async def keep_busy(client):
        while not striking.done():
            await client.act()
        client.close()

    seeds = [random.getrandbits(64) for _ in range(options.clients)]
    clients = [Client(server, ledger, accounts, faults, random.Random(seed)) for seed in seeds]
    await asyncio.gather(striking, *map(keep_busy, clients))


async def at_rest(server, ledger, accounts, still=STILL):
    """What the server holds once abandoned runs have ended and nothing changes any more."""
    deadline, readings = time.monotonic() + 60, []
    while time.monotonic() < deadline:
        await asyncio.sleep(0.3)
        ledger.hang_up()
        accounts.read(server.rotate_log())
        readings.append(server.holdings())
        if not accounts.unrecorded() and readings[-still:].count(readings[-1]) == still:
            break
    return readings[-1]


async def soak(folder, options):
    accounts = Accounts()
    async with Ledger() as ledger, Server(folder, ledger.url, options) as server:
        fresh = await at_rest(server, ledger, accounts, still=5)
        # Pools, caches and threads reach their working size first.
        await load(
            server, ledger, accounts, max(options.runs // 10, min(options.runs, 3000)), options
        )
        before = await at_rest(server, ledger, accounts)
        # A spare that a fault killed is replaced only once a run has come to it.
        before["processes"] = max(before["processes"], fresh["processes"])
        warm_up, began = accounts.runs, time.monotonic()
        await load(server, ledger, accounts, options.runs, options)
        seconds = time.monotonic() - began
        after = await at_rest(server, ledger, accounts)
        threads = server.threads()
        accounts.require(
            threads <= options.threads + IDLE_THREADS, f"{threads} threads stayed at rest"
        )
        accounts.require(await server.stop() == 0, "the server did not stop cleanly")
        left = server.holdings()
        accounts.require(not left["processes"] + left["scratch entries"], f"it left {left}")
        accounts.reconcile(ledger)

    print(f"{accounts.runs - warm_up:,} runs in {seconds:.0f} s, after {warm_up:,} to warm up")
    for title, counts in accounts.tallies.items():
        print(f"{title}: {', '.join(f'{name} {n:,}' for name, n in sorted(counts.items()))}")
    for what in before:
        print(f"{what}: {before[what]} before, {after[what]} after")
        slack = MEMORY_SLACK_MB if what.endswith("MB") else 0
        accounts.require(after[what] <= before[what] + slack, f"{what} grew")
    return accounts.runs, accounts.violations


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="at least this many, or none")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--isolation", default="kernel")
    parser.add_argument("--threads", type=int, default=1, help="that serve the mixed runs")
    parser.add_argument("--seed", type=int, default=1, help="of the clients' choices")
    parser.add_argument("--rounds", type=int, default=5, help="of the hostile caller's acts")
    parser.add_argument("--untimed", action="store_true", help="report times, and require none")
    options = parser.parse_args()
    if os.getpid() != 1:
        parser.error(
            "it kills processes, so it runs only in the namespaces that scripts/soak makes"
        )
    random.seed(options.seed)
    runs, violations = 0, []
    if options.runs:
        with tempfile.TemporaryDirectory(prefix="soak-") as folder:
            runs, violations = asyncio.run(soak(Path(folder), options))
    if options.rounds:
        with tempfile.TemporaryDirectory(prefix="soak-") as folder:
            violations += neighbours.soak(Path(folder), os.environ["CODEWARD_BIN"], options)
    for violation in violations[:20]:
        print(f"FAILED: {violation}")
    print(f"soak: {runs + options.rounds * len(neighbours.ACTS)} passed, {len(violations)} failed")
    return bool(violations)


sys.exit(main())
