"""codeward for the OpenAI Agents SDK: an `execute_code` tool whose code can call other tools.

Needs the `openai-agents` extra.
"""

from __future__ import annotations

import json
import uuid
import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from agents import AgentBase, FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText
from agents.mcp import MCPServer
from agents.tool_context import ToolContext

from .._adapter import Adapter, Result, Settings, Waiting
from .._approvals import Answer
from .._conversations import off_loop
from ._asking import Asker, is_interrupted
from ._calls import Calls

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Codeward"]

_MORE_TOOLS = 'There may be more functions for this user: `print(await find_tools(""))` lists all.'


class Codeward(Adapter[ToolContext[Any]]):
    """Holds `tool`, an `execute_code` tool whose code can call `tools` and those of `mcp_servers`.

    The SDK does not tell a tool which conversation it serves. Without `conversation`, a session
    lasts for one run of the agent.
    """

    def __init__(
        self,
        tools: Sequence[FunctionTool] = (),
        *,
        mcp_servers: Sequence[MCPServer] = (),
        **settings: Unpack[Settings],
    ) -> None:
        super().__init__(**settings)
        self._calls = Calls(tools, mcp_servers)
        self._asker = Asker(self._calls.names)
        self._runs: dict[int, str] = {}
        self.tool: FunctionTool = self._asker.tool
        self.tool.on_invoke_tool = self._execute
        self.tool.is_enabled = self._update_description

    async def _update_description(self, ctx: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        """The SDK asks this before each turn. All runs share the text, so it is about no user."""
        tools = await self._calls.for_everyone(ctx, agent)
        description = await off_loop(lambda *_: self._describe(tools, {}))
        more = f" {_MORE_TOOLS}" if self._calls.depend_on_the_run else ""
        self.tool.description = description + more
        return True

    async def _execute(self, ctx: ToolContext[Any], arguments: str) -> Any:
        tools = await self._calls.declared(ctx)

        async def resume(waiting: Waiting, answers: list[Answer]) -> Result:
            # A restored run is a new object, which must find the session of the one that paused.
            run = self._name_run(ctx, waiting["state"].get("run"))
            execution = self._execution(ctx, run, run)
            execution.tools = tools
            return _of_run(run, await off_loop(partial(execution.resume, waiting, answers)))

        result = None
        if not is_interrupted(ctx):
            if (code := _code(arguments)) is None:
                return 'Nothing was run: the arguments must be JSON, as in {"code": "1 + 1"}.'
            run = self._name_run(ctx)
            execution = self._execution(ctx, run, run)
            execution.tools = tools
            result = _of_run(run, await off_loop(partial(execution.start, code)))
        if result is None or result["waiting"]:
            result = await self._asker.ask(ctx, arguments, result, resume)
        return None if result is None else _for_the_model(result)

    def _name_run(self, ctx: ToolContext[Any], name: str | None = None) -> str:
        """Of all that a tool is given, only the counter of usage is the same throughout a run."""
        key = id(ctx.usage)
        if key not in self._runs:
            weakref.finalize(ctx.usage, self._runs.pop, key, None)
        self._runs[key] = name or self._runs.get(key) or uuid.uuid4().hex
        return self._runs[key]


def _of_run(run: str, result: Result) -> Result:
    if result["waiting"]:
        result["waiting"]["state"]["run"] = run
    return result


def _code(arguments: str) -> str | None:
    try:
        code = json.loads(arguments)["code"]
    except (ValueError, KeyError, TypeError):
        return None
    return code if isinstance(code, str) else None


def _for_the_model(result: Result) -> Any:
    images = [ToolOutputImage(image_url=f"data:{t};base64,{it}") for t, it in result["images"]]
    return [ToolOutputText(text=result["text"]), *images] if images else result["text"]
