"""One client: the kinds of run that it makes, and what it accepts as the answer to each."""

import asyncio
import json
import time

from mcp_client import REVISION, TOKENS, answering, tool_call

from .accounts import MARKER
from .server import TIMEOUT_SECONDS
from .wire import message, read_message

# Counts what other runs have left in a variable, a module or a folder.
LOOK = """\
import collections, os, pathlib
folders = [pathlib.Path("."), pathlib.Path(os.environ["TMPDIR"])]
found = [path for folder in folders for path in folder.glob("marker*")]
for look in (lambda: planted, lambda: collections.UserDict.planted):
    try:
        found.append(look())
    except (NameError, AttributeError):
        pass
result = len(found)
"""
PLANT = """\
planted = collections.UserDict.planted = marker
for folder in folders:
    (folder / marker).write_text(marker)
print(marker)
"""
CRASHES = {"WorkerCrash", "WorkerError"}


class Client:
    def __init__(self, server, ledger, accounts, faults, chance):
        self._server, self._ledger, self._accounts = server, ledger, accounts
        self._faults, self._chance = faults, chance
        self._token = chance.choice(list(TOKENS.values()))
        self._connection = None
        self._requests = 0
        self._mix = {
            self.isolated: 500,
            self.with_tools: 120,
            self.approved: 60,
            self.not_approved: 40,
            self.in_a_session: 50,
            self.under_swaps: 100,
            self.raising: 50,
            self.unparsable: 30,
            self.flooding: 20,
            self.out_of_memory: 10,
            self.dropped_in_a_call: 15,
            self.dropped_in_an_approval: 4,
            self.timing_out: 0.5,
        }

    async def act(self):
        [kind] = self._chance.choices(list(self._mix), self._mix.values())
        await kind(self._accounts.marker())

    def close(self):
        if self._connection:
            self._connection[1].close()
        self._connection = None

    async def _post(self, marker, code, arguments=None, **params):
        """The result, or None if the request was refused. A second answer would put ids astray."""
        began, port = time.monotonic(), self._server.port
        self._connection = self._connection or await asyncio.open_connection("127.0.0.1", port)
        self._requests += 1
        arguments = {"code": f"marker = {marker!r}\n{code}", **(arguments or {})}
        headers = {
            "Host": f"127.0.0.1:{port}",
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": REVISION,
            "Mcp-Method": "tools/call",
            "Mcp-Name": "execute_code",
        }
        body = json.dumps(tool_call(arguments, self._requests, **params)).encode()
        reader, writer = self._connection
        writer.write(message("POST /mcp HTTP/1.1", headers, body))
        async with asyncio.timeout(120):
            text = (await read_message(reader))[1].decode()
        if not text.startswith("{"):
            [text] = [line[5:] for line in text.splitlines() if line.startswith("data: {")]
        answer = json.loads(text)
        self._accounts.require(answer["id"] == self._requests, f"{marker} got another's answer")
        self._accounts.require(set(MARKER.findall(text)) <= {marker}, f"{marker} saw {text}")
        if "result" in answer:
            return answer["result"]
        cause = "audit log" if "audit log" in text else "no worker"
        fault = "disk" if cause == "audit log" else "kill"
        self._accounts.require(self._faults.excuses(fault, began), f"{marker} got {text}")
        self._accounts.tallies["refusals"][cause] += 1
        await asyncio.sleep(0.05)
        return None

    def _judge(self, marker, began, answer, status, **expected):
        """Returns the outcome, if it is as expected."""
        outcome = answer and answer.get("structuredContent")
        if not outcome:
            # A session is lost with its worker.
            lost = answer and "session" in str(answer) and self._faults.excuses("kill", began)
            self._accounts.require(lost or not answer, f"{marker} got {answer}")
            return None
        self._accounts.ran(marker, outcome["status"])
        expected = {"status": status, **expected}
        if all(outcome.get(key) == value for key, value in expected.items()):
            return outcome
        error = outcome.get("error", {})
        crashed = error.get("type") in CRASHES and self._faults.excuses("kill", began)
        unrecorded = "audit log" in error.get("message", "") and self._faults.excuses("disk", began)
        self._accounts.tallies["runs failed by"]["a kill" if crashed else "the full disk"] += 1
        self._accounts.require(crashed or unrecorded, f"{marker} wanted {expected}, got {outcome}")
        return None

    async def _run(self, marker, code, status, **expected):
        began = time.monotonic()
        answer = await self._post(marker, code)
        return self._judge(marker, began, answer, status, **expected)

    def _call(self, path):
        tool = "pay" if path.startswith("pay/") else "note"
        return f"{tool}(url='{self._ledger.url}/{path}')"

    async def isolated(self, marker):
        await self._run(marker, LOOK + PLANT, "ok", result=0, stdout=f"{marker}\n")

    async def with_tools(self, marker):
        paths = [f"note/{marker}/{n}" for n in range(self._chance.randint(1, 4))]
        code = f"[r['body'] for r in await asyncio.gather({', '.join(map(self._call, paths))})]"
        if await self._run(marker, code, "ok", result=paths):
            self._accounts.reported_made(paths)

    async def _paying(self, marker, approved, status, **expected):
        began, code = time.monotonic(), f"(await {self._call(f'pay/{marker}/0')})['body']"
        answer = await self._post(marker, code)
        if answer and "requestState" in answer:
            if approved is None:
                self.close()
                return self._accounts.ran(marker, None)
            if approved:
                self._accounts.approved.add(marker)
            answer = await self._post(marker, code, **answering(answer, approved))
        return self._judge(marker, began, answer, status, **expected)

    async def approved(self, marker):
        if await self._paying(marker, True, "ok", result=f"pay/{marker}/0"):
            self._accounts.reported_made([f"pay/{marker}/0"])

    async def not_approved(self, marker):
        refused = [{"name": "pay", "status": "not_approved"}]
        await self._paying(marker, False, "error", tool_calls=refused)

    async def dropped_in_an_approval(self, marker):
        await self._paying(marker, None, "a question")

    async def dropped_in_a_call(self, marker):
        began, path = time.monotonic(), f"hold/{marker}/0"
        held = self._ledger.holds[path] = asyncio.get_running_loop().create_future()
        posted = asyncio.create_task(self._post(marker, f"await {self._call(path)}"))
        await asyncio.wait([held, posted], return_when=asyncio.FIRST_COMPLETED)
        self._ledger.holds.pop(path, None)
        if posted.done():
            self._judge(marker, began, posted.result(), "no answer")
            return
        posted.cancel()
        self.close()
        self._accounts.ran(marker, None)

    async def in_a_session(self, marker):
        began = time.monotonic()
        answer = await self._post(marker, LOOK + PLANT, {"session": "new"})
        first = self._judge(marker, began, answer, "ok", result=0)
        # This shows that the search finds what was planted: two files and two names.
        while first:
            again, last = (
                self._accounts.marker(),
                {"session": first["session"], "end_session": True},
            )
            if answer := await self._post(again, LOOK, last):
                self._judge(again, began, answer, "ok", result=4)
                return

    async def under_swaps(self, marker):
        """Every good set denies exactly one of these two."""
        if outcome := await self._run(marker, "import math\nimport random", "denied"):
            self._accounts.require(len(outcome["findings"]) == 1, f"{marker} got {outcome}")

    async def raising(self, marker):
        await self._run(
            marker, "print(marker)\nraise KeyError(marker)", "error", stdout=f"{marker}\n"
        )

    async def unparsable(self, marker):
        await self._run(marker, "def", "error")

    async def flooding(self, marker):
        await self._run(marker, "print('x' * 200_000)", "ok", stdout_truncated=True)

    async def out_of_memory(self, marker):
        await self._run(marker, "bytearray(1 << 32)", "limit_exceeded")

    async def timing_out(self, marker):
        await self._run(marker, f"await asyncio.sleep({2 * TIMEOUT_SECONDS})", "timeout")
