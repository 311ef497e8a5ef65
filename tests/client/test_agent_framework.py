"""The provider and the tool, in the framework's real agent loop with a scripted model."""

import asyncio
import base64

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    Message,
    tool,
)
from codeward import ToolError
from codeward.agent_framework import CodewardCodeActProvider, CodewardExecuteCodeTool, FileMount


class Script(FunctionInvocationLayer, BaseChatClient):
    """Calls `execute_code` with each program in turn, and keeps what it was sent."""

    def __init__(self, *programs):
        super().__init__()
        self.programs = list(programs)
        self.results = []

    async def _inner_get_response(self, *, messages, options, **_):
        self.options = options
        self.results = [c for m in messages for c in m.contents if c.type == "function_result"]
        reply = Content.from_text("done")
        if self.programs:
            call, arguments = f"call-{len(self.programs)}", {"code": self.programs.pop(0)}
            reply = Content.from_function_call(call, "execute_code", arguments=arguments)
        return ChatResponse(messages=[Message("assistant", [reply])])


@pytest.fixture(params=[CodewardCodeActProvider, CodewardExecuteCodeTool])
def make(request, options):
    made = []

    def make(**settings):
        made.append(request.param(**options, **settings))
        return made[-1]

    yield make
    for surface in made:
        surface.close()


async def talk(surface, *programs, approve=None, **run_options):
    """Runs an agent to its end, answering each approval request with `approve`."""
    model = Script(*programs)
    place = "tools" if isinstance(surface, CodewardExecuteCodeTool) else "context_providers"
    agent = Agent(client=model, **{place: [surface]})
    session = agent.create_session()
    response = await agent.run("go", session=session, **run_options)
    while requests := response.user_input_requests:
        answers = [each.to_function_approval_response(approve(each)) for each in requests]
        response = await agent.run(Message("user", answers), session=session)
    assert response.text == "done"
    return model


def converse(*arguments, **options):
    return asyncio.run(talk(*arguments, **options))


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_the_model_is_told_of_the_tools_and_gets_output_and_result(make):
    loops = set()

    async def stock(item: str) -> dict:
        loops.add(asyncio.get_running_loop())
        return {"count": len(item)}

    async def main():
        loops.add(asyncio.get_running_loop())
        return await talk(make(tools=[add, stock]), code)

    code = """
a, b = await asyncio.gather(stock(item="bolt"), call_tool("stock", item="nut"))
print("counted")
{"total": await add(a=a["count"], b=b["count"])}
"""
    model = asyncio.run(main())
    assert [item.text for item in model.results[0].items] == ["counted\n", '{"total": 7}']
    [offered] = model.options["tools"]
    assert offered.to_json_schema_spec()["function"]["name"] == "execute_code"
    assert "Add two numbers." in offered.description + model.options.get("instructions", "")
    assert len(loops) == 1


def test_the_model_can_read_and_mend_a_denial_and_an_exception(make):
    model = converse(make(), "import subprocess", "print('so far')\n1 / 0", "x = 1")
    denied, failed, quiet = model.results
    assert "denied" in denied.result and "subprocess" in denied.result
    assert "so far" in failed.result and "ZeroDivisionError" in failed.result
    assert [item.error_code for item in failed.items if item.type == "error"] == ["error"]
    assert "printed nothing" in quiet.result


@pytest.mark.parametrize("approved", [True, False])
def test_a_tool_that_needs_approval_brings_the_framework_s_flow(make, approved):
    sent, asked = [], []

    @tool(approval_mode="always_require")
    def send(to: str) -> None:
        sent.append(to)

    def approve(request):
        asked.append((request.function_call.parse_arguments(), list(sent)))
        return approved

    code = "await send(to=str(await add(a=1, b=2)))"
    converse(make(tools=[add, send]), code, approve=approve)
    assert asked == [({"code": code}, [])]
    assert sent == (["3"] if approved else [])


def test_approval_mode_asks_about_every_run(make):
    asked = []
    surface = make(approval_mode="always_require")
    model = converse(surface, "1 + 1", approve=lambda request: asked.append(request) or True)
    assert (len(asked), model.results[0].result) == (1, "2")


