"""A plain JSON-RPC client of `codeward serve`, which keeps the protocol in sight."""

import itertools
import json
import queue
import resource
import subprocess
import tempfile
import threading
import time
from pathlib import Path

VALIDATORS_OFF = "".join(
    f'[policies.{name}]\nmode = "off"\n' for name in ("imports", "environ", "reflection")
)


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


def fail():
    raise RuntimeError("the tool broke")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]


def few_descriptors():
    """For `preexec_fn`: the runner can then have only two workers in use."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))


def hold_workers(client):
    """Returns once two runs have workers, which they keep while the client does not answer."""
    for _ in range(2):
        client.start("execute", code="await echo()", tools=[{"name": "echo"}])
    return [client.receive(), client.receive()]


class ServeClient:
    """`handlers` answers tool calls and `approve` approvals; `seen` keeps what the runner sent."""

    def __init__(self, command, **options):
        self._log = tempfile.NamedTemporaryFile("a")
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, **options
        )
        self.handlers = {"echo": lambda value: value, "fail": fail}
        self.approve = lambda request: False
        self.seen = []
        self._ids = itertools.count(1)
        self._inbox = queue.Queue()
        self._answers = {}
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._inbox.put(line)
        self._inbox.put(None)

    def log(self):
        with open(self._log.name) as log:
            return log.read()

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def receive(self):
        line = self._inbox.get(timeout=120)
        assert line is not None, f"the runner ended: {self.log()}"
        return json.loads(line)

    def start(self, method, **params):
        request = next(self._ids)
        self.send(id=request, method=method, params=params)
        return request

    def wait(self, request):
        while request not in self._answers:
            self.handle(self.receive())
        answer = self._answers.pop(request)
        if "error" in answer:
            raise RpcError(answer["error"])
        return answer["result"]

    def handle(self, message):
        if "method" not in message:
            self._answers[message["id"]] = message
            return
        self.seen.append(message)
        params = message["params"]
        if message["method"] == "approval.request":
            said = self.approve(params)
            self.send(id=message["id"], result=said if type(said) is dict else {"approved": said})
        elif message["method"] == "tool.call":
            try:
                answer = {"result": self.handlers[params["name"]](**params["arguments"])}
            except Exception as error:
                answer = {"error": {"code": 1, "message": str(error)}}
            self.send(id=message["id"], **answer)

    def request(self, method, **params):
        return self.wait(self.start(method, **params))

    def execute(self, code, **params):
        return self.request("execute", code=code, **params)

    def check(self, code, **params):
        return self.request("check", code=code, **params)

    def close(self):
        try:
            self.process.stdin.close()
            self.process.wait(timeout=10)
        except (OSError, subprocess.TimeoutExpired):
            self.process.kill()
            self.process.wait()
