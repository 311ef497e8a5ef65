"""JSON Schemas from annotations, and the conversions that give a tool what it annotated."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import sys
import types
import typing
import uuid
from collections import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ._errors import BadArgument, ToolError
from ._process import log

Schema = dict[str, Any]
Convert = Callable[[Any], Any]

_JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}


def _timestamp(text: str) -> datetime.datetime:
    # Python 3.10 does not read the usual "Z".
    return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))


def _checked(convert: Convert, what: str) -> Convert:
    """A conversion of the standard library's, which can fail only through the value given."""

    def read(value: Any) -> Any:
        try:
            return convert(value)
        except (TypeError, ValueError, ArithmeticError):
            raise BadArgument(f"{value!r:.100} is not {what}") from None

    return read


def _validated(model: Any) -> Convert:
    def read(value: Any) -> Any:
        try:
            return model.model_validate(value)
        except ValueError as error:
            if mistake := as_bad_argument(error):
                raise mistake from error
            raise

    return read


def as_bad_argument(error: BaseException | None) -> BadArgument | None:
    """What the code may read of pydantic's `ValidationError`; None for any other exception."""
    pydantic = sys.modules.get("pydantic_core")
    if pydantic is None or not isinstance(error, pydantic.ValidationError):
        return None
    problems = []
    for problem in error.errors():
        raised, why = problem.get("ctx", {}).get("error"), problem["msg"]
        if isinstance(raised, BaseException) and not isinstance(raised, ToolError):
            # A validator is the application's code, so its text is as private as a tool's.
            log.warning("a validator of %s refused an argument", error.title, exc_info=raised)
            why = f"refused by a validator ({type(raised).__name__})"
        problems.append(": ".join([*map(str, problem["loc"]), why]))
    return BadArgument("; ".join(problems))


# Types that travel as strings: their JSON Schema format, and how to read them.
_WRITTEN_AS_TEXT: dict[type, tuple[str, Convert]] = {
    datetime.datetime: ("date-time", _timestamp),
    datetime.date: ("date", datetime.date.fromisoformat),
    datetime.time: ("time", datetime.time.fromisoformat),
    uuid.UUID: ("uuid", uuid.UUID),
    decimal.Decimal: ("decimal", decimal.Decimal),
    pathlib.Path: ("path", pathlib.Path),
}

# The names that `annotated_types` and pydantic's `Field` give to bounds.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class Shape(NamedTuple):
    """An annotation's schema, and how to rebuild a value from JSON unless it is JSON already."""

    schema: Schema
    convert: Convert | None = None

    def read(self, value: Any) -> Any:
        return self.convert(value) if self.convert else value


def of_parameters(function: Callable[..., Any], parameters: list[inspect.Parameter]) -> Shape:
    """The shape of an object that holds these parameters of `function`."""
    builder, scope = _Builder(), _scope_of(function)
    members, required, rest = {}, [], None
    for parameter in parameters:
        shape = builder.shape(_resolve(parameter.annotation, scope))
        if parameter.kind is parameter.VAR_KEYWORD:
            rest = shape
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            members[parameter.name] = _with_default(shape, parameter.default)
            if parameter.default is parameter.empty:
                required.append(parameter.name)
    schema, convert = _object(members, required, rest)
    return Shape(
        {**schema, "$defs": builder.definitions} if builder.definitions else schema, convert
    )


def spelt(function: Callable[..., Any], annotation: Any) -> str | None:
    """An annotation of `function` as a model should read it, with the keys of records spelt out."""
    schema = _Builder().shape(_resolve(annotation, _scope_of(function))).schema
    return _spell(schema) if schema else None


