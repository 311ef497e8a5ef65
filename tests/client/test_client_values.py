"""Everyday values cross both ways, and what arrives is what the stub says."""

import dataclasses
import datetime as dt
import enum
import random
import socket
import subprocess
import sys
import types
import typing
import uuid
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
import pandas as pd
import pydantic
import pytest
from codeward import Tool, ToolCall
from pydantic.alias_generators import to_camel

NAN = float("nan")
NOON = dt.datetime(2025, 1, 2, 12, tzinfo=dt.timezone.utc)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Person(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(alias_generator=to_camel, populate_by_name=True, strict=True)
    first_name: str = "Ann"
    photo: bytes = b"\x89\xff\xfe"
    owes: Decimal = Decimal("1.10")


class Priced(pydantic.BaseModel):
    price: Annotated[Decimal, pydantic.PlainSerializer(float, float, when_used="json")]
    seal: pydantic.Base64Bytes = b"\xff"
    key: pydantic.SecretStr = pydantic.SecretStr("hunter2")


class Owed(pydantic.BaseModel):
    owes: Decimal


class Sale(TypedDict):
    day: dt.datetime | None
    amount: float


@dataclasses.dataclass
class Node:
    due: dt.date
    next: "Node | None" = None


def giving(annotation, value):
    def give():
        return value

    give.__annotations__["return"] = annotation
    return give


def echoing(annotation, received):
    def echo(value):
        received.append(value)
        return value

    echo.__annotations__.update({"value": annotation, "return": annotation})
    return echo


def stubs_of(runner, tools):
    return runner.describe(tools=tools).description.split("```python\n")[1].split("```")[0]


SALES = pd.DataFrame({"day": pd.to_datetime(["2025-01-02", None]), "amount": [1.5, NAN]})


@pytest.mark.parametrize(
    ("annotation", "value", "shown", "arrives"),
    [
        (dt.datetime, NOON, "datetime", NOON),
        (Decimal, Decimal("1.10"), "Decimal", Decimal("1.10")),
        (Decimal, 1.1, "Decimal", Decimal("1.1")),
        (bytes, b"\x89PNG", "bytes", b"\x89PNG"),
        (int, pd.Series([1, 2]).sum(), "int", 3),
        (np.float32, np.float32(0.5), "float", 0.5),
        (np.ndarray, np.array([[1.0, NAN]]), "list[Any]", [[1.0, None]]),
        (list[float], [NAN, -1e999, 1.0], "list[float]", [NAN, -1e999, 1.0]),
        (list[float | None], [NAN, 1e999], "list[float | None]", [None, 1e999]),
        (list[pydantic.BaseModel], [Owed(owes=1)], "list[Any]", [{"owes": 1}]),
        (float | str, "NaN", "float | str", "NaN"),
        (Colour, Colour.RED, 'Literal["red", "blue"]', "red"),
        (set[int], {1}, "list[int]", [1]),
        (Iterable[dt.date], [NOON.date()], "list[date]", [NOON.date()]),
        (Sequence[bytes], (b"\xff",), "list[bytes]", [b"\xff"]),
        (dt.date | str, NOON.date(), "str", "2025-01-02"),
        (dict[dt.date, int], {NOON.date(): 1}, "dict[str, int]", {"2025-01-02": 1}),
        (Person, Person(), "Person", Person().model_dump(by_alias=True)),
        (
            Priced,
            Priced(price=2),
            "Priced",
            {"price": 2.0, "seal": "/w==", "key": "**********"},
        ),
        (
            pd.DataFrame,
            SALES,
            "list[dict[str, Any]]",
            [{"day": "2025-01-02T00:00:00", "amount": 1.5}, {"day": None, "amount": None}],
        ),
        (
            list[Sale],
            SALES,
            "list[Sale]",
            [{"day": dt.datetime(2025, 1, 2), "amount": 1.5}, {"day": None, "amount": NAN}],
        ),
        (Any, pd.DataFrame({"k": [7], "n": [1]}).groupby("k").sum(), "Any", [{"k": 7, "n": 1}]),
        (Any, {NOON.date(): {2, 1}, 1: NAN}, "Any", {"2025-01-02": [1, 2], "1": None}),
        (list, [Decimal("99.50"), Owed(owes="119.40")], "list[Any]", [99.5, {"owes": 119.4}]),
        (Any, [Decimal(10**30), Decimal(1) / 3], "Any", [10**30, str(Decimal(1) / 3)]),
    ],
)
def test_an_answer_arrives_as_its_stub_says(runner, annotation, value, shown, arrives):
    tools = [giving(annotation, value)]
    assert f"async def give() -> {shown}:" in stubs_of(runner, tools)
    outcome = runner.run("repr(await give())", tools=tools)
    assert outcome.result == repr(arrives), outcome.text


@pytest.mark.parametrize(
    ("annotation", "passed", "received"),
    [
        (bytes, "b'\\xff'", b"\xff"),
        (str | bytes, "'text'", "text"),
        (Decimal, "19.99", Decimal("19.99")),
        (set[int], "{1, 2}", {1, 2}),
        (Literal[Colour.RED], "'red'", Colour.RED),
        (Colour | int, "'red'", Colour.RED),
        (Iterable[int], "range(2)", [0, 1]),
        (dt.timedelta, "datetime.timedelta(-1, 1.5)", dt.timedelta(-1, 1.5)),
        (Person, "{'firstName': 'Bo', 'photo': b'\\0'}", Person(first_name="Bo", photo=b"\0")),
        (list[float | None], "[float('nan')]", [None]),
        (list[dict], "pandas.DataFrame({'a': [1, None]})", [{"a": 1.0}, {"a": None}]),
        (pd.DataFrame, "pandas.DataFrame({'a': [1, 2, 3]})[1:]", pd.DataFrame({"a": [2, 3]})),
        (np.ndarray, "[1, 2]", np.array([1, 2])),
    ],
)
def test_an_argument_arrives_as_annotated(runner, annotation, passed, received):
    got = []
    imports = "import datetime" + ", pandas" * ("pandas" in passed)
    outcome = runner.run(f"{imports}\nawait echo({passed})", tools=[echoing(annotation, got)])
    assert outcome.ok and repr(got) == repr([received]), outcome.text


@pytest.mark.parametrize(
    ("annotation", "passed", "said"),
    [
        (str, "b'abcd'", "value holds bytes, where the tool takes none"),
        (Any, "[b'abcd']", "value holds bytes, where the tool takes none"),
        (bytes, "'abcd'", "value holds text, where the tool takes bytes"),
        (float | None, "float('nan')", "value is NaN"),
    ],
)
def test_an_argument_that_would_change_its_meaning_is_refused(runner, annotation, passed, said):
    got = []
    code = f"values = [{passed}]\nawait echo(value=values[0])"
    assert said in runner.run(code, tools=[echoing(annotation, got)]).error.message
    assert got == []


def test_none_is_accepted_where_it_is_the_default(runner):
    def orders(status: str = "open", limit: int = None) -> list[int]:
        return [1, 2][:limit]

    assert "limit: int = None" in stubs_of(runner, [orders])
    code = "[await orders(limit=None), await call_tool('ord' + 'ers', limit=None, status='x')]"
    assert runner.run(code, tools=[orders]).result == [[1, 2], [1, 2]]


@pytest.mark.parametrize("annotation", [socket.socket, list[Callable[[], int]]])
def test_a_type_that_cannot_cross_is_refused_when_it_is_registered(annotation):
    with pytest.raises(TypeError, match="the answer of .*give cannot cross"):
        Tool(giving(annotation, None))
    with pytest.raises(TypeError, match="the parameter 'value' of .*echo cannot cross"):
        Tool(echoing(annotation, []))
    own = Tool(echoing(annotation, []), input_schema={}, output_schema={"type": "null"})
    assert own.output_schema == {"type": "null"}


@pytest.mark.parametrize(
    ("annotation", "value", "why"),
    [
        (Any, object(), "type object"),
        (tuple[dt.date, Any], (NOON.date(), b"x"), "does not say `bytes`"),
        (Any, "x" * 11_000_000, "too large"),
        (list[dt.date], ["soon"], "'soon' is not a date"),
    ],
    ids=range(4),
)
def test_a_tool_whose_answer_is_lost_is_said_to_have_run(runner, annotation, value, why):
    message = runner.run("await pay()", tools={"pay": giving(annotation, value)}).error.message
    assert message.startswith("pay ran, but") and why in message and "failed" not in message


def test_nobody_is_asked_about_arguments_that_do_not_convert(start):
    runner, asked, got = start(policies={"approval": {"mode": "off"}}), [], []
    options = {
        "tools": [Tool(echoing(dt.date, got), requires_approval=True)],
        "approve": lambda request: asked.append(request.arguments) or True,
    }
    refused = runner.run("await echo(value='2025-02-' + '30')", **options)
    assert "value: Input should be a valid date" in refused.error.message
    assert (asked, got, refused.tool_calls) == ([], [], [ToolCall("echo", "error")])
    assert runner.run("await echo(value='2025-02-28')", **options).ok
    assert (asked, got) == ([{"value": "2025-02-28"}], [dt.date(2025, 2, 28)])


def test_help_shows_a_tool_s_stub_with_its_types(runner):
    tools = [giving(Node, None)]
    printed = runner.run("help(give)\nhelp('give')", tools=tools).stdout
    assert printed == 2 * stubs_of(runner, tools) and "due: date" in printed
    assert "Return the number of items" in runner.run("help(len)", tools=tools).stdout


def test_a_session_follows_its_tools_as_they_change(runner):
    with runner.session() as session:
        session.run("async def kind(): return type(await give()).__name__")
        for annotation in (Decimal, str, Decimal):
            outcome = session.run("await kind()", tools=[giving(annotation, "1")])
            assert outcome.result == annotation.__name__
        assert session.run("await kind()").error.type == "NameError"


def test_importing_the_client_does_not_import_pydantic():
    code = (
        "import sys, codeward; print('codeward._tools' in sys.modules, 'pydantic' in sys.modules)"
    )
    folder = Path(__file__).parents[2] / "clients/python"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=folder) == b"True False\n"


