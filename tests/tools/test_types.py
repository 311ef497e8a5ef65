"""What a schema declares, whoever wrote it, decides both the stub and the value."""

import json
import sys

import pytest


def text(format):
    return {"type": "string", "format": format}


def answered(serve, schema, answer, code="repr(await give())"):
    client = serve()
    run = client.start("execute", code=code, tools=[{"name": "give", "output_schema": schema}])
    client.send(id=client.receive()["id"], result=answer)
    return client.wait(run)["result"]


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


@pytest.mark.parametrize(
    ("schema", "answer", "shown"),
    [
        (text("date-time"), "2016-12-31t23:59:60.123456789z", "2016-12-31 23:59:59.123456+00:00"),
        (text("time"), "01:02:03-0130", "01:02:03-01:30"),
        (text("duration"), "P1W2DT3H0.5S", "9 days, 3:00:00.500000"),
        (text("byte"), "-_8", "b'\\xfb\\xff'"),
        ({"anyOf": [text("date-time"), text("date")]}, "2025-01-02", "2025-01-02"),
        ({"anyOf": [text("date"), {"const": "never"}]}, "never", "never"),
        (
            {"oneOf": [record(r=record(x=text("decimal"), a={})), record(r=record(x={}, b={}))]},
            {"r": {"x": "1", "b": 2}},
            "{'r': {'x': '1', 'b': 2}}",
        ),
        (record(at=text("date")), {"at": None, "more": 1}, "{'at': None, 'more': 1}"),
    ],
)
def test_other_languages_forms_are_read(serve, schema, answer, shown):
    assert answered(serve, schema, answer, "str(await give())") == shown


def test_text_that_is_not_of_its_format_is_never_passed_off_as_that_type(serve):
    code = "try:\n    await give()\nexcept ToolError as it:\n    result = [str(it), it.answer]"
    answer = ["2025-01-02", ""]
    message, kept = answered(serve, {"items": text("date")}, answer, code)
    assert message.startswith("give ran, but") and "'' is not a date" in message and kept == answer


def test_a_command_tool_declares_its_answer(serve):
    argv = json.dumps([sys.executable, "-c", """print('["99.50", "119.40"]')"""])
    client = serve(f"""
        [tools.command.prices]
        argv = {argv}
        output_schema = {{ type = "array", items = {{ type = "string", format = "decimal" }} }}
    """)
    assert "-> list[Decimal]:" in client.request("describe")["description"]
    assert client.execute("max(await prices())")["result"] == "119.40"


def test_an_mcp_server_s_own_schemas_are_used(serve, tmp_path):
    (server := tmp_path / "server.py").write_text(SERVER)
    client = serve(f"tools.mcp.own.argv = {json.dumps([sys.executable, str(server)])}")
    stubs = client.request("describe")["description"]
    assert "class Stay(TypedDict):\n    start: datetime\n" in stubs
    assert "async def stays(*, cursor: str = None) -> list[Stay]:" in stubs
    assert client.execute("(await stays(cursor=None))[0]['start'].year")["result"] == 2025


SERVER = """
import datetime, pydantic
from mcp.server import MCPServer

class Stay(pydantic.BaseModel):
    start: datetime.datetime

server = MCPServer("own")

@server.tool()
def stays(cursor: str = None) -> list[Stay]:
    return [Stay(start="2025-01-02T03:04:05Z")]

server.run()
"""
