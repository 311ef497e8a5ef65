"""Checking arguments costs little, whatever the code sends."""

import re
from pathlib import Path
from typing import Literal

import pydantic
import pytest


class Match(pydantic.BaseModel):
    field: str
    value: int


class And(pydantic.BaseModel):
    of: list["And | Or | Match"]
    op: Literal["and"] = "and"


class Or(pydantic.BaseModel):
    of: list["And | Or | Match"]
    op: Literal["or"] = "or"


class Search(pydantic.BaseModel):
    where: And | Or | Match


def call(client, schema, setup):
    """What the tool answers to `where`, or why it was not called."""
    client.handlers = {"search": lambda **arguments: "called"}
    code = f"{setup}\ntry:\n    result = await search(where=where)\n"
    code += "except Exception as error:\n    result = str(error)"
    outcome = client.execute(code, tools=[{"name": "search", "input_schema": schema}])
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


def peak_megabytes(client):
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024


def nested(levels, value):
    leaf = f"where = {{'field': 'age', 'value': {value!r}}}\n"
    return leaf + f"for _ in range({levels}):\n    where = {{'op': 'or', 'of': [where]}}"


@pytest.mark.parametrize("levels", [8, 49])
def test_a_wrong_leaf_of_a_recursive_filter_is_named(serve, levels):
    client, schema = serve(), Search.model_json_schema()
    assert call(client, schema, nested(levels, 7)) == "called"
    before = peak_megabytes(client)
    why = call(client, schema, nested(levels, "old"))
    assert why.endswith('/of/0/value: "old" is not of type "integer"') and len(why) < 400
    assert peak_megabytes(client) - before < 20


def test_a_wrong_leaf_is_named_in_a_filter_of_megabytes(serve):
    setup = nested(0, 7) + "\nwrong = {'field': 'age', 'value': 'old'}\nfor _ in range(17):\n"
    setup += "    where, wrong = ({'op': 'or', 'of': [where, last]} for last in (where, wrong))\n"
    client = serve("[limits]\ntimeout_seconds = 300")
    why = call(client, Search.model_json_schema(), setup + "where = wrong")
    assert why.endswith("where" + "/of/1" * 17 + '/value: "old" is not of type "integer"')


@pytest.mark.parametrize(
    ("where", "setup", "ending"),
    [
        ({"items": {"type": "integer"}}, "[0] * 3_000_000", "called"),
        ({"items": {"type": "string"}}, "[0] * 3_000_000", 'where/0: 0 is not of type "string"'),
        ({"uniqueItems": True}, "[[n] for n in range(900_000)]", "called"),
    ],
    ids=["right", "wrong", "unique"],
)
def test_large_arguments_are_checked_in_little_memory(serve, where, setup, ending):
    client, schema = serve("[limits]\ntimeout_seconds = 300"), {"properties": {"where": where}}
    assert call(client, schema, "where = []") == "called"
    before = peak_megabytes(client)
    assert call(client, schema, f"where = {setup}").endswith(ending)
    assert peak_megabytes(client) - before < 110


def test_a_pattern_that_backtracks_without_end_is_refused(serve):
    schema = {"properties": {"where": {"items": {"pattern": r"^(a|aa)+\1(?=b)"}}}}
    client = serve()
    assert call(client, schema, "where = ['aaab']") == "called"
    assert "too much work" in call(client, schema, "where = ['a' * 80]")


def test_a_shared_type_is_described_once(serve):
    colours = {"enum": [f"colour-{number}" for number in range(100)]}
    fields = {f"field_{number}": {"$ref": "#/$defs/Colour"} for number in range(200)}
    schema = {"$defs": {"Colour": colours}, "properties": fields}
    described = serve().request("describe", tools=[{"name": "paint", "input_schema": schema}])
    text = described["description"] + described["instructions"]
    assert text.count('"colour-99"') == 1 and "field_199: Colour = ..." in text
