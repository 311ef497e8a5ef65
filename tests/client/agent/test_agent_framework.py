"""The provider and the tool, in the framework's real agent loop with a scripted model."""

import asyncio
import base64
import datetime
import threading
import time
from decimal import Decimal
from pathlib import Path

import pytest
from agent_framework import Agent, FunctionInvocationContext, tool
from codeward import Runner, ToolError
from codeward.agent_framework import CodewardCodeActProvider, CodewardExecuteCodeTool, FileMount
from scripted_agent import Script, add, converse, ok, talk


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
    [text] = [item.text for item in model.results[0].items]
    assert "counted" in text and '{"total":7}' in text.replace(" ", "")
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
    assert quiet.result.startswith("status: ok")


def test_the_model_reads_the_runner_s_own_text(make, options):
    programs = ["print('x' * 99_000)", "2**20000", "1 / 0", "import subprocess", "x = 1"]
    with Runner(**options) as runner, runner.session() as session:
        texts = [session.run(code).text for code in programs]
    assert [each.result for each in converse(make(), *programs).results] == texts
    assert len(texts[0]) <= 16_000 and "398027684033796659" in texts[1]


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


@pytest.mark.parametrize(
    "code", ["```python\nawait send()\n```", "\ufeff  x = 1\r\n  await send()\r\n"]
)
def test_a_yes_covers_the_code_as_the_runner_tidies_it(make, code):
    sent, asked = [], []
    send = tool(lambda: sent.append(1), name="send", approval_mode="always_require")
    converse(make(tools=send), code, approve=lambda request: asked.append(request) or True)
    assert (len(asked), sent) == (1, [1])


def test_approval_mode_asks_about_every_run(make):
    asked = []
    surface = make(approval_mode="always_require")
    model = converse(surface, "1 + 1", approve=lambda request: asked.append(request) or True)
    assert (len(asked), model.results[0].result) == (1, ok("2"))


def test_what_the_framework_did_not_ask_goes_to_the_callback_or_is_refused(make):
    always = {"approval": {"settings": {"ask": "always"}}}
    refused = converse(make(policies=always), "1", approve=lambda _: False)
    assert "not_approved" in refused.results[0].result
    assert converse(make(policies=always, approve=lambda _: True), "1").results[0].result == ok("1")
    per_call = make(
        tools=tool(add, approval_mode="always_require"),
        policies={"approval": {"settings": {"ask": "per-call"}}},
        approve=lambda request: request.arguments["a"] < 100,
    )
    model = converse(
        per_call, "await add(a=1, b=1)", "await add(a=100, b=1)", approve=lambda _: True
    )
    assert model.results[0].result == ok("2") and "status: error" in model.results[1].result


@pytest.mark.parametrize("name", ["custom", "approval"])
@pytest.mark.parametrize("answer", [None, False, True])
def test_a_yes_to_the_code_does_not_answer_another_approver(make, caplog, name, answer):
    sent, asked = [], []
    probe = Path(__file__).parents[2] / "policy/probe-1.0.0.wasm"
    surface = make(
        tools=tool(lambda: sent.append(1), name="send"),
        approval_mode="always_require",
        policies={name: {"component": probe, "settings": {"run": "ask"}}},
        approve=None if answer is None else lambda request: asked.append(request.reason) or answer,
    )
    asked_again = []

    def yes_to_the_code(request):
        if reason := request.additional_properties.get("reason"):
            asked_again.append(reason)
        return not reason

    [result] = converse(surface, "await send()", approve=yes_to_the_code).results
    pauses = isinstance(surface, CodewardCodeActProvider) and answer is None
    assert asked_again == (["ask"] if pauses else [])
    assert (sent, asked) == ([1] if answer else [], [] if answer is None else ["ask"])
    assert [item.error_code for item in result.items if item.type == "error"] == (
        [] if answer else ["not_approved"]
    )
    for told in (result.result, caplog.text):
        assert ("no `approve` callback" in told) == (answer is None and not pauses)


@pytest.mark.parametrize("detailed", [False, True])
def test_a_tool_s_exception_reaches_the_model_only_on_request(make, caplog, detailed):
    def leaky():
        raise RuntimeError("password=hunter2")

    def helpful():
        raise ToolError("try a shorter range")

    surface = make(tools=[leaky, helpful], include_detailed_errors=detailed)
    first, second = converse(surface, "await leaky()", "await helpful()").results
    assert ("hunter2" in first.result) == detailed
    assert "RuntimeError" in first.result and "password=hunter2" in caplog.text
    assert "try a shorter range" in second.result