def test_what_the_framework_did_not_ask_goes_to_the_callback_or_is_refused(make):
    always = {"approval": {"settings": {"ask": "always"}}}
    assert "not_approved" in converse(make(policies=always), "1").results[0].result
    assert converse(make(policies=always, approve=lambda _: True), "1").results[0].result == "1"
    per_call = make(
        tools=tool(add, approval_mode="always_require"),
        policies={"approval": {"settings": {"ask": "per-call"}}},
        approve=lambda request: request.arguments["a"] < 100,
    )
    model = converse(
        per_call, "await add(a=1, b=1)", "await add(a=100, b=1)", approve=lambda _: True
    )
    assert model.results[0].result == "2" and "status error" in model.results[1].result


@pytest.mark.parametrize("detailed", [False, True])
def test_a_tool_s_exception_reaches_the_model_only_on_request(make, detailed):
    def leaky():
        raise RuntimeError("password=hunter2")

    def helpful():
        raise ToolError("try a shorter range")

    surface = make(tools=[leaky, helpful], include_detailed_errors=detailed)
    first, second = converse(surface, "await leaky()", "await helpful()").results
    assert ("hunter2" in first.result) == detailed
    assert "try a shorter range" in second.result


def test_tools_get_the_agent_s_runtime_arguments(make):
    def whoami(ctx: FunctionInvocationContext) -> str:
        return ctx.kwargs["user"]

    surface = make(tools=whoami)
    model = converse(surface, "await whoami()", function_invocation_kwargs={"user": "u-7"})
    assert model.results[0].result == '"u-7"'


def test_files_come_back_as_data(make, tmp_path):
    (tmp_path / "in.txt").write_text("data")
    surface = make(workspace_root=tmp_path, working_directory="/input")
    model = converse(surface, "open('out.csv', 'w').write(open('in.txt').read().upper())")
    [file] = [item for item in model.results[0].items if item.type == "data"]
    assert (file.media_type, file.additional_properties["path"]) == ("text/csv", "/input/out.csv")
    assert base64.b64decode(file.uri.partition(",")[2]) == b"DATA"
    assert (tmp_path / "out.csv").read_text() == "DATA"


def test_tools_are_added_and_removed(make):
    surface = make()
    surface.add_tools(add)
    surface.add_tools([tool(add, name="plus", approval_mode="always_require")])
    assert [each.name for each in surface.get_tools()] == ["add", "plus"]
    surface.remove_tool("plus")
    with pytest.raises(KeyError):
        surface.remove_tool("plus")
    assert converse(surface, "await add(a=1, b=2)").results[0].result == "3"
    surface.clear_tools()
    assert "NameError" in converse(surface, "await add(a=1, b=2)").results[0].result


def test_mounts_are_added_and_removed(make, tmp_path):
    (tmp_path / "in.txt").write_text("mounted")
    surface, read = make(), f"open('{tmp_path}/in.txt').read()"
    surface.add_file_mounts(str(tmp_path))
    assert surface.get_file_mounts() == [FileMount(tmp_path, str(tmp_path), "read-only")]
    got, refused = converse(surface, read, f"open('{tmp_path}/new.txt', 'w')").results
    assert got.result == '"mounted"' and "status error" in refused.result
    surface.remove_file_mount(f"{tmp_path}/")
    assert "status error" in converse(surface, read).results[0].result
    surface.add_file_mounts((tmp_path, "data"))
    assert [mount.mount_path for mount in surface.get_file_mounts()] == ["/data"]
    surface.clear_file_mounts()
    assert surface.get_file_mounts() == []
    with pytest.raises(ValueError, match="overlay"):
        surface.add_file_mounts(FileMount(tmp_path, "/data", "overlay"))


def test_cancelling_the_agent_cancels_the_run(make):
    async def main():
        started = asyncio.Event()

        async def begin():
            started.set()

        surface = make(tools=begin, limits={"concurrent_runs": 1, "timeout_seconds": 600})
        task = asyncio.create_task(talk(surface, "await begin()\nwhile True: pass"))
        await asyncio.wait_for(started.wait(), 60)
        task.cancel()
        return await asyncio.wait_for(talk(surface, "2"), 60)

    assert asyncio.run(main()).results[0].result == "2"


def test_the_tool_serialises_with_its_computed_fields(options):
    standalone = CodewardExecuteCodeTool(tools=add, approval_mode="always_require", **options)
    assert standalone.to_dict()["approval_mode"] == "always_require"
    assert "add(" in standalone.to_dict()["description"] + standalone.build_instructions()
    standalone.close()
