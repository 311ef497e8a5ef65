"""MCP servers as they are found: loose schemas, awkward names, and answers in any form."""

import json
import sys
from pathlib import Path

import pytest
from serve_client import wait_until
from tool_support import argv, error_of, value_of

PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}


def tool(name, properties=None, **more):
    schema = {"type": "object", "properties": properties or {}}
    return {"name": name, "inputSchema": schema, **more}


def text(value):
    return {"type": "text", "text": value}


class Script:
    def __init__(self, path):
        self.path = path

    def write(self, *tools):
        self.path.with_suffix(".new").write_text(json.dumps(tools))
        self.path.with_suffix(".new").replace(self.path)

    def table(self, extra=""):
        command = argv(sys.executable, Path(__file__).with_name("scripted_server.py"), self.path)
        return f"[tools.mcp.{self.path.stem}]\n{command}{extra}\n"


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "odd.json")


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"type": "string", "pattern": r"^[\w-.]+$"}, "a-b.c", "a/b"),
        ({"type": "string", "pattern": "(?<"}, "a", 1),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "number", "required": True}, 1, "1"),
        ({"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], [1, 1]),
        ({"type": "object", "$ref": "#/components/schemas/P"}, {"a": 1}, 1),
        ({"type": "string", "description": None}, "a", 1),
    ],
)
def test_a_loose_schema_is_checked_as_far_as_it_can_be(serve, script, schema, right, wrong):
    script.write(tool("fine"), tool("loose", {"x": schema}))
    runner = serve(script.table())
    assert value_of(runner, f"await fine(), await loose(x={right!r})") == [{}, {"x": right}]
    assert "the arguments of loose are not valid" in error_of(runner, f"await loose(x={wrong!r})")
    [warning] = [line for line in runner.log().splitlines() if "input schema" in line]
    assert '\\"loose\\"' in warning


def test_an_odd_entry_costs_the_others_nothing(serve, script):
    script.write(
        {"name": "bare", "description": None},
        {"name": "numbered", "description": 7, "inputSchema": None, "annotations": []},
        {"description": "no name"},
        tool("n" * 300),
        tool("twice"),
        tool("twice"),
    )
    runner = serve(script.table())
    assert value_of(runner, "await bare(a=1), await numbered(), await twice()") == [
        {"a": 1},
        {},
        {},
    ]


def test_a_tool_replaces_no_name_that_the_code_has(serve, script):
    names = ["open", "type", "list", "call_tool", "asyncio", "ToolError"]
    script.write(*(tool(name, {"type": {"type": "string"}}) for name in names))
    runner = serve(script.table())
    assert value_of(runner, "open('n.txt', 'w').close()\ntype(list('a')).__name__") == "list"
    for name in names:
        assert value_of(runner, f"await call_tool({name!r}, type='a')") == {"type": "a"}
    assert (
        'call_tool(name: Literal["open"], /, *, type: ' in runner.request("describe")["description"]
    )


ANSWERS = [
    ({"content": [text("[10, 20]")]}, [10, 20]),
    ({"content": [text(' {"issues":\n[{"n": 1}]}\n')]}, {"issues": [{"n": 1}]}),
    ({"content": [text("[1]"), text("[1] and more")]}, [[1], "[1] and more"]),
    ({"content": [text("007"), text("7"), text("true")]}, ["007", "7", "true"]),
    ({"content": [text('{"a": 1, "a": 2}')]}, '{"a": 1, "a": 2}'),
    ({"content": [text(f"[{2**100 + 1}]")]}, [2**100 + 1]),
    (
        {"content": [], "structuredContent": {"n": 2**100 + 1, "x": 1e30}},
        {"n": 2**100 + 1, "x": 1e30},
    ),
    (
        {"content": [text("ok"), IMAGE], "structuredContent": {"w": 4}},
        {"w": 4, "_attachments": [IMAGE]},
    ),
    ({"content": [IMAGE], "structuredContent": {"all": [IMAGE]}}, {"all": [IMAGE]}),
]


def test_an_answer_arrives_as_the_value_that_it_holds(serve, script):
    script.write(*(tool(f"t{n}", reply=reply) for n, (reply, _) in enumerate(ANSWERS)))
    runner = serve(script.table())
    for n, (_, expected) in enumerate(ANSWERS):
        assert value_of(runner, f"repr(await t{n}())") == repr(expected)


def test_an_answer_that_is_declared_as_text_stays_text(serve, script):
    output = {
        "type": "object",
        "properties": {"result": {"type": "string"}},
        "required": ["result"],
    }
    script.write(tool("read", outputSchema=output, reply={"content": [text("[1]")]}))
    assert value_of(serve(script.table()), "await read()") == "[1]"


def described(runner):
    return json.dumps(runner.request("describe"))


def test_a_changed_list_is_followed(serve, script):
    script.write(tool("stay"), tool("old"))
    runner = serve(script.table())
    assert "def old(" in described(runner)
    script.write(tool("stay"), tool("new", {"n": {"type": "integer"}}))
    value_of(runner, "await stay()")
    wait_until(lambda: "def new(" in described(runner))
    assert value_of(runner, "await new(1)") == {"n": 1}
    assert 'no tool is named "old"' in error_of(runner, "await call_tool('old')")


def test_a_server_that_is_down_costs_only_its_own_tools_and_comes_late(serve, script, tmp_path):
    script.write(tool("early"))
    late = Script(tmp_path / "late.json")
    runner = serve(script.table() + late.table())
    assert value_of(runner, "await early()") == {}
    assert "cannot be reached" in described(runner)
    late.write(tool("later"), tool("early", reply={"content": [text("taken over")]}))
    wait_until(lambda: "def later(" in described(runner))
    assert "cannot be reached" not in described(runner)
    assert value_of(runner, "await later(), await early()") == [{}, {}]
    assert runner.log().count("cannot be listed") == runner.log().count("comes from both") == 1


def test_a_guarded_tool_that_is_renamed_stays_guarded(serve, script):
    script.write(tool("read"), tool("wipe"))
    runner = serve(script.table('requires_approval = ["wipe"]') + PER_CALL)
    assert "def wipe(" in described(runner)
    script.write(tool("read"), tool("wipe_all"))
    value_of(runner, "await read()")
    wait_until(lambda: "def wipe_all(" in described(runner))
    assert runner.execute("await wipe_all()")["tool_calls"][0]["status"] == "not_approved"
    runner.approve = lambda request: True
    assert value_of(runner, "await wipe_all()") == {}
