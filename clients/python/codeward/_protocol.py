"""The messages of `codeward serve`: JSON-RPC 2.0, one a line. Nothing here reads or writes."""

from __future__ import annotations

import dataclasses
import decimal
import json
from typing import Any

from . import _errors

Message = dict[str, Any]

_ERRORS: dict[int, type[_errors.CodewardError]] = {
    -32700: _errors.InvalidRequest,
    -32600: _errors.InvalidRequest,
    -32602: _errors.InvalidRequest,
    -32001: _errors.UnknownSession,
    -32002: _errors.Busy,
    -32003: _errors.Unavailable,
}
_TOOL_FAILED = -32000


def _record_as_object(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):  # pydantic
        return value.model_dump(mode="json")
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


# A cycle ends in RecursionError, which is caught; looking for one would slow every large payload.
encode = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, check_circular=False, default=_record_as_object
).encode
_parse = json.JSONDecoder().raw_decode


def _long_integer(digits: str) -> int:
    """Read an integer past the interpreter's limit on digits, in less than quadratic time."""
    if len(digits) <= 640:  # The lowest that the limit can be set.
        return int(digits)
    if digits[0] == "-":
        return -_long_integer(digits[1:])
    half = len(digits) // 2
    scale: int = 10**half
    return _long_integer(digits[:-half]) * scale + _long_integer(digits[-half:])


def _encode_long_integers(value: Any) -> str:
    """`encode`, slowly, without lifting the limit on digits for the whole host."""
    if type(value) is int:
        return str(decimal.Decimal(value))
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_encode_long_integers, value)) + "]"
    if isinstance(value, dict):
        pairs = (encode({key: 0})[1:-2] + _encode_long_integers(v) for key, v in value.items())
        return "{" + ",".join(pairs) + "}"
    return encode(value)


def decode(line: bytes) -> Message:
    """Parse one message."""
    text = line.decode()
    try:
        message: Message = _parse(text)[0]
    except ValueError:
        message = json.loads(text, parse_int=_long_integer)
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


def answer(identifier: int, value: Any) -> bytes:
    """The answer to a request of the runner; a failure if JSON cannot hold the value."""
    try:
        try:
            text = encode(value)
        except ValueError as error:
            if "int_max_str_digits" not in str(error):
                raise
            text = _encode_long_integers(value)
        return f'{{"jsonrpc":"2.0","id":{identifier},"result":{text}}}\n'.encode()
    except Exception as error:
        return failure(identifier, _errors.ToolError(f"the tool's answer is not JSON: {error}"))


def failure(identifier: int, error: BaseException) -> bytes:
    """The answer to a tool call that raised."""
    text = str(error)
    if not isinstance(error, _errors.ToolError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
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