def test_the_model_is_told_of_a_mistake_in_its_arguments(make):
    def book(start: datetime.date) -> None: ...

    [result] = converse(make(tools=book), "await book(start='May')").results
    assert "start: Input should be a valid date" in result.result


def test_values_keep_their_types_both_ways(make):
    def weigh(data: bytes, on: datetime.date) -> tuple[Decimal, bytes, datetime.date]:
        return Decimal(len(data)) / 2, data, on

    code = "print(await weigh(data=b'\\xff', on='2025-01-02'))"
    [result] = converse(make(tools=weigh), code).results
    assert "[Decimal('0.5'), b'\\xff', datetime.date(2025, 1, 2)]" in result.result


def test_a_tool_whose_answer_cannot_cross_is_refused_at_once(make):
    def connect() -> threading.Thread: ...

    with pytest.raises(TypeError, match="the answer of connect cannot cross"):
        make(tools=connect)


def test_nobody_is_asked_about_a_call_that_the_framework_would_refuse(make):
    @tool(approval_mode="always_require")
    def book(start: datetime.date) -> None: ...

    asked, policies = [], {"approval": {"mode": "off"}}
    surface = make(tools=book, policies=policies, approve=lambda ask: asked.append(ask.arguments))
    for start in ("May", "2025-01-02"):
        converse(surface, f"await book(start={start!r})", approve=lambda _: True)
    assert asked == [{"start": "2025-01-02"}]


def test_a_sync_tool_keeps_its_instance_and_its_limit_on_invocations(make):
    class Counter:
        step = 5

        @tool(max_invocations=1)
        def count(self) -> int:
            return self.step

    first, second = converse(make(tools=Counter().count), *["await count()"] * 2).results
    assert first.result == ok("5") and "ToolException" in second.result


def test_abandoned_tools_are_cancelled_or_counted_until_they_end(make):
    running, counts, stopped = [], [], threading.Event()

    def slow() -> None:
        running.append(1)
        counts.append(len(running))
        time.sleep(0.1)
        running.pop()

    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    code = """
for seconds, function in [(1, hang)] + [(0.005, slow)] * 40:
    call = asyncio.ensure_future(function())
    await asyncio.sleep(seconds)
    call.cancel()
await was_stopped()
"""
    tools = [slow, hang, tool(lambda: stopped.wait(20), name="was_stopped")]
    [result] = converse(make(tools=tools, limits={"tool_calls_in_flight": 2}), code).results
    assert result.result == ok("true") and 1 <= max(counts) <= 2


def test_tools_get_the_agent_s_runtime_arguments(make):
    def whoami(ctx: FunctionInvocationContext) -> str:
        return ctx.kwargs["user"]

    surface = make(tools=whoami)
    model = converse(surface, "await whoami()", function_invocation_kwargs={"user": "u-7"})
    assert model.results[0].result == ok('"u-7"')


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
    assert converse(surface, "await add(a=1, b=2)").results[0].result == ok("3")
    surface.clear_tools()
    assert "NameError" in converse(surface, "await add(a=1, b=2)").results[0].result


def test_mounts_are_added_and_removed(make, tmp_path):
    (tmp_path / "in.txt").write_text("mounted")
    surface, read = make(), f"open('{tmp_path}/in.txt').read()"
    surface.add_file_mounts(str(tmp_path))
    assert surface.get_file_mounts() == [FileMount(tmp_path, str(tmp_path), "read-only")]
    got, refused = converse(surface, read, f"open('{tmp_path}/new.txt', 'w')").results
    assert got.result == ok('"mounted"') and "status: error" in refused.result
    surface.remove_file_mount(f"{tmp_path}/")
    assert "status: error" in converse(surface, read).results[0].result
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

    assert asyncio.run(main()).results[0].result == ok("2")


def test_the_tool_serialises_with_its_computed_fields(options):
    standalone = CodewardExecuteCodeTool(tools=add, approval_mode="always_require", **options)
    assert standalone.to_dict()["approval_mode"] == "always_require"
    assert "add(" in standalone.to_dict()["description"] + standalone.build_instructions()
    standalone.close()


def test_many_tools_bring_a_tool_that_finds_them(options):
    def shelf(number):
        return tool(lambda: number, name=f"shelf_{number}", description="Counts a shelf. " * 20)

    model = Script("await shelf_7()")
    provider = CodewardCodeActProvider(tools=list(map(shelf, range(60))), **options)
    asyncio.run(Agent(model, context_providers=[provider]).run("count"))
    execute_code, find_tools = model.options["tools"]
    assert "async def" not in execute_code.description
    assert asyncio.run(find_tools.func(query="shelf_7")).startswith("async def shelf_7(")
    assert "7" in model.results[0].result
    provider.close()
