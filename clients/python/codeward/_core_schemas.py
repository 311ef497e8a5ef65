"""Changes to pydantic's core schemas, so that every model writes a type in the same way, and types
that pydantic does not know cross too."""

from __future__ import annotations

import base64
import datetime
import enum
import math
from collections.abc import Callable, Iterator, ValuesView
from typing import Any

from pydantic_core import PydanticCustomError, PydanticSerializationUnexpectedValue
from pydantic_core import core_schema as core

from ._values import float_name, plain

# The keys under which a schema holds others: one, a list or a table of them.
_PARTS = frozenset(
    "arguments_schema choices computed_fields definitions extras_schema fields items_schema "
    "json_schema keys_schema lax_schema python_schema return_schema schema steps strict_schema "
    "values_schema".split()
)
# Keys by which a schema of a plain kind changes a value.
_CHANGING = frozenset(
    "serialization serialization_alias serialization_exclude serialization_exclude_if "
    "strip_whitespace to_lower to_upper validation_alias".split()
)
_TEMPORAL: dict[str, type] = {
    "datetime": datetime.date,
    "date": datetime.date,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
}


class Side(enum.Enum):
    """Its value is pydantic's mode for it."""

    ARGUMENTS = "validation"
    ANSWER = "serialization"


class CannotCross(TypeError):
    """No JSON stands for the values of a type."""


def adapt(schema: Any, side: Side) -> Any:
    """A changed copy of a core schema, or of a list or table of them."""
    if isinstance(schema, list | tuple):
        return type(schema)(adapt(each, side) for each in schema)
    if not isinstance(schema, dict):
        return schema
    if not isinstance(schema.get("type"), str):
        return {key: adapt(each, side) for key, each in schema.items()}
    if _manages_itself(schema, side):
        return schema
    if schema["type"] == "model" and side is Side.ANSWER and _is_only_a_base(schema["cls"]):
        schema = core.any_schema(ref=schema.get("ref"))
    elif schema["type"] == "union":
        schema = _without_bytes_beside_text(schema)
    elif schema["type"] == "json-or-python":  # The other half only repeats it.
        schema = {**schema, "python_schema": schema["json_schema"]}
        if schema["json_schema"]["type"] == "list":  # `Sequence`, whose serialiser has own parts.
            schema.pop("serialization", None)
    copy = {key: adapt(each, side) if key in _PARTS else each for key, each in schema.items()}
    if copy["type"] == "is-instance":
        changed = _foreign(copy["cls"], side)
    else:
        changed = _for_arguments(copy) if side is Side.ARGUMENTS else _for_answers(copy)
    if changed is not copy and "ref" in copy:
        changed["ref"] = copy.pop("ref")
    return changed


def features(schema: Any, definitions: list[Any]) -> set[str]:
    """The kinds of schema that an adapted one uses, and the keys by which they change values."""
    by_ref, found = {each["ref"]: each for each in definitions}, set()
    waiting = [schema]
    while waiting:
        for each in _schemas_in(waiting.pop()):
            found.add(each["type"])
            waiting.append(by_ref.pop(each.get("schema_ref"), None))
            if not each.get("metadata", {}).get("is_for_odd_values"):
                found |= _CHANGING.intersection(key for key in each if each[key])
            if each.get("keys_schema", {"type": "str"})["type"] not in ("str", "any"):
                found.add("keys_schema")
            waiting += [each[key] for key in _PARTS.intersection(each)]
    return found


def _schemas_in(held: Any) -> Iterator[dict[str, Any]]:
    if isinstance(held, dict) and isinstance(held.get("type"), str):
        yield held
    elif isinstance(held, dict | list | tuple):
        for each in held.values() if isinstance(held, dict) else held:
            yield from _schemas_in(each)


def _manages_itself(schema: dict[str, Any], side: Side) -> bool:
    """Whether the application's own code decides what the JSON of this type is."""
    if schema.get("custom_init") and side is Side.ARGUMENTS:
        return True
    # Such as `Base64Bytes`, which would be decoded twice.
    wraps_bytes = schema["type"] == "function-after" and schema["schema"]["type"] == "bytes"
    return "serialization" in schema and (wraps_bytes or schema["type"] == "bytes")


def _is_only_a_base(model: Any) -> bool:
    """Written as a class without fields, such as `BaseModel`, any subclass would be empty."""
    return not getattr(model, "__pydantic_fields__", None)


def _without_bytes_beside_text(union: dict[str, Any]) -> dict[str, Any]:
    """Nothing would tell base64 from other text."""
    kinds = [(each[0] if isinstance(each, tuple) else each)["type"] for each in union["choices"]]
    kept = [each for each, kind in zip(union["choices"], kinds, strict=True) if kind != "bytes"]
    return {**union, "choices": kept} if "str" in kinds else union


