"""What a policy is shown. Each part is fetched from the runner when it is first asked for."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol


class Span(Protocol):
    """A range of bytes in the code, as UTF-8."""

    start: int
    end: int


class Tool(Protocol):
    """A tool that the code may call."""

    name: str
    requires_approval: bool


class Mount(Protocol):
    """A host file or folder that the code may use."""

    path: str
    writable: bool


class Argument(Protocol):
    """An argument of a call, or a key. `literal` is JSON, if the value is a literal."""

    keyword: str | None
    literal: str | None


def is_within(name: str, outer: str) -> bool:
    """Whether the dotted `name` is `outer` or lies inside it, as `os.path` does in `os`."""
    return name == outer or name.startswith(outer + ".")


@dataclass
class Fact:
    """One thing that the code does with a name, however it spelt that name."""

    kind: str
    """`import`, `name`, `attribute` (of an object of unknown origin) or `tool`."""
    name: str
    """The qualified name (builtins are `builtins.*`), the bare attribute, or the tool's name."""
    usage: str
    """`read`, `call`, `write`, `delete` or `escape` (it goes where it cannot be followed)."""
    span: Span
    via: list[str]
    arguments: list[Argument]
    detail: str | None

    @property
    def is_call(self) -> bool:
        return self.usage == "call"

    @property
    def is_escape(self) -> bool:
        return self.usage == "escape"

    @property
    def unpacks(self) -> bool:
        """Whether the call has `*` or `**` arguments, which could hold anything."""
        return any(argument.keyword in ("*", "**") for argument in self.arguments)

    def reaches(self, name: str) -> bool:
        """Whether this names `name` or a member of it, or something that holds it escapes."""
        holds = self.is_escape and is_within(name, self.name)
        return self.kind == "name" and (holds or is_within(self.name, name))

    def argument(self, position: int, keyword: str) -> Argument | None:
        """The argument passed by this keyword or at this position, unless unpacking hides it."""
        for index, argument in enumerate(self.arguments):
            positional = all(earlier.keyword is None for earlier in self.arguments[: index + 1])
            if argument.keyword == keyword or (index == position and positional):
                return argument
        return None

    def literal(self, position: int, keyword: str) -> object:
        """That argument's value; `None` if it is absent or not a literal."""
        argument = self.argument(position, keyword)
        return json.loads(argument.literal) if argument and argument.literal else None


@dataclass(eq=False)
class Node:
    """A node of the syntax tree, in the terms of Python's `ast` module."""

    kind: str
    field_name: str
    """The parent's field that holds this node, such as `test`."""
    value: str | None
    """An identifier, operator or literal."""
    span: Span
    parent: Node | None = field(repr=False)
    children: list[Node] = field(default_factory=list, repr=False)

    def child(self, field_name: str) -> Node | None:
        """The first child in this field."""
        return next((child for child in self.children if child.field_name == field_name), None)

    def ancestors(self) -> Iterator[Node]:
        """The nodes around this one, innermost first."""
        node = self
        while node.parent:
            yield (node := node.parent)

    def descendants(self) -> Iterator[Node]:
        """All nodes below this one, in pre-order."""
        waiting = self.children[::-1]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)


class Program:
    """The code of one run, and what it is given."""

    def __init__(self, host: Any) -> None:
        self._host = host

    @cached_property
    def source(self) -> str:
        """Exactly the text that would run."""
        return str(self._host.source())

    @cached_property
    def _bytes(self) -> bytes:
        return self.source.encode()

    def text(self, span: Span) -> str:
        """The code in a span."""
        return self._bytes[span.start : span.end].decode()

    @cached_property
    def facts(self) -> list[Fact]:
        """Everything that the code imports, reaches and calls."""
        return [Fact(**vars(fact)) for fact in self._host.facts()]

    def uses(self, name: str) -> list[Fact]:
        """Every place where the code gets hold of a name such as `time.sleep`, or could."""
        return [fact for fact in self.facts if fact.reaches(name)]

    def imports(self, module: str) -> list[Fact]:
        """The imports of a module, or of anything within it."""
        return [f for f in self.facts if f.kind == "import" and is_within(f.name, module)]

    def tool_uses(self, tool: str) -> list[Fact]:
        """Where the code names a tool, or calls one whose name it computes."""
        return [fact for fact in self.facts if fact.kind == "tool" and fact.name in (tool, "*")]

    @cached_property
    def tree(self) -> list[Node]:
        """Every node of the syntax tree, in pre-order."""
        nodes: list[Node] = []
        for node in self._host.tree():
            parent = None if node.parent is None else nodes[node.parent]
            nodes.append(Node(node.kind, node.field, node.value, node.span, parent))
            if parent:
                parent.children.append(nodes[-1])
        return nodes

    def nodes(self, kind: str) -> list[Node]:
        """The nodes of one class of Python's `ast` module, such as `While`."""
        return [node for node in self.tree if node.kind == kind]

    @cached_property
    def tools(self) -> list[Tool]:
        """The registered tools, whether the code calls them or not."""
        return list(self._host.tools())

    def tool_description(self, tool: str) -> str | None:
        """A tool's description for the model."""
        description: str | None = self._host.tool_description(tool)
        return description

    def tool_schema(self, tool: str) -> Any:
        """The JSON Schema of a tool's arguments, or `None`."""
        return json.loads(self._host.tool_schema(tool) or "null")

    @cached_property
    def mounts(self) -> list[Mount]:
        return list(self._host.mounts())

    @cached_property
    def variables(self) -> list[str]:
        """The names of the configured environment variables."""
        return list(self._host.variables())

    @cached_property
    def labels(self) -> dict[str, str]:
        """What the caller attached to the run."""
        return dict(self._host.labels())

    @cached_property
    def caller(self) -> str | None:
        """The name of the token that the run came with."""
        caller: str | None = self._host.caller()
        return caller

    @cached_property
    def profile(self) -> str | None:
        """The name of the run's profile; `None` for the top level of the configuration."""
        profile: str | None = self._host.profile()
        return profile
