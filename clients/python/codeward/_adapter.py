"""What the adapters for agent frameworks share: their settings, and one call of `execute_code`."""

from __future__ import annotations

import asyncio
import base64
import inspect
import os
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar

from . import _schema
from ._approvals import Answer, Question
from ._cancellation import Cancellation
from ._client import ResumeOptions, RunOptions, for_resuming
from ._conversations import Conversations, Loop, Reply, off_loop
from ._errors import ToolError
from ._given import KEYS
from ._options import Options
from ._process import log
from ._runner import Runner
from ._tools import Tool

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Context = TypeVar("Context")
Arguments = dict[str, Any]
Condition = Callable[[Arguments], bool | Awaitable[bool]]

TOOL_NAME = "execute_code"
_IN_A_SESSION = "Your calls share a session, so variables and files stay from one to the next."
_STOPPED = "the agent's run has been stopped"
_SET_BY_THE_ADAPTER = frozenset(["tools", "approve", "pause", "cancel", "end_session"])


class Settings(Options, total=False):
    """Keyword arguments of an adapter, besides those of `codeward.Runner`."""

    conversation: Callable[[Any], object]
    """Given the framework's run context, names the conversation. Equal names share a session."""
    run_options: Callable[[Any], RunOptions]
    """Given the framework's run context, returns keywords of `Runner.run`, such as `files`."""
    include_detailed_errors: bool
    """Lets code, and so the model, read the text of a tool's exception."""


class Asked(TypedDict):
    """A question, as a call to approve. One about the whole run is a call of `execute_code`."""

    id: str
    name: str
    args: Arguments
    reason: str


class Waiting(TypedDict):
    """All that resuming a run takes. It is JSON, and is kept in the framework's own state."""

    paused: str
    questions: list[Asked]
    state: dict[str, Any]


class Result(TypedDict):
    """How far a call of `execute_code` has come, as JSON."""

    text: str
    ok: bool
    images: list[tuple[str, str]]
    """The media type of each, and its data in base64."""
    waiting: Waiting | None


