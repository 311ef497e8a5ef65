"""The JSON form of a value of which no annotation says anything."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import json
import math
import pathlib
import sys
import uuid
from collections import abc, deque
from typing import Any

_AS_THEY_ARE = frozenset([str, int, bool, type(None)])


class _NoForm(TypeError):
    """Its text quotes no value, so the code may read it."""


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that the application never used."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def float_name(value: float) -> str:
    """What stands for a float that JSON cannot hold."""
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def plain(value: Any) -> Any:
    """The value, made of JSON's own types all the way down. NaN means missing."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else float_name(value)
    if isinstance(value, dict):
        fields = {_key(key): plain(item) for key, item in value.items()}
        if len(fields) < len(value):
            raise _NoForm("it holds two keys that are the same as text")
        return fields
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str | int) and not isinstance(value, enum.Enum):
        return value
    return plain(_simpler(value))


def _key(key: object) -> str:
    key = str(key) if isinstance(key, decimal.Decimal) else plain(key)
    if isinstance(key, list | dict):
        raise _NoForm("it holds a key that is not a string or a number")
    return key if isinstance(key, str) else _encode(key)


def _simpler(value: Any) -> Any:
    """One step towards JSON."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value) if value == value else None  # pandas' NaT is a datetime.
    if isinstance(value, decimal.Decimal):
        return _number(value)
    if isinstance(value, uuid.UUID | pathlib.PurePath):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise _NoForm("it holds bytes where the tool's return annotation does not say `bytes`")
    if hasattr(type(value), "__get_pydantic_core_schema__"):
        return _dump_model(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, abc.Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return _in_order(value)
    if isinstance(value, abc.KeysView | abc.ValuesView | abc.ItemsView | deque | range):
        return list(value)
    return _from_library(value)


def _dump_model(model: Any) -> Any:
    """A pydantic model as it writes itself, but with its numbers still numbers."""
    from pydantic import TypeAdapter

    def merge(written: Any, held: Any) -> Any:
        if isinstance(held, decimal.Decimal) and written == str(held):
            return held
        if isinstance(written, dict) and isinstance(held, dict) and len(written) == len(held):
            pairs = zip(written.items(), held.values(), strict=True)
            return {key: merge(item, other) for (key, item), other in pairs}
        if isinstance(written, list) and isinstance(held, list) and len(written) == len(held):
            return list(map(merge, written, held))
        return written

    own = getattr(model, "__pydantic_serializer__", None) or TypeAdapter(type(model)).serializer
    written = own.to_python(model, mode="json", by_alias=True, fallback=plain)
    return merge(written, own.to_python(model, by_alias=True))


def _in_order(items: abc.Set[Any]) -> list[Any]:
    """A set as a list that is the same in every process, where its items can be compared."""
    try:
        return sorted(items)
    except TypeError:
        return list(items)


def _number(value: decimal.Decimal) -> int | float | str:
    """As text it would sort and add wrongly, so it is a number unless that would lose digits."""
    text = str(value)
    if text.lstrip("-").isdigit():
        return int(value)
    near = float(value)
    return near if not value.is_finite() or decimal.Decimal(repr(near)) == value else text


def _from_library(value: Any) -> Any:
    if _is_instance(value, "numpy", "ndarray") or _is_instance(value, "numpy", "generic"):
        if value.dtype.kind in "mM":  # In nanoseconds, `tolist` would give integers.
            return value.astype(f"{value.dtype.kind}8[us]").tolist()
        if type(simpler := value.tolist()) is not type(value):
            return simpler
    if _is_instance(value, "pandas", "Series"):
        if not _has_labels(value.index):
            return value.tolist()
        return value.to_dict() if value.index.is_unique else list(value.items())
    if _is_instance(value, "pandas", "Index") or _is_instance(value, "polars", "Series"):
        return value.to_list()
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if _is_instance(value, "pandas", "Period") or _is_instance(value, "pandas", "Interval"):
        return str(value)
    if (rows := rows_of(value)) is not value:
        return rows
    raise _NoForm(f"JSON cannot hold a value of type {type(value).__name__}")


def rows_of(value: Any) -> Any:
    """A table as a list of dicts, and any other value as it is."""
    if _is_instance(value, "pandas", "DataFrame"):
        table = value.reset_index() if _has_labels(value.index) else value
        if not table.columns.is_unique:
            raise _NoForm("it holds a table in which two columns have the same name")
        return table.to_dict("records")
    if _is_instance(value, "polars", "DataFrame"):
        return value.to_dicts()
    if _is_instance(value, "pyarrow", "Table"):
        return value.to_pylist()
    return value


def _has_labels(index: Any) -> bool:
    """Whether a pandas index is data, as after `groupby`, and not just the numbers of rows."""
    return bool(index.names != [None] or (len(index) and index.dtype.kind not in "iu"))


# A cycle ends in RecursionError, which is caught; looking for one would slow every large payload.
_encode = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, check_circular=False, default=_simpler
).encode


def encode(value: Any, simplify: abc.Callable[[Any], Any] = plain) -> str:
    """JSON text. `simplify` is the slow way, for a value with NaN or with keys such as dates."""
    try:
        return _encode(value)
    except (TypeError, ValueError) as error:
        if not str(error).startswith(("Out of range float", "keys must be")):
            raise
    return _encode(simplify(value))


def why_not_json(error: BaseException) -> str | None:
    """Why `encode` failed, in words that quote no value. None if a serialiser raised the error."""
    if isinstance(error, _NoForm):
        return str(error)
    if isinstance(error, RecursionError):
        return "it holds itself, or is nested too deeply"
    if type(error) is ValueError and "int_max_str_digits" in str(error):
        return f"it holds an integer of more than {sys.get_int_max_str_digits()} digits"
    return why_not_json(error.__cause__) if error.__cause__ else None
