"""Schemas from annotations, and the parts of the client that need no runner."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import random
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NewType, TypedDict

import jsonschema
import pydantic
import pytest
from codeward import Limits, Options, Tool, _protocol, tool
from typing_extensions import NotRequired  # noqa: UP035

if TYPE_CHECKING:
    from decimal import Context


class Colour(enum.Enum):
    RED = "red"


class Row(TypedDict):
    name: str
    tags: NotRequired[list[str]]


@dataclasses.dataclass
class Tree:
    value: int
    children: list[Tree] = dataclasses.field(default_factory=list)


class Inner(pydantic.BaseModel):
    n: int


class Outer(pydantic.BaseModel):
    inner: Inner


UserId = NewType("UserId", int)


@pytest.mark.parametrize(
    ("annotation", "sent", "received", "refused"),
    [
        (int, 3, 3, "3"),
        (int, 3.0, 3, 3.5),
        (float, 2, 2, "2"),
        (int | float, 2.0, 2.0, "2"),
        (int | None, 2.0, 2, 2.5),
        (bool, True, True, 1),
        (UserId, 3, 3, "3"),
        (str | None, None, None, 1),
        (Literal["a", 1], 1, 1, "b"),
        (list[int], [1], [1], ["1"]),
        (set[str], ["a"], {"a"}, "a"),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (tuple[int, ...], [1, 2], (1, 2), [None]),
        (dict[str, Colour], {"k": "red"}, {"k": Colour.RED}, {"k": "blue"}),
        (dict[int, str], {"1": "a"}, {1: "a"}, []),
        (datetime.date | int | None, "2027-01-02", datetime.date(2027, 1, 2), 1.5),
        (Colour | str, "other", "other", 1),
        (Path, "a/b", Path("a/b"), 1),
        (Row, {"name": "n"}, {"name": "n"}, {"tags": []}),
        (Tree, {"value": 1, "children": [{"value": 2}]}, Tree(1, [Tree(2)]), {"other": 1}),
        (Outer, {"inner": {"n": 1}}, Outer(inner=Inner(n=1)), {"inner": {"n": "x"}}),
        (Annotated[int, pydantic.Field(ge=1)], 1, 1, 0),
    ],
)
def test_an_annotation_checks_and_converts(annotation, sent, received, refused):
    def take(value):
        return value

    take.__annotations__["value"] = annotation
    declared = Tool(take)
    validator = jsonschema.Draft202012Validator(declared.input_schema)
    validator.check_schema(declared.input_schema)
    assert validator.is_valid({"value": sent})
    assert repr(declared._invoke({"value": sent})) == repr(received)
    assert not validator.is_valid({"value": refused})


def test_a_declaration_comes_from_the_function():
    def search(text: Annotated[str, "what to find"], context: Context, limit=5, *rest) -> list[Row]:
        """Find rows."""

    declared = Tool(search)
    assert declared.description == "Find rows."
    assert declared.output_schema["$defs"]["Row"]["required"] == ["name"]
    assert declared.input_schema == {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "what to find"},
            "context": {},
            "limit": {"default": 5},
        },
        "required": ["text", "context"],
        "additionalProperties": False,
    }


def test_a_decorated_method_binds_and_keeps_its_need_for_approval():
    class Account:
        balance = 10

        @tool(requires_approval=True)
        def pay(self, amount: int, **notes: Any) -> int:
            return self.balance - amount

    bound = Account().pay
    assert (bound(3), bound.requires_approval, bound.name) == (7, True, "pay")
    assert bound.input_schema["required"] == ["amount"]


def test_a_model_without_a_schema_does_not_stop_a_declaration():
    def anything() -> pydantic.BaseModel: ...

    assert Tool(anything).output_schema["$defs"] == {"BaseModel": {}}


def test_a_lambda_needs_a_name():
    with pytest.raises(TypeError, match="no name"):
        Tool(lambda: 1)


def test_lines_are_the_same_however_the_stream_is_cut():
    chance = random.Random(1)
    for _ in range(200):
        lines = [b"x" * chance.randrange(9) for _ in range(chance.randrange(9))]
        stream, reader, got = b"".join(line + b"\n" for line in lines), _protocol.Lines(), []
        while stream:
            cut = chance.randrange(1, 12)
            got += reader.feed(stream[:cut])
            stream = stream[cut:]
        assert got == lines


def test_options_mirror_the_configuration():
    source = (Path(__file__).parents[2] / "runner/src/config/mod.rs").read_text()

    def keys(name):
        body = re.search(rf"pub struct {name} {{(.*?)\n}}", source, re.DOTALL)[1]
        internal = re.findall(r"#\[serde\(skip\)\]\s+pub (\w+):", body)
        return set(re.findall(r"pub (\w+):", body)) - set(internal)

    assert set(Limits.__annotations__) == keys("Limits")
    # `http` is for `codeward mcp --http` alone.
    mirrored = keys("Config") - {"tools", "http"}
    assert set(Options.__annotations__) == mirrored | {"config", "binary", "configured_tools"}
