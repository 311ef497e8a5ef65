"""Joins a policy to the bindings that componentize-py generates while it builds."""

import dataclasses
import json
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from componentize_py_types import Err  # type: ignore[import-not-found]
from wit_world.imports import types  # type: ignore[import-not-found]

from ._call import Call, Content
from ._policy import Approver, Decision, Filter, Finding, Policy, Treatment, Validator
from ._program import Program
from ._settings import convert

# One more than the runner shows, so that it can tell when some were left out.
MAX_FINDINGS = 101
ROLES = {"validator": Validator, "approver": Approver, "filter": Filter}

T = TypeVar("T")


def bind(module: ModuleType, name: str, version: str, exports: list[str]) -> type:
    """Returns a class that implements every exported interface."""
    kind = _policy_in(module)
    wanted = [role for role, base in ROLES.items() if issubclass(kind, base)]
    if set(wanted) != set(exports):
        raise TypeError(f"for {kind.__name__}, pyproject.toml needs exports = {json.dumps(wanted)}")

    class Exports:
        # Each interface gets an object of its own, so the policy is kept on the class.
        policy: Any

        @_reported
        def configure(self, settings: str) -> None:
            try:
                Exports.policy = convert(json.loads(settings), kind)
            except ValueError as error:
                raise Err(str(error)) from None

        @_reported
        def describe(self) -> Any:
            if kind.needs_origins:
                types.need_origins()
            types.mention_tools(list(self.policy.mentioned_tools()))
            rules = [types.Rule(rule.id, rule.summary) for rule in kind.rules]
            return types.Description(name, version, rules, self.policy.instructions())

        @_reported
        def validate(self, program: Any) -> list[Any]:
            return _findings(self.policy, Program(program))

        @_reported
        def approve_run(self, program: Any) -> Any:
            return _run_decision(self.policy, Program(program))

        @_reported
        def approve_call(self, program: Any, request: Any) -> Any:
            call = Call(request, types.Account)
            return _decision(self.policy.approve_call(Program(program), call))

        @_reported
        def scope(self, program: Any) -> Any:
            return _scope(self.policy, Program(program))

        @_reported
        def treat(self, program: Any, content: Any) -> Any:
            return _treatment(self.policy.treat(Program(program), Content(content)))

    return Exports


def _policy_in(module: ModuleType) -> type[Policy]:
    classes = {value for value in vars(module).values() if isinstance(value, type)}
    found = [c for c in classes if issubclass(c, Policy) and c.__module__ == module.__name__]
    if len(found) != 1:
        raise TypeError("policy.py must define one class that is a Validator, Approver or Filter")
    return found[0] if dataclasses.is_dataclass(found[0]) else dataclasses.dataclass(found[0])


def _reported(method: Callable[..., T]) -> Callable[..., T]:
    """Tells the runner of an exception and its line, which would otherwise be a bare trap."""

    def reporting(*arguments: Any) -> T:
        try:
            return method(*arguments)
        except Err:
            raise
        except BaseException as error:
            frames = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
            own = [(file, line) for file, line in frames if "codeward_sdk" not in file]
            file, line = (own or frames)[-1]
            sys.stdout.flush()
            types.fail(f"{type(error).__name__}: {error} ({file.rpartition('/')[2]}, line {line})")
            raise

    return reporting


def _findings(policy: Validator, program: Program) -> list[Any]:
    findings: list[Finding] = []
    for finding in policy.validate(program):
        if finding not in findings:
            findings.append(finding)
        if len(findings) == MAX_FINDINGS:
            break
    return [_finding(finding) for finding in findings]


def _finding(finding: Finding) -> Any:
    span = finding.span and types.Span(finding.span.start, finding.span.end)
    return types.Finding(finding.rule, finding.message, finding.help, span)


def _run_decision(policy: Approver, program: Program) -> Any:
    return types.RunDecision(
        _decision(policy.approve_run(program)),
        [tool.name for tool in program.tools if policy.watches(tool)],
        [tool.name for tool in program.tools if policy.covers(tool)],
    )


def _decision(decision: object) -> Any:
    match decision:
        case Decision("allow"):
            return types.Decision_Allow()
        case Decision("ask", Finding() as finding):
            return types.Decision_Ask(_finding(finding))
        case Decision("deny", Finding() as finding):
            return types.Decision_Deny(_finding(finding))
    raise TypeError(f"an approver returns ALLOW, Rule.ask(...) or Rule.deny(...), not {decision!r}")


def _scope(policy: Filter, program: Program) -> Any:
    tools = [tool.name for tool in program.tools if policy.sees_tool(program, tool)]
    return types.FilterScope(tools, bool(policy.sees_outcome(program)))


def _treatment(treatment: object) -> Any:
    match treatment:
        case Treatment("keep"):
            return types.Treatment_Keep()
        case Treatment("replace", Finding() as finding, str() as text):
            return types.Treatment_Replace(types.Replacement(text, _finding(finding)))
        case Treatment("refuse", Finding() as finding):
            return types.Treatment_Refuse(_finding(finding))
    # Without the value, which may be the very text that was to be hidden.
    raise TypeError("a filter returns KEEP, Rule.replace(text, ...) or Rule.refuse(...)")
