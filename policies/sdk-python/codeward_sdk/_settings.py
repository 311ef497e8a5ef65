"""Reads settings into a dataclass, and refuses those of another name or type."""

import dataclasses
import types
import typing
from typing import Any


def convert(value: object, hint: Any, path: str = "") -> Any:
    """Returns the JSON `value` as the type `hint`, or raises `ValueError`."""
    origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in (Any, object):
        return value
    if origin in (typing.Union, types.UnionType):
        for choice in inner:
            try:
                return convert(value, choice, path)
            except ValueError:
                pass
    elif origin is typing.Literal:
        if value in inner:
            return value
    elif dataclasses.is_dataclass(hint) and isinstance(value, dict):
        return _record(value, hint, f"{path}." if path else "")
    elif origin in (list, set, frozenset) and isinstance(value, list):
        return origin(convert(item, inner[0] if inner else Any, path) for item in value)
    elif origin is dict and isinstance(value, dict):
        each = inner[1] if inner else Any
        return {key: convert(item, each, f"{path}.{key}") for key, item in value.items()}
    elif type(value) is hint or (hint is float and type(value) is int):
        return value
    raise ValueError(f"`{path}`: expected {hint if inner else hint.__name__}, not {value!r}")


def _record(values: dict[str, object], record: Any, prefix: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(record) if field.init}
    for name in values.keys() - fields.keys():
        known = ", ".join(f"`{known}`" for known in fields) or "none"
        raise ValueError(f"unknown setting `{prefix}{name}`; the settings are: {known}")
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"the setting `{prefix}{name}` is missing")
    hints = typing.get_type_hints(record)
    return record(
        **{key: convert(value, hints[key], prefix + key) for key, value in values.items()}
    )
