"""The server behind the tools, on loopback. It counts each call, by its path."""

import asyncio
import contextlib
from collections import Counter

from .wire import message, read_message


class Ledger:
    """Answers `note/...` and `pay/...` with their path. `hold/...` is never answered."""

    def __init__(self):
        self.calls = Counter()
        self.holds = {}
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.hang_up()

    def hang_up(self):
        """The runner keeps idle connections, which would count among its descriptors."""
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                request, _ = await read_message(reader)
                path = request.split()[1][1:]
                self.calls[path] += 1
                if not path.startswith("hold/"):
                    plain = {"Content-Type": "text/plain"}
                    writer.write(message("HTTP/1.1 200 OK", plain, path.encode()))
                elif path in self.holds:
                    self.holds.pop(path).set_result(None)
        self._writers.remove(writer)
        writer.close()