LEAVES = [
    (int, [0, -(2**70)]),
    (float, [1.5, -0.0]),
    (bool, [True, False]),
    (str, ["", "NaN", "2025-01-02", "é\n"]),
    (bytes, [b"", b"\xfb\xff\0"]),
    (Decimal, [Decimal("1.10"), Decimal("-1E+30"), Decimal(1) / 3]),
    (dt.datetime, [NOON, dt.datetime(1, 1, 1, 0, 0, 0, 120)]),
    (dt.date, [dt.date(2024, 2, 29)]),
    (dt.time, [dt.time(1, 2), dt.time(1, 2, 3, 4000, dt.timezone(-dt.timedelta(minutes=90)))]),
    (dt.timedelta, [dt.timedelta(0), dt.timedelta(800, 3661, 7), -dt.timedelta(0, 0, 1)]),
    (uuid.UUID, [uuid.UUID(int=7)]),
    (Literal["a", 2], ["a", 2]),
]


def any_type(chance, depth=0):
    """An annotation, a value of it, and what the code should get for that value."""
    form = chance.randrange(10) if depth < 3 else 9
    if form >= 8:
        annotation, values = chance.choice(LEAVES)
        return annotation, (value := chance.choice(values)), value
    (kind, value, seen), (other, second, also) = (any_type(chance, depth + 1) for _ in range(2))
    name = chance.choice(["Row", "Item"])
    if form == 0:
        return list[kind], [value, value], [seen, seen]
    if form == 1:
        return dict[str, kind], {"k": value}, {"k": seen}
    if form == 2:
        return chance.choice([(kind | None, value, seen), (kind | None, None, None)])
    if form == 3:
        return tuple[kind, other, Colour], (value, second, Colour.RED), [seen, also, "red"]
    if form == 4:
        row = TypedDict(name, {"a-b": kind, "type": other})
        return row, {"a-b": value, "type": second}, {"a-b": seen, "type": also}
    if form == 5:
        row = dataclasses.make_dataclass(name, [("a", kind), ("b", other)])
        return row, row(value, second), {"a": seen, "b": also}
    if form == 6:
        leaf, values = chance.choice(LEAVES)
        row = pydantic.create_model(name, my_a=(leaf, pydantic.Field(alias="myA")))
        return row, row(myA=values[-1]), {"myA": values[-1]}
    first = dataclasses.make_dataclass("First", [("a", other), ("tag", Literal["first"])])
    last = dataclasses.make_dataclass("Last", [("a", kind), ("tag", Literal["last"])])
    return first | last, last(value, "last"), {"a": seen, "tag": "last"}


def fits(value, annotation):
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return fits(value, parts[0])
    if origin is Literal:
        return value in parts
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, part) for part in parts)
    if origin in (list, dict):
        items = value.values() if type(value) is dict else value
        return type(value) is origin and all(fits(item, parts[-1]) for item in items)
    if typing.is_typeddict(annotation):
        fields = annotation.__annotations__
        is_whole = type(value) is dict and value.keys() == fields.keys()
        return is_whole and all(fits(value[key], fields[key]) for key in fields)
    return type(value) is annotation


def test_what_arrives_matches_the_stub_and_goes_back_unchanged(runner):
    chance = random.Random(15)
    for _ in range(150):
        kind, value, seen = any_type(chance)
        received = []
        tools = [giving(kind, value), echoing(kind, received)]
        outcome = runner.run("repr(await echo(value=await give()))", tools=tools)
        assert (outcome.result, received) == (repr(seen), [value]), outcome.text
        names = {**vars(typing), **vars(dt), "Decimal": Decimal, "UUID": uuid.UUID}
        exec(stubs := stubs_of(runner, tools), names)
        for shown in names["echo"].__annotations__.values():
            assert fits(seen, shown), stubs
