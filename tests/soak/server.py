"""The server under test, its small disk, and what it holds of the machine."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from mcp_client import TOKENS

from .wire import message, read_message

BUILT = Path(__file__).parent.parent.parent / "runner/src/policy/builtin"
TIMEOUT_SECONDS = 8

CONFIG = """\
python = {python}
isolation = "{isolation}"
audit.path = "disk/audit.jsonl"
http.tokens = {{ alice.variable = "alice", bob.variable = "bob" }}

[limits]
timeout_seconds = {timeout}
approval_timeout_seconds = {timeout}
# Also how long an outcome that was cut is kept for its link. At rest, none is left.
session_idle_seconds = {timeout}
concurrent_runs = 128
sessions = 128
stdout_bytes = 65_536

[tools.http.note]
allow = [{{ url = "{ledger}/note" }}, {{ url = "{ledger}/hold" }}]

[tools.http.pay]
allow = [{{ url = "{ledger}/pay" }}]
requires_approval = true

[policies.approval]
settings = {{ ask = "per-call" }}

[policies.team]
component = "team.wasm"

[policies.imports]
settings = {{ deny = ["{denied}"] }}
"""


class Server:
    def __init__(self, folder, ledger, options):
        self.folder, self.disk = folder, folder / "disk"
        self.config, self.component = folder / "codeward.toml", folder / "team.wasm"
        self._settings = {
            "ledger": ledger,
            "isolation": options.isolation,
            "timeout": TIMEOUT_SECONDS,
        }
        self._threads = options.threads

    def config_denying(self, module):
        return CONFIG.format(python=json.dumps(sys.executable), denied=module, **self._settings)

    async def __aenter__(self):
        self.disk.mkdir()
        (self.folder / "tmp").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "soak", self.disk], check=True)
        self.config.write_text(self.config_denying("random"))
        shutil.copy(BUILT / "environ.wasm", self.component)
        private = {"TMPDIR": self.folder / "tmp", "XDG_CACHE_HOME": self.folder / "cache"}
        command = [os.environ["CODEWARD_BIN"], "mcp", "--config", self.config]
        command += ["--threads", str(self._threads)]
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*command, "--http", "127.0.0.1:0"], env={**TOKENS, **private}, stderr=log
            )
        while '"listening"' not in (log := (self.folder / "log").read_text()):
            assert self.process.poll() is None, log
            await asyncio.sleep(0.05)
        [line] = [line for line in log.splitlines() if '"listening"' in line]
        self.port = int(json.loads(line)["url"].split(":")[2].removesuffix("/mcp"))
        return self

    async def __aexit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        subprocess.run(["umount", "--lazy", self.disk], check=True)
        if failure:
            print((self.folder / "log").read_text()[-4000:], file=sys.stderr)

    async def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return await asyncio.to_thread(self.process.wait, 60)

    async def get(self, path):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(message(f"GET {path} HTTP/1.1", {"Host": f"127.0.0.1:{self.port}"}))
        _, body = await read_message(reader)
        writer.close()
        return body.decode()

    def rotate_log(self):
        """Returns the lines of the file that was rotated last time, which is finished by now."""
        current, rotated, lines = self.disk / "audit.jsonl", self.disk / "audit.jsonl.1", []
        if rotated.exists():
            lines = rotated.read_bytes().splitlines(keepends=True)
            rotated.unlink()
        with contextlib.suppress(FileNotFoundError):
            current.rename(rotated)
        return lines

    def processes(self):
        """Every other process in this namespace, with its parent."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, parent = stat.read_text().rpartition(")")[2].split()[:2]
                pid, parent = int(stat.parent.name), int(parent)
                if (state, parent) == ("Z", 1) and pid != self.process.pid:
                    os.waitpid(pid, os.WNOHANG)  # As the namespace's init, we inherit orphans.
                elif pid != 1:
                    parents[pid] = parent
        return parents

    def threads(self):
        return len(os.listdir(f"/proc/{self.process.pid}/task"))

    def holdings(self):
        processes = self.processes()
        lasting = {self.process.pid, *processes.values()} & processes.keys()
        others = lasting - {self.process.pid}
        return {
            "runner's memory, MB": megabytes(lasting - others),
            "template's memory, MB": megabytes(others),
            "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in lasting),
            "processes": len(processes),
            "scratch entries": len(list(self.folder.glob("tmp/*/**/*"))),
        }


def megabytes(pids):
    """Resident memory, without the pages of files."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().split("\n")]
    return round(sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024)
