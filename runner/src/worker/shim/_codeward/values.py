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
# Common JSON readers refuse a longer number. Up to this many bits, an integer is never longer.
_MAX_DIGITS = 4300
_PLAIN_BITS = 14_284
_DIGITS_PER_BIT = 0.30102


class TooLarge(Exception):
    """Holds the size in bytes."""


class _Decoding:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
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


def encode_readably(value: object, limit: int) -> bytes:
    """Like `encode`, but a part that has no JSON form becomes text."""
    payload = _encode_plain(value) or encode(_Readable(limit).form(value))
    if len(payload) > limit:
        raise TooLarge(len(payload))
    return payload


def _encode_plain(value: object) -> bytes | None:
    """Gives up on a long integer too, even if the code has lifted CPython's cap on digits."""
    cap = sys.get_int_max_str_digits() if hasattr(sys, "get_int_max_str_digits") else _MAX_DIGITS
    try:
        if cap != _MAX_DIGITS:
            sys.set_int_max_str_digits(_MAX_DIGITS)
        return "".join(_chunks(value, 0)).encode()
    except MemoryError:
        raise
    except Exception:
        return None
    finally:
        if cap != _MAX_DIGITS:
            sys.set_int_max_str_digits(cap)


class _Readable:
    """Makes any value one that `encode` takes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._long_digits = 0
        self._enclosing: set[int] = set()

    def form(self, value: Any) -> object:
        if value is None:
            return None
        if isinstance(value, int):
            return value if value.bit_length() <= _PLAIN_BITS else self._long(value)
        if isinstance(value, str):
            return without_surrogates(value)
        if isinstance(value, float):
            return value if value - value == 0 else float.__repr__(value)
        if id(value) in self._enclosing or len(self._enclosing) >= MAX_DEPTH:
            return "..."
        self._enclosing.add(id(value))
        try:
            if isinstance(value, dict):
                items = {self._key(key): self.form(item) for key, item in value.items()}
                return items if len(items) == len(value) else _text(value)
            if isinstance(value, (list, tuple)):
                return [self.form(item) for item in value]
            if isinstance(value, (set, frozenset)):
                return [self.form(item) for item in _in_order(value)]
            return self.form(_convert(value))
        except (MemoryError, TooLarge):
            raise
        except Exception:
            return _text(value)
        finally:
            self._enclosing.remove(id(value))

    def _key(self, key: object) -> str:
        """Spells a key as `encode` does, where that can."""
        plain = self.form(key)
        if isinstance(plain, str):
            return plain
        return _text(key) if isinstance(plain, (list, dict)) else encode(plain).decode()

    def _long(self, number: int) -> int | str:
        self._long_digits += int(number.bit_length() * _DIGITS_PER_BIT)
        if self._long_digits > self._limit:
            raise TooLarge(f"at least {self._long_digits}")
        digits = _digits(abs(number))
        return number if len(digits) <= _MAX_DIGITS else "-" * (number < 0) + digits


def _digits(number: int) -> str:
    """Before CPython 3.12 `str` takes quadratic time, but `decimal` multiplies in nearly linear."""
    import decimal

    exact = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, traps=[decimal.Inexact])
    # Entry n is 2 to the power of (`leaf_bits` << n).
    leaf_bits = 1024
    weights = [decimal.Decimal(1 << leaf_bits)]
    while leaf_bits << len(weights) < number.bit_length():
        weights.append(exact.multiply(weights[-1], weights[-1]))

    def join(part: int, level: int) -> decimal.Decimal:
        if part.bit_length() <= leaf_bits:
            return decimal.Decimal(part)
        high = part >> (leaf_bits << level)
        low = part - (high << (leaf_bits << level))
        return exact.fma(join(high, level - 1), weights[level], join(low, level - 1))

    return str(join(number, len(weights) - 1))


def _in_order(items: set[Any] | frozenset[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=_text)


def _text(value: object) -> str:
    try:
        return without_surrogates(repr(value))
    except Exception:
        return f"<{type(value).__name__} whose repr fails>"


def without_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
