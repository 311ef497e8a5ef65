"""Functions as tools."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, overload

from ._errors import BadArgument, InvalidRequest
from ._values import encode

if TYPE_CHECKING:
    from ._schema import Answer, Arguments


class Tool:
    """A function that code may call, with what the model and the policies are told about it.

    The name, description and schemas default to the function's name, docstring and annotations.
    A call that takes longer than `timeout_seconds` fails, and the code can catch that.
    Raises `TypeError` for an annotation whose values cannot cross.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        requires_approval: bool = False,
        timeout_seconds: float | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"a tool must be a function, not {function!r}")
        plain = function.func if isinstance(function, functools.partial) else function
        if name is None:
            name = getattr(plain, "__name__", "<lambda>")
            if name == "<lambda>":
                raise TypeError(f"{function!r} has no name: pass tools={{'name': function}}")
        # Only now, so that a program without tools never waits for pydantic.
        from . import _schema

        self.function = function
        self._own_schemas = input_schema, output_schema
        self._arguments: Arguments = _schema.arguments_of(function, input_schema)
        self._answer: Answer = _schema.answer_of(function, output_schema)
        self._is_async = inspect.iscoroutinefunction(function)
        spec = {
            "description": inspect.getdoc(plain) if description is None else description,
            "output_schema": self._answer.schema,
            "requires_approval": bool(requires_approval),
            "checks_arguments": self._arguments.can_refuse,
        }
        self._spec: dict[str, Any] = {"name": name, "input_schema": self._arguments.schema}
        self._spec.update((key, value) for key, value in spec.items() if value)
        if timeout_seconds is not None:
            self._spec["timeout_seconds"] = timeout_seconds
        self._declaration = encode(self._spec)

    @property
    def name(self) -> str:
        """What code calls it."""
        return str(self._spec["name"])

    @property
    def description(self) -> str:
        """What the model reads."""
        return str(self._spec.get("description", ""))

    @property
    def input_schema(self) -> Mapping[str, Any]:
        """The JSON Schema that the runner checks arguments against."""
        return dict(self._spec["input_schema"])

    @property
    def output_schema(self) -> Mapping[str, Any]:
        """The JSON Schema of its answers, which is empty if nothing is known of them."""
        return dict(self._answer.schema)

    @property
    def requires_approval(self) -> bool:
        """Whether a person must agree first."""
        return "requires_approval" in self._spec

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """Bind a decorated method, keeping what was declared for it."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        return Tool(
            self.function.__get__(instance),
            name=self.name,
            description=self.description,
            input_schema=self._own_schemas[0],
            output_schema=self._own_schemas[1],
            requires_approval=self.requires_approval,
            timeout_seconds=self._spec.get("timeout_seconds"),
        )

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def _renamed(self, name: str) -> Tool:
        renamed = object.__new__(Tool)
        vars(renamed).update(vars(self), _spec={**self._spec, "name": name})
        renamed._declaration = encode(renamed._spec)
        return renamed

    def _check(self, arguments: dict[str, Any]) -> None:
        """Raise what `_invoke` would before it calls the function."""
        self._check_binding(*self._arguments.read(arguments))

    def _invoke(self, arguments: dict[str, Any]) -> Any:
        leading, arguments = self._arguments.read(arguments)
        try:
            return self.function(*leading, **arguments)
        except TypeError:
            self._check_binding(leading, arguments)
            raise

    def _check_binding(self, leading: Iterable[Any], arguments: dict[str, Any]) -> None:
        """Name a missing or unknown argument, which a schema given by hand can let through."""
        try:
            inspect.signature(self.function, follow_wrapped=False).bind(*leading, **arguments)
        except TypeError as mistake:
            raise BadArgument(str(mistake)) from None
        except ValueError:  # It publishes no signature.
            pass


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    input_schema: Mapping[str, Any] | None = None,
    output_schema: Mapping[str, Any] | None = None,
    requires_approval: bool = False,
    timeout_seconds: float | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **declared: Any) -> Any:
    """`Tool` as a decorator: `@tool(requires_approval=True)`."""
    return Tool(function, **declared) if function else functools.partial(Tool, **declared)


Tools = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


_EQUAL_ONLY_IF_SAME = (Tool, types.FunctionType, types.MethodType, functools.partial)


class Toolbox:
    """The tools of one run, with their declarations as JSON."""

    __slots__ = ("by_name", "declarations", "_given")

    def __init__(self, given: tuple[Any, ...] = ()) -> None:
        self._given: tuple[Any, ...] | None = given
        self.by_name: dict[str, Tool] = {}
        for entry in given:
            name, function = entry if isinstance(entry, tuple) else (None, entry)
            if not isinstance(function, _EQUAL_ONLY_IF_SAME):
                self._given = None
            if not isinstance(function, Tool):
                function = Tool(function, name=name)
            elif name is not None:
                function = function._renamed(name)
            if self.by_name.setdefault(function.name, function) is not function:
                raise InvalidRequest(f"two tools are named {function.name!r}")
        listed = ",".join([each._declaration for each in self.by_name.values()])
        self.declarations = f',"tools":[{listed}]' if listed else ""

    def holding(self, tools: Tools) -> Toolbox:
        """A toolbox of exactly `tools`: this one, if that is what it holds."""
        if type(tools) is list:
            given = tuple(tools)
        elif callable(tools):
            given = (tools,)
        else:
            given = tuple(tools.items() if isinstance(tools, Mapping) else tools)
        return self if given == self._given else Toolbox(given)
