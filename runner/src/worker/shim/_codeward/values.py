"""Python values to and from JSON. `json` itself would import `re`, which doubles start-up time."""

from __future__ import annotations

import _json
import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_DEPTH = 99


class _Decoding:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


def _is(value: object, module: str, *names: str) -> bool:
    """`isinstance`, without importing a module that the code never used."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, n)) for n in names)


def _convert(value: Any) -> object:
    """The one JSON form of a value that JSON has no type for."""
    if _is(value, "enum", "Enum"):
        return value.value
    if _is(value, "datetime", "date", "time"):
        return value.isoformat()
    if _is(value, "decimal", "Decimal") or _is(value, "uuid", "UUID"):
        return str(value)
    if _is(value, "pathlib", "PurePath"):
        return str(value)
    if _is(value, "numpy", "ndarray", "generic"):
        # For other kinds `tolist` changes the meaning: it makes some dates integers.
        if value.dtype.kind in "biuUO" or value.dtype.char in "efd":
            return value.tolist()
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


_native: Any = _json
_scan = _native.make_scanner(_Decoding)
_chunks = _native.make_encoder(
    None, _convert, _native.encode_basestring, None, ":", ",", False, False, False
)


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


def encode_readably(value: object) -> bytes:
    """Like `encode`, but a part that has no JSON form becomes text."""
    try:
        return encode(value)
    except MemoryError:
        raise
    except Exception:
        return encode(_readable(value, set()))


def _readable(value: Any, enclosing: set[int]) -> object:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return without_surrogates(value)
    if isinstance(value, float):
        return value if value - value == 0 else float.__repr__(value)
    if id(value) in enclosing or len(enclosing) >= MAX_DEPTH:
        return "..."
    enclosing.add(id(value))
    try:
        if isinstance(value, dict):
            items = {_key(key): _readable(item, enclosing) for key, item in value.items()}
            return items if len(items) == len(value) else _text(value)
        if isinstance(value, (list, tuple)):
            return [_readable(item, enclosing) for item in value]
        if isinstance(value, (set, frozenset)):
            return [_readable(item, enclosing) for item in _in_order(value)]
        return _readable(_convert(value), enclosing)
    except MemoryError:
        raise
    except Exception:
        return _text(value)
    finally:
        enclosing.remove(id(value))


def _in_order(items: set[Any] | frozenset[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=_text)


def _key(key: object) -> str:
    """Spells a key as `encode` does, where that can."""
    plain = _readable(key, set())
    if isinstance(plain, str):
        return plain
    return _text(key) if isinstance(plain, (list, dict)) else encode(plain).decode()


def _text(value: object) -> str:
    try:
        return without_surrogates(repr(value))
    except Exception:
        return f"<{type(value).__name__} whose repr fails>"


def without_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
