"""The messages of `codeward serve`: JSON-RPC 2.0, one a line. Nothing here reads or writes."""

from __future__ import annotations

import decimal
import json
from typing import Any

from . import _errors
from ._values import encode

Message = dict[str, Any]

_ERRORS: dict[int, type[_errors.CodewardError]] = {
    -32700: _errors.InvalidRequest,
    -32600: _errors.InvalidRequest,
    -32602: _errors.InvalidRequest,
    -32001: _errors.UnknownSession,
    -32002: _errors.Busy,
    -32003: _errors.Unavailable,
    -32004: _errors.UnknownToolset,
    -32005: _errors.NotPaused,
}
_TOOL_FAILED = -32000
GREETING = "cancel", '"run":0'
"""The request that takes least work. Its answer shows that the runner has started."""
NO_MESSAGE = "wrote something that is no JSON-RPC message"
# Python's own default. Converting an integer takes time that grows with the square of its digits.
_INTEGER_DIGITS = 4300
_parse = json.JSONDecoder().raw_decode


def _integer_or_text(digits: str) -> int | str:
    # `Decimal` is exempt from the interpreter's limit, which the application may have lowered.
    return int(decimal.Decimal(digits)) if len(digits.lstrip("-")) <= _INTEGER_DIGITS else digits


def decode(line: bytes) -> Message:
    """Parse one message."""
    text = line.decode()
    try:
        message: Message = _parse(text)[0]
    except ValueError:
        message = json.loads(text, parse_int=_integer_or_text)
    if not isinstance(message, dict):
        raise ValueError("a message must be an object")
    return message


def request(identifier: int, method: str, members: str) -> bytes:
    """A request whose parameters are the given members of a JSON object."""
    line = f'{{"jsonrpc":"2.0","id":{identifier},"method":"{method}","params":{{{members}}}}}\n'
    return line.encode()


def cancellation(run: int) -> bytes:
    """A notification that cancels a run, whose own response then says so."""
    return b'{"jsonrpc":"2.0","method":"cancel","params":{"run":%d}}\n' % run


def answer(identifier: int, result: str) -> bytes:
    """The answer to a request of the runner, whose result is JSON text."""
    return f'{{"jsonrpc":"2.0","id":{identifier},"result":{result}}}\n'.encode()


def failure(identifier: int, text: str) -> bytes:
    """The answer to a request of the runner that failed."""
    # A lone surrogate, as in a file name that is not UTF-8, is not text to the runner.
    detail = {"code": _TOOL_FAILED, "message": text.encode(errors="backslashreplace").decode()}
    return f'{{"jsonrpc":"2.0","id":{identifier},"error":{encode(detail)}}}\n'.encode()


def result_of(response: Message) -> Any:
    """The result in a response, or its error raised."""
    if "error" in response:
        error = response["error"]
        raise _ERRORS.get(error["code"], _errors.CodewardError)(error["message"])
    return response["result"]


class Lines:
    """Cuts a stream into lines, copying each byte once however the stream arrives."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes."""
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        return lines