def _foreign(kind: Any, side: Side) -> Any:
    """For a class that pydantic does not know."""
    library, name = kind.__module__.partition(".")[0], kind.__name__
    bases = {base.__name__ for base in kind.__mro__}
    anything = adapt(core.any_schema(), side)
    build: Callable[[Any], Any] = kind
    wire: Any
    if library in ("pandas", "polars", "pyarrow") and name in ("DataFrame", "Table"):
        wire = core.list_schema(core.dict_schema(core.str_schema(), anything))
        build = getattr(kind, "from_pylist", kind)
    elif library in ("pandas", "polars") and name == "Series":
        wire = anything
    elif library == "numpy" and name == "ndarray":
        wire, build = core.list_schema(anything), __import__("numpy").array
    elif "datetime" in bases:
        wire = adapt(core.datetime_schema(), side)
    elif bases & {"float", "floating"}:
        wire = adapt(core.float_schema(), side)
    elif bases & {"int", "integer"}:
        wire = core.int_schema()
    elif "bool" in bases:
        wire = core.bool_schema()
    elif "str" in bases:
        wire = core.str_schema()
    elif "dict" in bases:
        wire = core.dict_schema(core.str_schema(), anything)
    elif "list" in bases:
        wire = core.list_schema(anything)
    elif library == "collections" and issubclass(list, kind):
        wire, build = core.list_schema(anything), list
    elif kind is Iterator:
        wire, build = adapt(core.generator_schema(core.any_schema()), side), iter
    elif kind is bytearray:
        wire = adapt(core.bytes_schema(), side)
    else:
        raise CannotCross(f"JSON cannot hold a value of type {name}")
    return wire if side is Side.ANSWER else core.no_info_after_validator_function(build, wire)


def _for_arguments(schema: dict[str, Any]) -> Any:
    if schema["type"] == "bytes":
        return core.no_info_before_validator_function(_from_base64, _as_base64(schema))
    if schema["type"] == "generator":  # It would be checked only as the tool reads it.
        return core.list_schema(schema.get("items_schema"))
    if schema["type"] == "literal":
        members = {each.value: each for each in schema["expected"] if isinstance(each, enum.Enum)}
        if members:
            return core.no_info_before_validator_function(lambda v: members.get(v, v), schema)
    return schema


def _for_answers(schema: dict[str, Any]) -> Any:
    kind = schema["type"]
    if "serialization" in schema:
        return schema
    if kind == "bytes":
        _write_with(_as_base64(schema), (bytes, bytearray, memoryview), _to_base64)
    elif kind in _TEMPORAL:
        _write_with(schema, _TEMPORAL[kind], plain)
    elif kind == "list" and features(schema, []) & {"bytes", "definition-ref"}:
        schema["metadata"] = {**schema.get("metadata", {}), "is_for_odd_values": True}
        schema["serialization"] = core.wrap_serializer_function_ser_schema(_as_list)
    elif kind == "nullable" and schema["schema"].get("metadata", {}).get("is_for_odd_values"):
        if schema["schema"]["type"] == "float":  # NaN is how a table says that a cell is empty.
            _write_with(schema["schema"], float | int, plain)
    elif kind in ("any", "float"):
        schema["metadata"] = {**schema.get("metadata", {}), "is_for_odd_values": True}
        _write_with(schema, *((object, plain) if kind == "any" else (float | int, _float)))
    return schema


def _write_with(schema: dict[str, Any], kinds: Any, write: Callable[[Any], Any]) -> None:
    def serialize(value: Any) -> Any:
        if not isinstance(value, kinds):  # A union then tries its next option.
            raise PydanticSerializationUnexpectedValue("it is of another type")
        return write(value)

    schema["serialization"] = core.plain_serializer_function_ser_schema(serialize)


def _as_list(value: Any, write: Callable[[Any], Any]) -> Any:
    """Given a tuple for a list, pydantic would forget the items' type, and write bytes as UTF-8."""
    return write(list(value) if isinstance(value, tuple | set | ValuesView | Iterator) else value)


def _float(value: float) -> float | str:
    return value if isinstance(value, int) or math.isfinite(value) else float_name(value)


def _as_base64(schema: dict[str, Any]) -> Any:
    schema["metadata"] = {**schema.get("metadata", {}), "is_base64": True}
    return schema


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _from_base64(text: Any) -> Any:
    try:
        return base64.b64decode(text, validate=True) if isinstance(text, str) else text
    except ValueError:
        raise PydanticCustomError("base64", "Input should be bytes") from None
