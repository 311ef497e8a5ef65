"""The framework's own MCP tools, and other tools that answer with `Content`."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from agent_framework import Content, MCPStdioTool, function_middleware
from codeward import CodewardError
from codeward.agent_framework import CodewardExecuteCodeTool
from scripted_agent import Script, agent_with, converse, talk

EACH_KIND = "[await order(id=7), await note(), await photo(), await pid()]"
VALUES = [
    {"id": 7, "items": ["tea"]},
    "42",
    # The runner knows this form for an image, and hands its data back as a file.
    {"type": "image", "data": "display-1.png", "mimeType": "image/png"},
]


def shop(**settings):
    script = str(Path(__file__).with_name("shop_server.py"))
    return MCPStdioTool("shop", sys.executable, args=[script], **settings)


def result_of(model):
    return json.loads(model.results[0].result.removeprefix("status: ok\nresult: ").splitlines()[0])


def test_a_server_s_answers_are_values_and_it_ends_with_the_block(make):
    seen = []

    @function_middleware
    async def note(context, call_next):
        seen.append(context.function.name)
        await call_next()

    async def main():
        server = shop(approval_mode="never_require")
        async with make(tools=server) as surface:
            return [
                await talk(surface, EACH_KIND, "await fail()"),
                await talk(surface, EACH_KIND, middleware=[note]),
                await talk(make(tools=server.functions), EACH_KIND),
            ]

    models = asyncio.run(main())
    pid = result_of(models[0])[-1]
    assert [result_of(each) for each in models] == [[*VALUES, pid]] * 3
    assert models[0].results[0].items[1].uri == "data:image/png;base64,iVBORw=="
    assert seen == ["execute_code", "order", "note", "photo", "pid"]
    assert "ToolExecutionException" in models[0].results[1].result
    assert not Path(f"/proc/{pid:d}").exists()


def test_the_agent_connects_a_provider_s_server_and_offers_only_its_allowed_tools(provider):
    server = shop(allowed_tools=["pid"], approval_mode="never_require")
    model = Script("await pid()", "await order(id=7)")

    async def main():
        async with agent_with(provider(tools=server), model) as agent:
            await agent.run("go")

    asyncio.run(main())
    assert "NameError" in model.results[1].result
    assert not Path(f"/proc/{result_of(model):d}").exists()


def test_the_standalone_tool_names_a_server_that_is_not_connected(options):
    with pytest.raises(CodewardError, match="'shop' is not connected"):
        CodewardExecuteCodeTool(tools=shop(), **options).build_instructions()


def test_a_function_may_answer_with_content(make):
    def one() -> Content:
        return Content.from_text('{"result": 1}')

    def several() -> list[Content]:
        return [Content.from_text("see"), Content.from_uri("file:///a.pdf", media_type="a/b")]

    link = {"type": "resource_link", "uri": "file:///a.pdf", "mimeType": "a/b"}
    model = converse(make(tools=[one, several]), "[await one(), await several()]")
    assert result_of(model) == [{"result": 1}, ["see", link]]
