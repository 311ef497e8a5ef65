"""Write codeward policies in Python.

A policy is the one dataclass in `policy.py` that derives from `Validator`, `Approver` or both.
Its fields are its settings.
"""

from ._policy import ALLOW, Approver, Decision, Finding, Policy, Rule, Validator
from ._program import Call, EarlierCall, Fact, Mount, Node, Program, Span, Tool, is_within

__all__ = [
    "ALLOW",
    "Approver",
    "Call",
    "Decision",
    "EarlierCall",
    "Fact",
    "Finding",
    "Mount",
    "Node",
    "Policy",
    "Program",
    "Rule",
    "Span",
    "Tool",
    "Validator",
    "is_within",
]
