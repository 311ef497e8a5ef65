"""Python values to and from JSON. `json` itself would import `re`, which doubles start-up time."""

from __future__ import annotations

import _json
import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Decoding:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def is_instance(value: object, module: str, *names: str) -> bool:
    """`isinstance`, without importing a module that the code never used."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, n, ())) for n in names)


def convert(value: Any) -> object:
    """The one JSON form of a value that JSON has no type for."""
    if is_instance(value, "enum", "Enum"):
        return value.value
    if is_instance(value, "datetime", "date", "time"):
        return value.isoformat() if value == value else None  # pandas' NaT is a datetime.
    if is_instance(value, "decimal", "Decimal") or is_instance(value, "uuid", "UUID"):
        return str(value)
    if is_instance(value, "pathlib", "PurePath"):
        return str(value)
    if is_instance(value, "numpy", "ndarray", "generic"):
        # For other kinds `tolist` changes the meaning: it makes some dates integers.
        if value.dtype.kind in "biuUO" or value.dtype.char in "efd":
            return value.tolist()
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


_native: Any = _json
_scan = _native.make_scanner(_Decoding)


def _chunker(default: Callable[[Any], object]) -> Any:
    quote = _native.encode_basestring
    return _native.make_encoder(None, default, quote, None, ":", ",", False, False, False)


_chunks = _chunker(convert)


def _with_any_integer(work: Callable[[Any, int], Any], value: object) -> Any:
    """Calls `work`, and once more if CPython's cap on an integer's digits was in the way."""
    try:
        return work(value, 0)
    except ValueError as error:
        if "int_max_str_digits" not in str(error):
            raise
    cap = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        return work(value, 0)
    finally:
        sys.set_int_max_str_digits(cap)


def decode(payload: bytes) -> Any:
    # Nothing that is made here is garbage, so collecting on the way would be all waste.
    pause = len(payload) > 1 << 14 and gc.isenabled()
    if pause:
        gc.disable()
    try:
        return _with_any_integer(_scan, payload.decode())[0]
    finally:
        if pause:
            gc.enable()


def encode(value: object) -> bytes:
    """Raises for a value that has no exact or documented form."""
    return "".join(_with_any_integer(_chunks, value)).encode()


def encoder(default: Callable[[Any], object]) -> Callable[[object], bytes]:
    """An `encode` that has `default` in place of `convert`."""
    chunks = _chunker(default)
    return lambda value: "".join(_with_any_integer(chunks, value)).encode()


def encode_as_it_is(value: object) -> bytes:
    """Like `encode`, but subject to CPython's cap on an integer's digits."""
    return "".join(_chunks(value, 0)).encode()


def without_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
