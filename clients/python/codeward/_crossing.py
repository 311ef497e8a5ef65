"""How values of some types cross the wire: their JSON Schemas and conversions, from pydantic."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaSerializer, SchemaValidator

from ._core_schemas import CannotCross, Side, adapt, features
from ._values import encode, plain, rows_of

__all__ = ["CannotCross", "Convert", "Schema", "Shape", "Side", "crossing", "described"]

Schema = dict[str, Any]
Convert = Callable[[Any], Any]

# Values of these kinds of pydantic's are JSON as they are.
_JSON = frozenset(
    "any bool definition-ref dict float list literal none nullable str typed-dict "
    "typed-dict-field union".split()
)
_PATCHING = threading.RLock()


class Shape(NamedTuple):
    """One type on one side of a call."""

    schema: Schema
    convert: Convert | None
    """From JSON to an argument, or from an answer to JSON text. None if there is nothing to do."""
    can_refuse: bool = False
    has_bytes: bool = False


def crossing(annotations: Sequence[Any], side: Side) -> tuple[list[Shape], Schema]:
    """A shape for each annotation, and the `$defs` that they share. Do not change them."""
    try:
        hash(tuple(annotations))
    except TypeError:
        return _build(tuple(annotations), side, "")
    return _remembered(tuple(annotations), side, repr(annotations))


def described(schema: Schema, annotation: Any) -> Schema:
    """The schema, with the text of an `Annotated[int, "how many"]`."""
    while typing.get_origin(annotation) is not typing.Annotated:
        if not getattr(typing.get_origin(annotation), "_name", "").endswith("Required"):
            return schema
        [annotation] = typing.get_args(annotation)
    notes = [note for note in typing.get_args(annotation)[1:] if isinstance(note, str)]
    return {**schema, "description": notes[-1]} if notes else schema


def _build(annotations: tuple[Any, ...], side: Side, _spelling: str) -> tuple[list[Shape], Schema]:
    """`_spelling` tells apart, for the cache, equal unions whose options differ in order."""
    if not annotations:
        return [], {}
    try:
        core = adapt(_core_schema(annotations, side), side)
        whole = _JsonSchemas().generate(core, side.value)
    except PydanticUserError as error:
        raise CannotCross(error.message.splitlines()[0].rstrip(".")) from error
    shared = core.get("definitions", [])
    shapes = []
    for schema, own in zip(
        whole["prefixItems"], core.get("schema", core)["items_schema"], strict=True
    ):
        used = features(own, shared)
        own = {"type": "definitions", "schema": own, "definitions": shared}
        shapes.append((_reading if side is Side.ARGUMENTS else _writing)(schema, own, used))
    return shapes, {"$defs": whole["$defs"]} if "$defs" in whole else {}


# Building costs more than a run, and methods and closures are declared anew for each.
_remembered = functools.lru_cache(maxsize=4096)(_build)


def _core_schema(annotations: tuple[Any, ...], side: Side) -> Any:
    extra: Any = "forbid" if side is Side.ARGUMENTS else "allow"
    config = ConfigDict(arbitrary_types_allowed=True, extra=extra)
    together: Any = tuple.__class_getitem__(annotations)
    with _taking_any_typed_dict():
        adapter = TypeAdapter(together, config=config)
    if adapter.pydantic_complete:
        return adapter.core_schema
    if side is Side.ANSWER:  # Answers cross without their annotation too.
        return _core_schema((Any,), side)
    raise CannotCross("it refers to a name that is not defined at run time")


@contextlib.contextmanager
def _taking_any_typed_dict() -> Iterator[None]:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`, only because such a class forgets its
    bases, whose pydantic settings it would inherit."""
    if sys.version_info >= (3, 12):
        yield
        return
    from pydantic._internal import _decorators, _generate_schema

    def bases(tp: type) -> tuple[type, ...]:
        return getattr(tp, "__orig_bases__", ()) if typing.is_typeddict(tp) else usual(tp)

    with _PATCHING:
        usual, supports = _decorators.get_bases, _generate_schema._SUPPORTS_TYPEDDICT
        _decorators.get_bases, _generate_schema._SUPPORTS_TYPEDDICT = bases, True
        try:
            yield
        finally:
            _decorators.get_bases, _generate_schema._SUPPORTS_TYPEDDICT = usual, supports


def _reading(schema: Schema, core: Any, used: set[str]) -> Shape:
    if used <= _JSON:
        return Shape(schema, None)
    # A model's own validator, which pydantic would otherwise reuse, knows nothing of `adapt`.
    validator = SchemaValidator(core, _use_prebuilt=False)
    if used <= _JSON | {"int"}:  # JSON Schema counts 2.0 as an integer, but `range` does not.
        return Shape(schema, validator.validate_python)
    # As JSON, since a strict model takes a date from text only there.
    read = validator.validate_json
    return Shape(schema, lambda value: read(encode(value)), True, "bytes" in used)


def _writing(schema: Schema, core: Any, used: set[str]) -> Shape:
    serializer = SchemaSerializer(core, _use_prebuilt=False)

    def simplify(value: Any) -> Any:
        return serializer.to_python(
            rows_of(value), mode="json", by_alias=True, warnings=False, fallback=plain
        )

    if used <= _JSON | {"int", "tuple"}:
        return Shape(schema, functools.partial(encode, simplify=simplify))
    return Shape(schema, lambda value: encode(simplify(value)))


class _JsonSchemas(GenerateJsonSchema):
    """Says what `adapt` has arranged, and leaves out what a model need not read."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        if self.mode == "serialization" and field["type"] != "typed-dict-field":
            return not field.get("serialization_exclude_if")  # A default is written too.
        return super().field_is_required(field, total)

    def bytes_schema(self, schema: Any) -> Schema:
        if schema.get("metadata", {}).get("is_base64"):
            return {"type": "string", "contentEncoding": "base64"}
        return super().bytes_schema(schema)

    def decimal_schema(self, schema: Any) -> Schema:
        kind = ["string", "number"] if self.mode == "validation" else "string"
        return {"type": kind, "format": "decimal"}

    def datetime_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "date-time"}

    def date_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "date"}

    def time_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "time"}

    def timedelta_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "duration"}

    def function_plain_schema(self, schema: Any) -> Schema:
        try:
            return super().function_plain_schema(schema)
        except PydanticUserError:  # The function itself judges what it is given.
            return {}

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _with_notes(super().typed_dict_schema(schema), schema.get("cls"))

    def dataclass_schema(self, schema: Any) -> Schema:
        found = _with_notes(super().dataclass_schema(schema), schema["cls"])
        if schema.get("config", {}).get("extra_fields_behavior") == "forbid":
            found["additionalProperties"] = False
        return found

    def generate_inner(self, schema: Any) -> Schema:
        found = super().generate_inner(schema)
        found.pop("uniqueItems", None)  # A list with repetitions makes a set too.
        return found


def _with_notes(schema: Schema, record: Any) -> Schema:
    try:
        hints = typing.get_type_hints(record, include_extras=True)
    except (NameError, TypeError):
        return schema
    fields = schema.get("properties", {})
    fields.update({name: described(field, hints.get(name)) for name, field in fields.items()})
    return schema
