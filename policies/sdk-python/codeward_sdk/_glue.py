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

from ._policy import Approver, Decision, Finding, Policy, Validator
from ._program import Call, Program
from ._settings import convert

# One more than the runner shows, so that it can tell when some were left out.
MAX_FINDINGS = 101

T = TypeVar("T")


def bind(module: ModuleType, name: str, version: str, world: str) -> type:
    """Returns a class that implements every exported interface."""
    kind = _policy_in(module)
    roles = issubclass(kind, Validator), issubclass(kind, Approver)
    if roles != (world != "approver-policy", world != "validator-policy"):
        wanted = [role for role, has in zip(("validator", "approver"), roles, strict=True) if has]
        raise TypeError(f"for {kind.__name__}, pyproject.toml needs exports = {json.dumps(wanted)}")

    class Exports:
        # Each interface gets an object of its own, so the policy is kept on the class.
        policy: Any

        def configure(self, settings: str) -> None:
            try:
                Exports.policy = convert(json.loads(settings), kind)
            except ValueError as error:
                raise Err(str(error)) from None

        def describe(self) -> Any:
            rules = [types.Rule(rule.id, rule.summary) for rule in kind.rules]
            return types.Description(name, version, rules, self.policy.instructions())

        def validate(self, program: Any) -> list[Any]:
            return _traced(lambda: _findings(self.policy, Program(program)))

        def approve_run(self, program: Any) -> Any:
            return _traced(lambda: _run_decision(self.policy, Program(program)))

        def approve_call(self, program: Any, request: Any) -> Any:
            decide = self.policy.approve_call
            return _traced(lambda: _decision(decide(Program(program), Call(request))))

    return Exports


def _policy_in(module: ModuleType) -> type[Policy]:
    classes = {value for value in vars(module).values() if isinstance(value, type)}
    found = [c for c in classes if issubclass(c, Policy) and c.__module__ == module.__name__]
    if len(found) != 1:
        raise TypeError("policy.py must define one class that derives from Validator or Approver")
    return found[0] if dataclasses.is_dataclass(found[0]) else dataclasses.dataclass(found[0])


def _traced(decide: Callable[[], T]) -> T:
    """Names an exception and its line first, since the runner keeps only the start of output."""
    try:
        return decide()
    except Exception as error:
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        file = frame.f_code.co_filename.rpartition("/")[2]
        print(f"{type(error).__name__}: {error} ({file}, line {line})", file=sys.stderr, flush=True)
        raise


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
