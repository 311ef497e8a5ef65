"""`call_tool`, and each tool as a function."""

from __future__ import annotations

import builtins
import sys

from .answers import BYTES, Mismatch, Typing, wanted
from .arguments import encode_arguments
from .channel import ANSWER, CALL, SERVICE, Channel, running_loop
from .values import decode, encode, without_surrogates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_NAME_CHARS = 256
# For a name that is no tool's. The runner refuses the call, and says why.
_NO_CARD = {"parameters": [], "omitted": [], "holds": [0, 0], "stub": ""}


class ToolError(RuntimeError):
    """A tool failed, or its call was refused."""

    __module__ = "builtins"


class Tools:
    def __init__(self, channel: Channel, payload_limit: int) -> None:
        self._channel = channel
        self._payload_limit = payload_limit
        self._edition = 0
        self._has_all = False
        self._cards: dict[str, dict[str, Any]] = {}
        self.functions: dict[str, object] = {}

        async def call_tool(name: str, arguments: Any = (), /, **keywords: object) -> Any:
            """Calls the tool `name`, with keyword arguments or a dict of them."""
            return await self._call(name, dict(arguments, **keywords) if arguments else keywords)

        call_tool.__qualname__ = "call_tool"
        self.call_tool = call_tool

    def declare(self, offer: dict[str, Any], namespace: dict[str, Any]) -> None:
        """Defines the functions that this code can need, sparing names that it has rebound."""
        if offer["edition"] != self._edition:
            for name, function in self.functions.items():
                if namespace.get(name) is function:
                    del namespace[name]
            self._edition, self._has_all = offer["edition"], False
            self._cards, self.functions = {}, {}
        for name, card in offer["cards"].items():
            self._cards.setdefault(name, card)
        names = offer["functions"]
        if "all" in offer["needs"] and not self._has_all:
            names, self._has_all = self._ask(None), True
        for name in names:
            if name not in self.functions:
                self.functions[name] = self.function(name)
                namespace.setdefault(name, self.functions[name])
        if "help" in offer["needs"]:
            vars(builtins)["help"] = self._help
            for name in offer["functions"]:
                self.functions[name].__doc__ = self._card(name, "stub")["stub"]

    def names(self) -> list[str]:
        """Every tool that can be a function, also those that no code has needed yet."""
        try:
            return list(self._ask(None))
        except ToolError:
            return list(self.functions)

    def _help(self, *topics: object) -> None:
        name = getattr(topics[0], "__name__", topics[0]) if len(topics) == 1 else None
        if isinstance(name, str) and (topics[0] is name or topics[0] is self.functions.get(name)):
            if stub := self._card(name, "stub")["stub"]:
                return print(stub, end="")
        __import__("pydoc").help(*topics)

    def _card(self, name: str, needed: str = "holds") -> dict[str, Any]:
        """What `tools/typing/card.rs` says of a tool, with at least the key `needed`."""
        if needed not in self._cards.get(name, ()):
            can_exist = len(name) <= _NAME_CHARS and name == without_surrogates(name)
            self._cards[name] = (can_exist and self._ask(name)) or _NO_CARD
        return self._cards[name]

    def _ask(self, name: str | None) -> Any:
        answer, payload = self._channel.ask(SERVICE, encode({"service": "tool", "name": name}))
        if answer != ANSWER:
            raise ToolError(decode(payload))
        return decode(payload)

    def function(self, name: str) -> Callable[..., object]:
        async def tool(*values: object, **keywords: object) -> Any:
            if values:
                named = dict(zip(self._card(name)["parameters"], values))  # noqa: B905
                if len(named) < len(values) or not named.keys().isdisjoint(keywords):
                    raise TypeError(f"pass the arguments of {name}() by name, each once")
                keywords = {**named, **keywords}
            return await self._call(name, keywords)

        tool.__name__ = tool.__qualname__ = name
        return tool

    async def _call(self, name: str, arguments: dict[str, object]) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"a tool's name is a str, not {type(name).__name__}")
        card = self._card(name)
        for key in card["omitted"]:
            if arguments.get(key, key) is None:
                del arguments[key]
        types, root = [], None
        if card["holds"][0] & BYTES:
            card = self._card(name, "types")
            types, root = card["types"], card["roots"][0]
        try:
            payload = encode(name) + b"\n" + encode_arguments(arguments, types, root)
        except (TypeError, ValueError, RecursionError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"the arguments of {name} cannot be sent as JSON: {error}") from None
        if len(payload) > self._payload_limit:
            limit = f"result_bytes ({self._payload_limit})"
            raise ToolError(f"the arguments of {name} are larger than {limit}")
        if self._channel.record:
            self._channel.record.send_readings()
        if loop := running_loop():
            answer, payload = await self._channel.ask_on(loop, CALL, payload)
        else:
            answer, payload = self._channel.ask(CALL, payload)
        if answer != ANSWER:
            raise ToolError(decode(payload))
        if converting := wanted(card["holds"][1], payload):
            return self._typed(name, decode(payload), converting)
        return decode(payload)

    def _typed(self, name: str, answer: object, converting: int) -> Any:
        card = self._card(name, "types")
        try:
            return Typing(card["types"], converting).typed(card["roots"][1], answer)
        except (Mismatch, RecursionError) as mismatch:
            error = ToolError(
                f"{name} ran, but its answer is not what it declares: {mismatch}. "
                "This error's `answer` is that answer as JSON values."
            )
        vars(error)["answer"] = answer
        raise error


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
