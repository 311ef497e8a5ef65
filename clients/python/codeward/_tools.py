"""Functions as tools."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, overload

from . import _schema
from ._errors import BadArgument, InvalidRequest
from ._protocol import encode


class Tool:
    """A function that code may call, with what the model and the policies are told about it.

    The name, description and schema default to the function's name, docstring and annotations.
    A call that takes longer than `timeout_seconds` fails, and the code can catch that.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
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
        signature = _signature_of(function)
        if description is None:
            description = with_returns(inspect.getdoc(plain), signature.returns)
        self.function = function
        self._signature = signature if input_schema is None else signature._replace(convert=None)
        self._is_async = inspect.iscoroutinefunction(function)
        self._spec: dict[str, Any] = {
            "name": name,
            "input_schema": signature.schema if input_schema is None else dict(input_schema),
        }
        if description:
            self._spec["description"] = description
        if requires_approval:
            self._spec["requires_approval"] = True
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
        own_schema = self._spec["input_schema"] is not self._signature.schema
        return Tool(
            self.function.__get__(instance),
            name=self.name,
            description=self.description,
            input_schema=self.input_schema if own_schema else None,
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

    def _invoke(self, arguments: dict[str, Any]) -> Any:
        _, convert, positional, _ = self._signature
        if convert:
            arguments = convert(arguments)
        leading = [arguments.pop(p.name, p.default) for p in positional] if positional else ()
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
    requires_approval: bool = False,
    timeout_seconds: float | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **declared: Any) -> Any:
    """`Tool` as a decorator: `@tool(requires_approval=True)`."""
    return Tool(function, **declared) if function else functools.partial(Tool, **declared)


def with_returns(description: str | None, returns: str | None) -> str:
    """A description that also says what comes back, which code needs to know before it runs."""
    return "\n\n".join(filter(None, [description, returns and f"Returns: {returns}"]))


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


class _Signature(NamedTuple):
    schema: _schema.Schema
    convert: _schema.Convert | None
    positional: tuple[inspect.Parameter, ...]
    returns: str | None


# Reading annotations costs more than a run, so it is done once for each function. A method is
# made anew at each access, so it is filed under its function.
_FUNCTIONS: weakref.WeakKeyDictionary[Any, _Signature] = weakref.WeakKeyDictionary()
_METHODS: weakref.WeakKeyDictionary[Any, _Signature] = weakref.WeakKeyDictionary()


def _signature_of(function: Callable[..., Any]) -> _Signature:
    cache, key = (
        (_METHODS, function.__func__) if inspect.ismethod(function) else (_FUNCTIONS, function)
    )
    cacheable = inspect.isfunction(key)
    if cacheable and key in cache:
        return cache[key]
    try:
        declared = inspect.signature(function)
    except ValueError:  # Some functions written in C publish no signature.
        return _Signature({"type": "object"}, None, (), None)
    # What `functools.partial` fixed, such as a tenant or a key, is not for the code to see or set.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = [each for each in declared.parameters.values() if each.name not in fixed]
    schema, convert = _schema.of_parameters(function, parameters)
    if fixed and schema["additionalProperties"]:
        schema["propertyNames"] = {"not": {"enum": list(fixed)}}
    positional = tuple(each for each in parameters if each.kind is each.POSITIONAL_ONLY)
    signature = _Signature(
        schema, convert, positional, _schema.spelt(function, declared.return_annotation)
    )
    if cacheable:
        cache[key] = signature
    return signature
