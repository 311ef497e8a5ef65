"""What goes wrong, one thing at a time, so that each excuses only the runs that it touched."""

import asyncio
import contextlib
import os
import random
import re
import signal
import time
from collections import Counter

from .server import BUILT

# A run may be handed a worker that died just before it began.
AFTERMATH_SECONDS = 0.5


class Faults:
    def __init__(self, server, accounts):
        self._server, self._accounts = server, accounts
        self._felt_until = {"kill": 0, "disk": 0}

    def excuses(self, kind, began):
        """Whether such a fault has been at work since a request began."""
        return began < self._felt_until[kind]

    async def strike_until(self, enough):
        faults = [
            self.worker_killed,
            self.good_policy,
            self.template_killed,
            self.broken_configuration,
            self.disk_filled,
            self.broken_component,
        ]
        while not self._accounts.violations:
            for fault in faults:
                await fault()
                self._accounts.tallies["faults"][fault.__name__.replace("_", " ")] += 1
                await asyncio.sleep(0.5)
                self._accounts.read(self._server.rotate_log())
            if enough():
                return

    @contextlib.contextmanager
    def _at_work(self, kind):
        self._felt_until[kind] = float("inf")
        yield
        self._felt_until[kind] = time.monotonic() + AFTERMATH_SECONDS

    async def _until(self, what, holds):
        deadline = time.monotonic() + 60
        while not await holds():
            assert time.monotonic() < deadline, f"waited a minute for {what}"
            await asyncio.sleep(0.05)

    async def _ready(self):
        return await self._server.get("/readyz") == "ready\n"

    @contextlib.asynccontextmanager
    async def _raising(self, counter):
        """Waits afterwards until the server's metrics show that it has noticed."""

        async def count():
            metrics = await self._server.get("/metrics")
            return int(re.search(rf"^codeward_{counter}_total (\d+)", metrics, re.MULTILINE)[1])

        async def raised():
            return await count() > before

        before = await count()
        yield
        await self._until(counter, raised)

    def _template_and_workers(self):
        parents = self._server.processes()
        leaves = parents.keys() - parents.values()
        [(template, _)] = Counter(parents[leaf] for leaf in leaves).most_common(1)
        return template, [leaf for leaf in leaves if parents[leaf] == template]

    async def worker_killed(self):
        with self._at_work("kill"):
            _, workers = self._template_and_workers()
            for worker in random.sample(workers, min(5, len(workers))):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)

    async def template_killed(self):
        with self._at_work("kill"):
            async with self._raising("template_restarts"):
                os.kill(self._template_and_workers()[0], signal.SIGKILL)
            await self._until("a new template", self._ready)

    async def good_policy(self):
        async with self._raising("reloads"):
            draft = self._server.config.with_suffix(".next")
            module = "math" if '"random"' in self._server.config.read_text() else "random"
            draft.write_text(self._server.config_denying(module))
            draft.replace(self._server.config)

    async def _break(self, path, broken, mended):
        async with self._raising("reload_failures"):
            path.write_bytes(broken)
        async with self._raising("reloads"):
            path.write_bytes(mended)

    async def broken_configuration(self):
        whole = self._server.config.read_bytes()
        await self._break(self._server.config, whole[:-10], whole)

    async def broken_component(self):
        other = (BUILT / random.choice(["environ.wasm", "reflection.wasm"])).read_bytes()
        await self._break(self._server.component, other[: len(other) // 2], other)

    async def disk_filled(self):
        refusals = self._accounts.tallies["refusals"]
        before, filler = refusals["audit log"], self._server.disk / "filler"

        async def refused():
            with contextlib.suppress(OSError), open(filler, "ab", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 16))
            return refusals["audit log"] > before + 100 or self._accounts.violations

        with self._at_work("disk"):
            await self._until("runs to be refused", refused)
            filler.unlink()
            await self._until("the audit log to recover", self._ready)
