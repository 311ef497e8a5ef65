"""The least that a client of `codeward serve` or `codeward mcp` can do."""

import json
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import codeward

# The Python client's setting, so that both sides of a comparison log alike.
QUIET = {**os.environ, "CODEWARD_LOG": "warn"}


class Rpc:
    """JSON-RPC on a child's standard input and output, from one thread."""

    def __init__(
        self, stage: ExitStack, *arguments: str, tools: Sequence[Callable[..., Any]] = ()
    ) -> None:
        pipe = subprocess.PIPE
        command = [codeward.find_binary(), *arguments]
        child = stage.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=QUIET))
        assert child.stdin and child.stdout
        self._stdin, self._stdout = child.stdin, child.stdout
        # The child ends at the end of its input, and must be able to write until then.
        stage.callback(child.wait)
        stage.callback(self._stdin.close)
        self._tools = {tool.__name__: tool for tool in tools}
        self._sent = 0
        self.pid = child.pid

    def send(self, **message: Any) -> None:
        self._stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._stdin.flush()

    def start(self, method: str, params: dict[str, Any]) -> None:
        self._sent += 1
        self.send(id=self._sent, method=method, params=params)

    def finish(self) -> Any:
        """The result of whichever request ends next."""
        while "method" in (message := json.loads(self._stdout.readline())):
            if message["method"] == "tool.call":
                call = message["params"]
                self.send(id=message["id"], result=self._tools[call["name"]](**call["arguments"]))
        if "error" in message:
            raise RuntimeError(message["error"]["message"])
        return message["result"]

    def request(self, method: str, params: dict[str, Any]) -> Any:
        self.start(method, params)
        return self.finish()
