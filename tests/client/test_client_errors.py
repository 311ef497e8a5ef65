"""What the code, and so the model, learns when a tool fails, and what the developer does."""

import dataclasses
import datetime
import json
import uuid

import pydantic
import pytest
from codeward import Tool, ToolError

SECRET = "https://api.example.com/?key=hunter2"


def leak(*_):
    raise ValueError(SECRET)


async def async_leak():
    leak()


class Answer(pydantic.BaseModel):
    n: int = 1
    _write = pydantic.field_serializer("n")(lambda self, n: leak())


class Table(dict):
    items = leak


@dataclasses.dataclass
class Account:
    name: str
    __post_init__ = leak


class Checked(pydantic.BaseModel):
    name: str
    _check = pydantic.field_validator("name")(lambda name: leak())


class Stay(pydantic.BaseModel):
    nights: int

    @pydantic.field_validator("nights")
    @classmethod
    def short(cls, nights):
        raise ToolError("book at most 3 nights")


def taking(annotation):
    def take(value):
        return "called"

    take.__annotations__["value"] = annotation
    return take


@pytest.mark.parametrize(
    ("function", "arguments", "told"),
    [
        (leak, "", "ValueError"),
        (async_leak, "", "ValueError"),
        (lambda: async_leak(), "", "ValueError"),
        (lambda: Answer(), "", "not JSON: PydanticSerializationError"),
        (lambda: Table(a=1), "", "not JSON: ValueError"),
        (taking(Account), "value={'name': 'a'}", "ValueError"),
        (taking(Account | None), "value={'name': 'a'}", "ValueError"),
        (taking(Checked), "value={'name': 'a'}", "value: name: refused by a validator"),
    ],
)
def test_an_exception_s_text_goes_to_the_log_alone(runner, caplog, function, arguments, told):
    outcome = runner.run(f"await f({arguments})", tools={"f": function})
    assert told in outcome.error.message
    assert "hunter2" not in json.dumps(outcome.to_dict())
    assert SECRET in caplog.text and "Traceback" in caplog.text


def test_an_application_can_choose_to_pass_the_text(start):
    outcome = start(include_detailed_errors=True).run("await leak()", tools=[leak])
    assert f"ValueError: {SECRET}" in outcome.error.message


def test_a_tool_error_passes_its_own_text_and_not_its_cause(runner):
    def fetch():
        raise ToolError("try a shorter range") from ValueError(SECRET)

    outcome = runner.run("await fetch()", tools=[fetch])
    assert outcome.error.message.endswith("failed: try a shorter range")
    assert "hunter2" not in json.dumps(outcome.to_dict())


def test_an_exception_that_cannot_be_printed_still_fails_its_call(runner):
    class Unprintable(ToolError):
        __str__ = leak

    def fail():
        raise Unprintable

    assert runner.run("await fail()", tools=[fail]).error.message.endswith("Unprintable")


@pytest.mark.parametrize(
    ("function", "arguments", "told"),
    [
        (taking(datetime.date), "value='May'", "value: Input should be a valid date"),
        (taking(list[uuid.UUID] | None), "value=['x']", "value: 0: Input should be a valid UUID"),
        (taking(dict[int, str]), "value={'k': 'v'}", "k: [key]: Input should be a valid integer"),
        (taking(set), "value=[[1]]", "value: 0: Set items should be hashable"),
        (taking(Stay), "value={'nights': 9}", "book at most 3 nights"),
        (
            taking(pydantic.create_model("Trip", start=(datetime.date, ...))),
            "value={'start': 'May'}",
            "value: start: Input should be a valid date",
        ),
        (Tool(taking(int), input_schema={}), "value=1, other=1", "argument 'other'"),
        (Tool(taking(int), input_schema={}), "", "argument: 'value'"),
    ],
)
def test_a_mistake_in_the_code_s_own_arguments_is_named(runner, function, arguments, told):
    assert told in runner.run(f"await f({arguments})", tools={"f": function}).error.message
