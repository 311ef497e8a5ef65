"""`call_tool`, and each tool as a function."""

from __future__ import annotations

import sys

from .channel import ANSWER, CALL, Channel, running_loop
from .values import decode, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class ToolError(RuntimeError):
    """A tool failed, or its call was refused."""

    __module__ = "builtins"


class Tools:
    def __init__(self, channel: Channel, payload_limit: int) -> None:
        self._channel = channel
        self._payload_limit = payload_limit
        self._declared: dict[str, list[str]] = {}
        self.functions: dict[str, object] = {}

        async def call_tool(name: str, arguments: Any = (), /, **keywords: object) -> Any:
            """Calls the tool `name`, with keyword arguments or a dict of them."""
            return await self._call(name, dict(arguments, **keywords) if arguments else keywords)

        call_tool.__qualname__ = "call_tool"
        self.call_tool = call_tool

    def declare(self, tools: dict[str, list[str]], namespace: dict[str, Any]) -> None:
        """Makes these tools the functions in scope, sparing names that the code has rebound."""
        if tools == self._declared:
            return
        for name, function in self.functions.items():
            if namespace.get(name) is function:
                del namespace[name]
        self._declared = tools
        self.functions = {name: self._function(name, order) for name, order in tools.items()}
        for name, function in self.functions.items():
            namespace.setdefault(name, function)

    def _function(self, name: str, parameters: list[str]) -> Callable[..., object]:
        async def tool(*values: object, **keywords: object) -> Any:
            if values:
                named = dict(zip(parameters, values))  # noqa: B905
                if len(named) < len(values) or not named.keys().isdisjoint(keywords):
                    raise TypeError(f"pass the arguments of {name}() by name, each once")
                keywords = {**named, **keywords}
            return await self._call(name, keywords)

        tool.__name__ = tool.__qualname__ = name
        return tool

    async def _call(self, name: str, arguments: dict[str, object]) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"a tool's name is a str, not {type(name).__name__}")
        try:
            payload = encode(name) + b"\n" + encode(arguments)
        except (TypeError, ValueError, RecursionError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"the arguments of {name} cannot be sent as JSON: {error}") from None
        if len(payload) > self._payload_limit:
            limit = f"result_bytes ({self._payload_limit})"
            raise ToolError(f"the arguments of {name} are larger than {limit}")
        if loop := running_loop():
            answer, payload = await self._channel.ask_on(loop, CALL, payload)
        else:
            answer, payload = self._channel.ask(CALL, payload)
        if answer != ANSWER:
            raise ToolError(decode(payload))
        return decode(payload)


def report_forgotten_awaits() -> None:
    """Reports a tool call that was never awaited, even if the code has silenced warnings."""
    warnings: Any = __import__("warnings")
    usual = warnings._warn_unawaited_coroutine
    if usual.__module__ == __name__:
        return

    def report(coroutine: Any) -> None:
        if coroutine.cr_code.co_filename != __file__:
            usual(coroutine)
        elif stderr := sys.__stderr__:
            name = coroutine.cr_frame.f_locals.get("name")
            advice = "so the tool did not run; put `await` before the call"
            stderr.write(f"RuntimeWarning: the call of {name!r} was never awaited, {advice}\n")

    warnings._warn_unawaited_coroutine = report
