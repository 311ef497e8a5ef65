"""codeward for LangChain and LangGraph: an `execute_code` tool whose code can call other tools.

Needs the `langchain` extra.
"""

# No `from __future__ import annotations`: the framework finds what to inject by reading them.

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.human_in_the_loop import ApproveDecision, RejectDecision
from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt
from pydantic import BaseModel, Field, create_model

from .._adapter import TOOL_NAME, Adapter, Result, Settings, Waiting
from .._approvals import Answer
from .._cancellation import Cancellation
from .._conversations import Loop, off_loop
from .._process import log
from ._calls import Calls
from ._progress import Progress

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Codeward"]

_NO_CHECKPOINTER = "nobody can be asked, because the graph has no checkpointer"
_UNREVIEWED = (
    "the agent's HumanInTheLoopMiddleware cannot see calls from code: give it to "
    "Codeward(middleware=[...]) too, or pass middleware=[] if those calls need no review"
)
_NO_RUNTIME: Any = None
_Decision = Annotated[ApproveDecision | RejectDecision, Field(discriminator="type")]


class _Input(BaseModel):
    code: str = Field(description="The Python program.")


class Codeward(Adapter[ToolRuntime[Any, Any]]):
    """Holds `tool`, an `execute_code` tool for `create_agent` or a `ToolNode`.

    Its code can call `tools`. Those calls pass through `middleware`, and not through the agent's.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        *,
        middleware: Sequence[AgentMiddleware[Any, Any, Any]] | None = None,
        **settings: "Unpack[Settings]",
    ) -> None:
        super().__init__(**settings)
        self._calls = Calls(tools, middleware or ())
        self._may_lack_guards = bool(tools) and middleware is None

        def execute(code: str, runtime: ToolRuntime = _NO_RUNTIME) -> Any:
            return self._execute(code, runtime, None, Cancellation())

        async def execute_async(code: str, runtime: ToolRuntime = _NO_RUNTIME) -> Any:
            return await off_loop(partial(self._execute, code, runtime))

        self.tool: BaseTool = StructuredTool(
            name=TOOL_NAME,
            description=self._describe(self._calls.declared(_outside_a_graph(), False), {}),
            args_schema=_Input,
            func=execute,
            coroutine=execute_async,
        )

    def _execute(
        self, code: str, runtime: ToolRuntime[Any, Any] | None, loop: Loop, cancel: Cancellation
    ) -> Any:
        runtime = runtime or _outside_a_graph()
        if self._may_lack_guards and _has_human_in_the_loop(runtime):
            raise TypeError(_UNREVIEWED)
        thread = runtime.config.get("configurable", {}).get("thread_id")
        turn = runtime.execution_info and runtime.execution_info.checkpoint_id
        execution = self._execution(runtime, thread, turn)
        execution.tools = self._calls.declared(runtime, is_async=loop is not None)
        progress = Progress(runtime, loop)
        result = progress.step(partial(execution.start, code, loop, cancel))
        while waiting := result["waiting"]:
            answers = _ask(waiting) if progress.is_kept else _refuse(waiting)
            result = progress.step(partial(execution.resume, waiting, answers, loop, cancel))
        return _for_the_model(result, runtime.tool_call_id)


def _outside_a_graph() -> ToolRuntime[Any, Any]:
    return ToolRuntime({}, None, ensure_config(), lambda _: None, None, None)


def _has_human_in_the_loop(runtime: ToolRuntime[Any, Any]) -> bool:
    """A tool cannot reach its agent's middleware, but that one adds a channel to the graph."""
    read = runtime.config.get("configurable", {}).get("__pregel_read")
    graph = [each for each in getattr(read, "args", ()) if isinstance(each, Mapping)]
    return any("hitl_edited_tool_calls" in channels for channels in graph)


def _ask(waiting: Waiting) -> list[Answer]:
    """Interrupt the graph, in the form that `HumanInTheLoopMiddleware` uses."""
    questions = waiting["questions"]
    request = {
        "action_requests": [
            {"name": it["name"], "args": it["args"], "description": it["reason"]}
            for it in questions
        ],
        "review_configs": [
            {"action_name": it["name"], "allowed_decisions": ["approve", "reject"]}
            for it in questions
        ],
    }
    # The graph does not keep an answer that fails its schema, so the person can give another.
    one_each = Field(min_length=len(questions), max_length=len(questions))
    schema: Any = create_model("Decisions", decisions=(list[_Decision], one_each))
    decisions = interrupt(request, response_schema=schema).decisions
    return [
        Answer(question["id"], decision["type"] == "approve", reason=decision.get("message"))
        for question, decision in zip(questions, decisions, strict=True)
    ]


def _refuse(waiting: Waiting) -> list[Answer]:
    log.warning("an approval was refused: %s", _NO_CHECKPOINTER)
    return [Answer(it["id"], False, reason=_NO_CHECKPOINTER) for it in waiting["questions"]]


def _for_the_model(result: Result, call_id: str | None) -> Any:
    content: Any = result["text"]
    if result["images"]:
        images = [{"type": "image", "mime_type": t, "base64": it} for t, it in result["images"]]
        content = [{"type": "text", "text": content}, *images]
    if call_id is None:
        return content
    status = "success" if result["ok"] else "error"
    return ToolMessage(content, tool_call_id=call_id, name=TOOL_NAME, status=status)