def _spell(schema: Schema) -> str:
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_spell, schema["anyOf"]))
    if "properties" in schema:
        keys = (f"{key!r}: {_spell(value)}" for key, value in schema["properties"].items())
        return "{" + ", ".join(keys) + "}"
    if "prefixItems" in schema:
        return "[" + ", ".join(map(_spell, schema["prefixItems"])) + "]"
    if schema.get("items"):
        return f"list[{_spell(schema['items'])}]"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"dict[str, {_spell(schema['additionalProperties'])}]"
    names = (kind.__name__ for kind, name in _JSON_TYPES.items() if name == schema.get("type"))
    return next(names, "Any").replace("NoneType", "None")


def _scope_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(function, "__globals__", vars(module) if module else {})


def _resolve(annotation: Any, scope: dict[str, Any]) -> Any:
    """Evaluate one annotation. A name imported only for type checkers leaves it open."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["value"]
    except (NameError, AttributeError):
        return Any


def _hints(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except (NameError, AttributeError):
        scope = _scope_of(kind)
        return {name: _resolve(hint, scope) for name, hint in kind.__annotations__.items()}


def _with_default(shape: Shape, default: Any) -> Shape:
    if (
        default is None
        or type(default) in (str, int, bool)
        or (type(default) is float and abs(default) < float("inf"))
    ):
        return shape._replace(schema={**shape.schema, "default": default})
    return shape


def _object(members: Mapping[str, Shape], required: list[str], rest: Shape | None = None) -> Shape:
    schema = {
        "type": "object",
        "properties": {name: shape.schema for name, shape in members.items()},
        "required": required,
        "additionalProperties": (rest.schema or True) if rest else False,
    }
    others = rest or Shape({})
    if not any(shape.convert for shape in (*members.values(), others)):
        return Shape(schema)

    def convert(value: dict[str, Any]) -> dict[str, Any]:
        converted = {}
        for key, item in value.items():
            try:
                converted[key] = members.get(key, others).read(item)
            except BadArgument as mistake:
                raise BadArgument(f"{key}: {mistake}") from mistake.__cause__
        return converted

    return Shape(schema, convert)


def _union(options: list[Shape]) -> Shape:
    schema = {"anyOf": [option.schema for option in options]}
    if not any(option.convert for option in options):
        return Shape(schema)

    def convert(value: Any) -> Any:
        exact = _JSON_TYPES[type(value)]
        near = {"integer": "number", "number": "integer"}.get(exact)
        failure: Exception | None = None
        for kinds in ((exact, None), (near,)):
            for option in options:
                listed = value in option.schema.get("enum", [value])
                if listed and option.schema.get("type") in kinds:
                    try:
                        return option.read(value)
                    except (BadArgument, TypeError, ValueError, ArithmeticError) as error:
                        failure = failure or error
        raise failure or BadArgument(f"{value!r:.100} is none of the types that the tool takes")

    return Shape(schema, convert)


def _annotated(shape: Shape, notes: abc.Iterable[Any]) -> Shape:
    schema = dict(shape.schema)
    for note in notes:
        description = note if isinstance(note, str) else getattr(note, "description", None)
        if isinstance(description, str):
            schema["description"] = description
        for bound in (note, *getattr(note, "metadata", ())):
            for name, keyword in _BOUNDS.items():
                if isinstance(limit := getattr(bound, name, None), int | float):
                    schema[keyword] = limit
    return shape._replace(schema=schema)


class _Builder:
    """Walks the annotations of one function."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._records: dict[type, Shape | None] = {}

    def shape(self, annotation: Any) -> Shape:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            return _annotated(self.shape(arguments[0]), arguments[1:])
        if origin is typing.Literal:
            return Shape({"enum": [getattr(value, "value", value) for value in arguments]})
        if origin in (typing.Union, types.UnionType):
            return _union([self.shape(option) for option in arguments])
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.shape(arguments[0])
        if hasattr(annotation, "__supertype__"):  # NewType
            return self.shape(annotation.__supertype__)
        kind = origin or (type(None) if annotation is None else annotation)
        return self._class(kind, arguments) if isinstance(kind, type) else Shape({})

    def _class(self, kind: type, arguments: tuple[Any, ...]) -> Shape:
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            return self._mapping(*(arguments or (str, Any)))
        if kind is tuple and arguments and arguments[-1] is not ...:
            return self._tuple([self.shape(argument) for argument in arguments])
        if kind in (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable):
            return self._array(list, arguments)
        if kind in (tuple, set, frozenset, abc.Set):
            return self._array(set if kind is abc.Set else kind, arguments)
        if kind is int:  # JSON Schema counts 2.0 as an integer, but `range` does not.
            return Shape({"type": "integer"}, int)
        if kind in _JSON_TYPES:
            return Shape({"type": _JSON_TYPES[kind]})
        if kind in _WRITTEN_AS_TEXT:
            name, convert = _WRITTEN_AS_TEXT[kind]
            return Shape({"type": "string", "format": name}, _checked(convert, f"a valid {name}"))
        if issubclass(kind, enum.Enum):
            return Shape(
                {"enum": [member.value for member in kind]}, _checked(kind, f"a {kind.__name__}")
            )
        if hasattr(kind, "model_json_schema") and hasattr(kind, "model_validate"):  # pydantic
            try:
                schema = kind.model_json_schema()
            except Exception:  # Some models have no schema; their own validation still applies.
                schema = {"type": "object"}
            self.definitions.update(schema.pop("$defs", {}))
            return Shape(schema, _validated(kind))
        if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"):
            return self._record(kind)
        return Shape({})

    def _array(self, kind: type, arguments: tuple[Any, ...]) -> Shape:
        item = self.shape(arguments[0] if arguments else Any)
        schema = {"type": "array", "items": item.schema}
        if kind is list and not item.convert:
            return Shape(schema)
        if kind in (set, frozenset) and not item.convert:
            return Shape(schema, _checked(kind, "a list of values that a set can hold"))
        return Shape(schema, lambda value: kind(map(item.read, value)))

    def _tuple(self, items: list[Shape]) -> Shape:
        schema = {
            "type": "array",
            "prefixItems": [item.schema for item in items],
            "minItems": len(items),
            "maxItems": len(items),
        }
        return Shape(schema, lambda value: tuple(map(Shape.read, items, value)))

    def _mapping(self, key_type: Any, value_type: Any) -> Shape:
        # Keys are strings in JSON, whatever they were in the code.
        key = Shape({}, _checked(int, "an integer")) if key_type is int else self.shape(key_type)
        item = self.shape(value_type)
        schema = {"type": "object", "additionalProperties": item.schema or True}
        if not key.convert and not item.convert:
            return Shape(schema)
        return Shape(schema, lambda value: {key.read(k): item.read(v) for k, v in value.items()})

    def _record(self, kind: Any) -> Shape:
        """A dataclass or a TypedDict."""
        if kind in self._records:
            # Inside itself, a record's shape is not known until its values arrive.
            late = Shape({"type": "object"}, lambda value: self._record(kind).read(value))
            return self._records[kind] or late
        self._records[kind] = None
        hints = _hints(kind)
        if dataclasses.is_dataclass(kind):
            given = [field for field in dataclasses.fields(kind) if field.init]
            required = [
                f.name for f in given if f.default is f.default_factory is dataclasses.MISSING
            ]
            members = _object({f.name: self.shape(hints.get(f.name, Any)) for f in given}, required)
            build: Any = kind
            shape = Shape(members.schema, lambda value: build(**members.read(value)))
        else:
            required = [name for name, hint in hints.items() if _is_required(kind, name, hint)]
            shape = _object({name: self.shape(hint) for name, hint in hints.items()}, required)
        self._records[kind] = shape
        return shape


def _is_required(typed_dict: Any, name: str, hint: Any) -> bool:
    # `__required_keys__` misses these marks when annotations are postponed.
    mark = getattr(typing.get_origin(hint), "_name", None)
    return mark == "Required" or (mark != "NotRequired" and name in typed_dict.__required_keys__)
