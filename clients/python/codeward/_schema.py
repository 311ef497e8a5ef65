"""What a function's annotations say of its arguments and its answer."""

from __future__ import annotations

import enum
import functools
import inspect
import math
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from ._crossing import CannotCross, Convert, Schema, Side, crossing, described
from ._errors import BadArgument, ToolError
from ._process import log
from ._values import encode


class Arguments(NamedTuple):
    """The schema of a function's arguments, and how to make them what it annotated."""

    schema: Schema
    can_refuse: bool
    """Whether arguments that match the schema may still be of no use to the function."""
    positional: Sequence[inspect.Parameter] = ()
    converters: Mapping[str, Convert | None] = {}
    """By parameter; empty if none needs converting."""
    others: Convert | None = None

    def read(self, given: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The function's positional and keyword arguments."""
        if self.converters:
            for name, value in given.items():
                if convert := self.converters.get(name, self.others):
                    given[name] = validate(convert, value, name)
        if not self.positional:
            return (), given
        return [given.pop(each.name, each.default) for each in self.positional], given


class Answer(NamedTuple):
    """The schema of a function's answers, and how to make one JSON text."""

    schema: Schema
    write: Callable[[Any], str]


class ModelInput(NamedTuple):
    """Arguments that somebody else hands to a pydantic model."""

    schema: Schema
    with_bytes: Callable[[dict[str, Any]], dict[str, Any]]
    """The model itself would take base64 for the bytes of that text."""


def arguments_of(function: Callable[..., Any], own: Mapping[str, Any] | None) -> Arguments:
    """With a schema of the application's `own`, arguments stay as they arrive."""
    try:
        declared = inspect.signature(function).parameters.values()
    except ValueError:  # Some functions written in C publish no signature.
        return Arguments({"type": "object"} if own is None else dict(own), False)
    # What `functools.partial` fixed, such as a tenant or a key, is not for the code to see or set.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = [p for p in declared if p.name not in fixed and p.kind is not p.VAR_POSITIONAL]
    positional = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
    if own is not None:
        return Arguments(dict(own), True, positional)

    annotations = [_resolve(each.annotation, function) for each in parameters]
    try:
        shapes, definitions = crossing(annotations, Side.ARGUMENTS)
    except CannotCross:
        for each, annotation in zip(parameters, annotations, strict=True):
            _require_crossing(function, f"the parameter {each.name!r}", annotation, Side.ARGUMENTS)
        raise
    schema: Schema = {"type": "object", "properties": {}, "required": []}
    schema["additionalProperties"], converters, others = False, {}, None
    for each, annotation, shape in zip(parameters, annotations, shapes, strict=True):
        converters[each.name] = shape.convert
        if each.kind is each.VAR_KEYWORD:
            schema["additionalProperties"], others = shape.schema or True, shape.convert
            continue
        schema["properties"][each.name] = described(shape.schema, annotation) | _default(each)
        if each.default is each.empty:
            schema["required"].append(each.name)
    if fixed and schema["additionalProperties"]:
        schema["propertyNames"] = {"not": {"enum": list(fixed)}}
    can_refuse = any(shape.can_refuse for shape in shapes)
    converters = converters if any(converters.values()) else {}
    return Arguments(schema | definitions, can_refuse, positional, converters, others)


def answer_of(function: Callable[..., Any], own: Mapping[str, Any] | None) -> Answer:
    """A schema of the application's `own` stands in for an annotation that cannot cross."""
    annotation = return_annotation(function)
    if own is None:
        _require_crossing(function, "the answer", annotation, Side.ANSWER)
    try:
        [shape], definitions = crossing([annotation], Side.ANSWER)
    except CannotCross:
        return Answer(dict(own or {}), encode)
    return Answer(shape.schema | definitions if own is None else dict(own), shape.convert or encode)


def model_input(model: type) -> ModelInput:
    """For a model whose fields are the arguments."""
    _require_crossing(model, "an argument", model, Side.ARGUMENTS)
    [shape], definitions = crossing([model], Side.ARGUMENTS)

    def with_bytes(arguments: dict[str, Any]) -> Any:
        if not shape.has_bytes or not shape.convert:
            return arguments
        return validate(shape.convert, arguments).model_dump(exclude_unset=True, by_alias=True)

    return ModelInput(shape.schema | definitions, with_bytes)


def return_annotation(function: Callable[..., Any]) -> Any:
    """The type of what a call gives, once it has been awaited."""
    try:
        annotation = _resolve(inspect.signature(function).return_annotation, function)
    except ValueError:
        return Any
    if (typing.get_origin(annotation) or annotation) in (abc.Awaitable, abc.Coroutine):
        return (typing.get_args(annotation) or [Any])[-1]
    return Any if annotation is typing.NoReturn else annotation


def validate(convert: Convert, value: Any, *place: str) -> Any:
    """Convert an argument, or raise what the code may read."""
    try:
        return convert(value)
    except ValidationError as error:
        raise as_bad_argument(error, *place) from error


def as_bad_argument(error: ValidationError, *place: str) -> BadArgument:
    """What the code may read of pydantic's error."""
    problems = []
    for problem in error.errors():
        raised, why = problem.get("ctx", {}).get("error"), problem["msg"]
        if isinstance(raised, BaseException) and not isinstance(raised, ToolError):
            # A validator is the application's code, so its text is as private as a tool's.
            log.warning("a validator of %s refused an argument", error.title, exc_info=raised)
            why = f"refused by a validator ({type(raised).__name__})"
        problems.append(": ".join([*place, *map(str, problem["loc"]), why]))
    return BadArgument("; ".join(problems))


def _require_crossing(function: Any, what: str, annotation: Any, side: Side) -> None:
    try:
        crossing([annotation], side)
    except CannotCross as error:
        name = getattr(getattr(function, "func", function), "__qualname__", repr(function))
        remedy = "annotate a type that JSON can carry, or give the tool an " + (
            "output_schema" if side is Side.ANSWER else "input_schema"
        )
        raise TypeError(f"{what} of {name} cannot cross: {error}; {remedy}") from error.__cause__


def _resolve(annotation: Any, function: Any) -> Any:
    """Evaluate one annotation. A name imported only for type checkers leaves it open."""
    if annotation is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(function, "__module__", ""))
    scope = getattr(function, "__globals__", vars(module) if module else {})
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["value"]
    except (NameError, AttributeError):
        return Any


def _default(parameter: inspect.Parameter) -> Schema:
    value = parameter.default
    value = value.value if isinstance(value, enum.Enum) else value
    is_finite = type(value) is float and math.isfinite(value)
    return {"default": value} if is_finite or type(value) in (str, int, bool, type(None)) else {}
