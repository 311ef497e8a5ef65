"""Write codeward policies in Python.

A policy is the one dataclass in `policy.py` that derives from any of `Validator`, `Approver` and
`Filter`. Its fields are its settings.
"""

from ._call import Budget, Call, Content, EarlierCall
from ._policy import (
    ALLOW,
    KEEP,
    Approver,
    Decision,
    Filter,
    Finding,
    Policy,
    Rule,
    Treatment,
    Validator,
)
from ._program import Fact, Mount, Node, Program, Span, Tool, is_within

__all__ = [
    "ALLOW",
    "KEEP",
    "Approver",
    "Budget",
    "Call",
    "Content",
    "Decision",
    "EarlierCall",
    "Fact",
    "Filter",
    "Finding",
    "Mount",
    "Node",
    "Policy",
    "Program",
    "Rule",
    "Span",
    "Tool",
    "Treatment",
    "Validator",
    "is_within",
]
