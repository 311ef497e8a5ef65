"""Gives a tool's answer the types that its stub shows. `tools/typing/card.rs` describes them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# What a type can hold, at any depth.
WRITTEN, FLOAT, BYTES = 1, 2, 4

_NAMED_FLOATS = ("NaN", "Infinity", "-Infinity")
# By the type of a JSON value, the kinds that it can be besides those that are written as text.
_KINDS: dict[type, tuple[str, ...]] = {
    type(None): ("None",),
    bool: ("bool",),
    int: ("int", "float", "Decimal"),
    float: ("float", "int", "Decimal"),
    str: ("str",),
    list: ("list", "tuple"),
    dict: ("dict",),
}
_DATE = r"(\d{4})-(\d\d)-(\d\d)"
_TIME = r"(\d\d):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(Z|[+-]\d\d(?::?\d\d)?)?"
_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = r"([+-]?)P(?=.)(?:#Y)?(?:0+M)?(?:#W)?(?:#D)?(?:T(?:#H)?(?:#M)?(?:#S)?)?"


class Mismatch(ValueError):
    """A value is not what the tool declared."""


def wanted(holds: int, payload: bytes) -> int:
    """What this answer has that needs converting. Most have nothing."""
    if holds & FLOAT and (b'"NaN"' in payload or b'Infinity"' in payload):
        return holds & (WRITTEN | FLOAT)
    return holds & WRITTEN


class Typing:
    """Makes typed copies, and leaves the JSON value as it is."""

    def __init__(self, types: list[Any], wanted: int) -> None:
        self._types = types
        self._wanted = wanted
        self._fields: dict[int, list[tuple[str, int]]] = {}

    def typed(self, at: int, value: Any, is_choosing: bool = False) -> Any:
        """Types are checked only while choosing among a union's options."""
        kind, holds, detail = self._types[at]
        if is_choosing:
            if not self._may_be(at, value):
                raise Mismatch(f"{value!r:.80} is not a {kind}")
        elif value is None or not holds & self._wanted:
            return value
        if read := _READERS.get(kind):
            try:
                return read(value)
            except (ValueError, TypeError, AttributeError, ArithmeticError):
                raise Mismatch(f"{value!r:.80} is not a {kind}") from None
        if kind == "Union":
            return self._chosen(detail, value, is_choosing)
        if kind == "float" and value in _NAMED_FLOATS:
            return float(value)
        if kind == "list" and type(value) is list:
            return [self.typed(detail, item, is_choosing) for item in value]
        if kind == "tuple" and type(value) is list:
            pairs = zip(detail, value, strict=False)
            return [self.typed(*pair, is_choosing) for pair in pairs] + value[len(detail) :]
        if kind == "dict" and type(value) is dict:
            return self._record(at, value, is_choosing)
        return value

    def _record(self, at: int, value: dict[str, Any], is_choosing: bool) -> dict[str, Any]:
        fields, _, rest = self._types[at][2]
        if at not in self._fields:
            holding = (it for it in fields.items() if self._types[it[1]][1] & self._wanted)
            self._fields[at] = list(holding)
        copy = value.copy()
        for key, part in fields.items() if is_choosing else self._fields[at]:
            if key in value:
                copy[key] = self.typed(part, value[key], is_choosing)
        if rest is not None and (is_choosing or self._types[rest][1] & self._wanted):
            for key in value.keys() - fields.keys():
                copy[key] = self.typed(rest, value[key], is_choosing)
        return copy

    def _chosen(self, options: list[int], value: Any, is_choosing: bool) -> Any:
        likely = [at for at in options if self._may_be(at, value)]
        if len(likely) == 1:
            return self.typed(likely[0], value, is_choosing)
        if not likely and not is_choosing:  # The answer breaks its schema, which is not enforced.
            same_kind = (at for at in options if self._types[at][0] in _KINDS[type(value)])
            return self.typed(next(same_kind, 0), value)
        for at in sorted(likely, key=lambda at: self._distance(at, value)):
            try:
                return self.typed(at, value, True)
            except Mismatch:
                continue
        raise Mismatch(f"{value!r:.80} is none of the types that it may be")

    def _distance(self, at: int, value: Any) -> int:
        """How much would be changed or left unexplained if the value were of this type."""
        kind, _, detail = self._types[at]
        if kind == "dict":
            return len(value.keys() - detail[0].keys())
        if kind in ("str", "Literal", type(value).__name__):
            return 0
        return 2 if kind in ("datetime", "bytes") else 1  # These would take a date's text too.

    def _may_be(self, at: int, value: Any) -> bool:
        """Looks no deeper than a record's keys and tags."""
        kind, _, detail = self._types[at]
        if kind == "Literal":
            return value in detail
        if kind == "dict" and type(value) is dict:
            tags = (it for it in detail[0].items() if self._types[it[1]][0] == "Literal")
            has_tags = all(self._may_be(part, value[key]) for key, part in tags if key in value)
            return has_tags and all(key in value for key in detail[1])
        if type(value) is str and (kind in _READERS or kind == "float"):
            return kind != "float" or value in _NAMED_FLOATS
        return kind in ("Any", "Union") or kind in _KINDS[type(value)]


def _groups(pattern: str, text: str) -> Any:
    import re

    return re.fullmatch(pattern, text.upper()).groups()  # type: ignore[union-attr]


def _clock(hour: str, minute: str, second: str, fraction: str, zone: str) -> tuple[Any, ...]:
    """RFC 3339 has more forms than `fromisoformat` reads before Python 3.11, and a leap second."""
    import datetime

    offset = None
    if zone:
        digits = zone[1:].replace(":", "").ljust(4, "0")
        away = datetime.timedelta(hours=int(digits[:2]), minutes=int(digits[2:]))
        offset = datetime.timezone(-away if zone[0] == "-" else away)
    seconds = 59 if second == "60" else int(second or 0)
    return int(hour), int(minute), seconds, int((fraction or "").ljust(6, "0")[:6]), offset


def _datetime(text: str) -> object:
    import datetime

    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        parts = _groups(f"{_DATE}[T ]{_TIME}", text)
    return datetime.datetime(*map(int, parts[:3]), *_clock(*parts[3:]))  # type: ignore[arg-type]


def _date(text: str) -> object:
    import datetime

    return datetime.date.fromisoformat(text)


def _time(text: str) -> object:
    import datetime

    return datetime.time(*_clock(*_groups(_TIME, text)))


def _timedelta(text: str) -> object:
    """A year is 365 days, as pydantic writes them. Months have no length, so they are refused."""
    from datetime import timedelta

    sign, *numbers = _groups(_DURATION.replace("#", _NUMBER), text)
    years, weeks, days, hours, minutes, seconds = (float(number or 0) for number in numbers)
    size = timedelta(365 * years + days, seconds, minutes=minutes, hours=hours, weeks=weeks)
    return -size if sign == "-" else size


def _decimal(value: object) -> object:
    import decimal

    return decimal.Decimal(str(value))


def _uuid(text: str) -> object:
    import uuid

    return uuid.UUID(text)


def _bytes(text: str) -> bytes:
    import base64

    text = "".join(text.split())
    standard = text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4)
    return base64.b64decode(standard, validate=True)


_READERS: dict[str, Callable[[Any], object]] = {
    "datetime": _datetime,
    "date": _date,
    "time": _time,
    "timedelta": _timedelta,
    "Decimal": _decimal,
    "UUID": _uuid,
    "bytes": _bytes,
}