class Adapter(Generic[Context]):
    """A runner, and the sessions of the conversations that use it."""

    def __init__(
        self,
        *,
        conversation: Callable[[Context], object] | None = None,
        run_options: Callable[[Context], RunOptions] | None = None,
        include_detailed_errors: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if not (options.get("config") or os.environ.get("CODEWARD_CONFIG")):
            # A framework's marks are about single calls, and without this policy so are codeward's.
            options["policies"] = {"approval": {"mode": "off"}, **(options.get("policies") or {})}
        self._runner = Runner(include_detailed_errors=include_detailed_errors, **options)
        self._conversations = Conversations(self._runner)
        self._conversation = conversation
        self._run_options = run_options

    def end_conversation(self, conversation: object) -> None:
        """Close the conversation's session, and cancel its paused run."""
        self._conversations.end(str(conversation))

    def close(self) -> None:
        """End the runner's process now. Otherwise it ends when nothing refers to it."""
        self._conversations.close()

    def __enter__(self) -> Self:
        self._runner.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await off_loop(lambda *_: self.__enter__())

    async def __aexit__(self, *exception: object) -> None:
        await off_loop(lambda *_: self.close())

    def _describe(self, tools: Sequence[Tool], options: Mapping[str, Any]) -> str:
        given = {key: value for key, value in options.items() if key in KEYS}
        described = self._runner.describe(tools=tools, **given)
        return f"{described.description}\n\n{described.instructions}\n\n{_IN_A_SESSION}"

    def _execution(self, context: Context, conversation: object, turn: Hashable) -> Execution:
        """`conversation` is the framework's own name for it, which the application may replace."""
        named = self._conversation(context) if self._conversation else None
        name = conversation if named is None else named
        options = self._run_options(context) if self._run_options else RunOptions()
        if taken := _SET_BY_THE_ADAPTER.intersection(options):
            raise TypeError(f"run_options cannot set {min(taken)!r}")
        return Execution(self._conversations, None if name is None else str(name), turn, options)


class Abort(Exception):
    """Raised by a tool's guard, to end the code and have its cause raised in the agent's run."""


@dataclass
class _Stop:
    """Shared by the tools of one run, any of which may abort it."""

    signal: Cancellation
    cause: BaseException | None = None


class Declared(Tool):
    """A framework's tool, as code sees it. The framework converts the arguments itself.

    `validate` raises pydantic's error for bad arguments. The answer has the type that `function`
    annotates, if that can cross, or else `output_schema`.
    """

    def __init__(
        self,
        call: Callable[[Arguments], Any],
        *,
        name: str,
        description: str | None,
        input_schema: Mapping[str, Any],
        validate: Callable[[Arguments], object] | None = None,
        function: Callable[..., Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        needs_approval: bool | Condition = False,
    ) -> None:
        self.condition = needs_approval if callable(needs_approval) else None
        """Says whether a call needs approval, where that depends on the call."""
        self.waived: list[Arguments] = []
        """The calls that `condition` let through, so that nobody was asked."""
        self.stop = _Stop(Cancellation())
        self._validate = validate

        def call_now(**arguments: Any) -> Any:
            if self.stop.cause:  # Code can be quicker than the cancellation.
                raise ToolError(_STOPPED)
            self._check(arguments)
            return call(arguments)

        async def call_later(**arguments: Any) -> Any:
            try:
                return await call_now(**arguments)
            except Abort as abort:
                self.stop.cause = self.stop.cause or abort.__cause__ or abort
                self.stop.signal.cancel()
                raise ToolError(_STOPPED) from abort

        calling = call_later if inspect.iscoroutinefunction(call) else call_now
        if function and (answer := _crossing_answer(function)) is not Any:
            calling.__annotations__["return"], output_schema = answer, None
        super().__init__(
            calling,
            name=name,
            description=description or "",
            input_schema=input_schema,
            output_schema=output_schema,
            requires_approval=bool(needs_approval),
        )

    def _check(self, arguments: Arguments) -> None:
        if self._validate:
            _schema.validate(self._validate, arguments)


def _crossing_answer(function: Callable[..., Any]) -> Any:
    try:
        _schema.answer_of(function, None)
    except TypeError:
        return Any
    return _schema.return_annotation(function)


def cannot_ask(name: str) -> ToolError:
    """For a tool that stops to ask once its call has begun, when the run can no longer pause."""
    log.warning("the tool %r asked for a person from within: mark it as needing approval", name)
    return ToolError(f"{name} stopped to wait for a person, which this call cannot do")


class Execution:
    """One call of `execute_code`, from its start or a pause to the next pause or its end."""

    def __init__(
        self, conversations: Conversations, name: str | None, turn: Hashable, options: RunOptions
    ) -> None:
        self.tools: list[Declared] = []
        self.name = name
        self.options = options
        self._conversations = conversations
        self._turn = turn
        self._state: dict[str, Any] = {}
        self._stop = _Stop(Cancellation())

    def start(self, code: str, loop: Loop, cancel: Cancellation) -> Result:
        """Blocks. Async tools are awaited on `loop`."""
        options: RunOptions = {**self.options, **self._hosting(cancel), "pause": True}
        reply = self._conversations.run(self.name, self._turn, code, options, loop, self._state)
        return self._settled(reply, loop, cancel)

    def resume(
        self, waiting: Waiting, answers: Iterable[Answer], loop: Loop, cancel: Cancellation
    ) -> Result:
        """Blocks, as `start` does."""
        self._state = dict(waiting["state"])
        return self._settled(self._answer(waiting["paused"], answers, loop, cancel), loop, cancel)

    def _hosting(self, cancel: Cancellation) -> ResumeOptions:
        self._stop.signal = cancel
        for tool in self.tools:
            tool.stop = self._stop
        return {"tools": self.tools, "cancel": cancel}

    def _answer(
        self, paused: str, answers: Iterable[Answer], loop: Loop, cancel: Cancellation
    ) -> Reply:
        options = for_resuming(self.options, self._hosting(cancel))
        return self._conversations.resume(self.name, paused, answers, options, loop, self._state)

    def _settled(self, reply: Reply, loop: Loop, cancel: Cancellation) -> Result:
        """Answer what needs no person, until the run ends or only a person can answer."""
        waiting: Waiting | None = None
        while not self._stop.cause and reply.outcome and (paused := reply.outcome.paused):
            pending = reply.outcome.pending
            waived = [question for question in pending if self._waives(question, loop)]
            if not waived:
                questions = [_asked(question) for question in pending]
                waiting = {"paused": paused, "questions": questions, "state": dict(self._state)}
                break
            reason = "the tool's own condition asks no approval for this call"
            answers = [Answer(question.id, True, reason=reason) for question in waived]
            reply = self._answer(paused, answers, loop, cancel)
        if self._stop.cause:
            raise self._stop.cause
        images = [(f.media_type, base64.b64encode(f.data or b"").decode()) for f in reply.images]
        return {"text": reply.text, "ok": reply.ok, "images": images, "waiting": waiting}

    def _waives(self, question: Question, loop: Loop) -> bool:
        tool = next((each for each in self.tools if each.name == question.tool), None)
        # What a policy asks is for a person, whatever the tool says.
        if question.rules or tool is None or tool.condition is None:
            return False
        arguments = question.arguments or {}
        try:
            needed = tool.condition(arguments)
            if inspect.iscoroutine(needed):
                assert loop, "an async condition comes with a loop"
                needed = asyncio.run_coroutine_threadsafe(needed, loop).result()
        except Exception:
            log.exception("the approval condition of %r failed, so a person is asked", tool.name)
            return False
        if not needed:
            tool.waived.append(arguments)
        return not needed


def _asked(question: Question) -> Asked:
    args = {"code": question.code} if question.tool is None else question.arguments or {}
    name = question.tool or TOOL_NAME
    return {"id": question.id, "name": name, "args": args, "reason": question.reason}
