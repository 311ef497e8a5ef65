"""Any value as a result: JSON where it has a form, and text where it has none."""

from __future__ import annotations

import sys

from .tables import library_form
from .values import convert, encode, encode_as_it_is, without_surrogates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_DEPTH = 99
# Common JSON readers refuse a longer number. Up to this many bits, an integer is never longer.
_MAX_DIGITS = 4300
_PLAIN_BITS = 14_284
_DIGITS_PER_BIT = 0.30102


class TooLarge(Exception):
    """Holds the size in bytes."""


def encode_readably(value: object, limit: int, show: Callable[[object], str | None]) -> bytes:
    """`show` gives the name of a file for a part that is a chart."""
    payload = _encode_plain(value) or encode(_Readable(limit, show).form(value))
    if len(payload) > limit:
        raise TooLarge(len(payload))
    return payload


def _encode_plain(value: object) -> bytes | None:
    """Gives up on a long integer too, even if the code has lifted CPython's cap on digits."""
    cap = sys.get_int_max_str_digits() if hasattr(sys, "get_int_max_str_digits") else _MAX_DIGITS
    try:
        if cap != _MAX_DIGITS:
            sys.set_int_max_str_digits(_MAX_DIGITS)
        return encode_as_it_is(value)
    except MemoryError:
        raise
    except Exception:
        return None
    finally:
        if cap != _MAX_DIGITS:
            sys.set_int_max_str_digits(cap)


class _Readable:
    """Makes any value one that `encode` takes."""

    def __init__(self, limit: int, show: Callable[[object], str | None]) -> None:
        self._limit = limit
        self._show = show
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
        if id(value) in self._enclosing or len(self._enclosing) >= _MAX_DEPTH:
            return "..."
        self._enclosing.add(id(value))
        try:
            if isinstance(value, dict):
                items = {self._key(key): self.form(item) for key, item in value.items()}
                return items if len(items) == len(value) else _text(value)
            if type(value).__module__.startswith("matplotlib.") and (file := self._show(value)):
                return file  # Its containers of bars are tuples.
            if isinstance(value, (list, tuple)):
                return [self.form(item) for item in value]
            if isinstance(value, (set, frozenset)):
                return [self.form(item) for item in _in_order(value)]
            if (other := library_form(value)) is not value:
                return self.form(other)
            try:
                return self.form(convert(value))
            except TypeError:
                return self._show(value) or _text(value)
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
        if isinstance(key, tuple) and isinstance(plain, list):
            return _text(tuple(plain))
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
