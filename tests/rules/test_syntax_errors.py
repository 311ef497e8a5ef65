"""Syntax errors, with CPython as the oracle, on standard modules that were given one typo each."""

import ast
import inspect
import random
import re
import shlex
import statistics
import textwrap
import warnings
from collections import Counter

import pytest

TOKEN = re.compile(r"\w+|\n +|\S")
STRAY = [*"()[]{}:,='\".", "“", "\u00a0", " x ", " if ", "\n", "\n  "]
# Where CPython says more than "invalid syntax", these must be said too.
PHRASES = [
    "was never closed",
    "unmatched",
    "does not match opening",
    "unterminated",
    "invalid character",
    "invalid non-printable",
    "unexpected indent",
    "unindent does not match",
    "expected an indented block",
    "expected ':'",
    "forgot a comma",
    "instead of '='",
]


def with_typo(rng, code):
    token = rng.choice(list(TOKEN.finditer(code)))
    new = rng.choice(["", "", token[0] + rng.choice(STRAY), rng.choice(STRAY), token[0][:-1]])
    return code[: token.start()] + new + code[token.end() :]


def cpythons_error(code):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(code)
        except SyntaxError as error:
            return error


def compare(client, programs, rounds):
    """Counts how often each thing was wanted, and collects the programs in which it was missed."""
    rng, wanted, missed = random.Random(14), Counter(), []
    while wanted["line"] < rounds:
        code = with_typo(rng, rng.choice(programs))
        theirs = cpythons_error(code)
        # What a newer Python accepts, or the runner mends, is no error here.
        ours = theirs and client.check(code).get("error")
        if not ours:
            continue
        checks = {phrase: phrase in ours["message"] for phrase in PHRASES if phrase in theirs.msg}
        for what, holds in {"line": ours["line"] == theirs.lineno, **checks}.items():
            wanted[what] += 1
            if not holds:
                missed.append(
                    (what, theirs.lineno, theirs.msg, ours["line"], ours["message"], code)
                )
    return wanted, missed


def test_the_line_and_the_diagnosis_are_cpythons(serve):
    programs = [
        ast.unparse(node) if index % 2 else ast.get_source_segment(source, node)
        for source in map(inspect.getsource, [shlex, statistics, textwrap])
        for index, node in enumerate(ast.parse(source).body)
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    wanted, missed = compare(serve(), programs, 1500)
    assert set(wanted) == {"line", *PHRASES}
    lines = [miss[:5] for miss in missed if miss[0] == "line"]
    assert len(lines) < wanted["line"] / 100, lines
    assert len(missed) - len(lines) < (wanted.total() - wanted["line"]) / 25, missed


@pytest.mark.parametrize(
    ("code", "line", "message"),
    [
        ("total = sum([1, 2, 3]\nmean = total / 3\nprint(mean)", 1, "'(' was never closed"),
        ("x\u00a0= 1", 1, "invalid non-printable character U+00A0"),
        ("print(“a”)", 1, "invalid character '“' (U+201C)"),
        ("x = 1\nif x = 1:\n    pass", 2, "Maybe you meant '==' or ':=' instead of '='?"),
        ("rows = [\n    1,\n    f(2)\n    3,\n]", 3, "Perhaps you forgot a comma?"),
        ("print 'a'", 1, "Missing parentheses in call to 'print'"),
        (
            "for x in y:\n\nprint(x)",
            3,
            "expected an indented block after 'for' statement on line 1",
        ),
        ("try:\n    x\ny", 3, "expected 'except' or 'finally' block"),
        ("x = 'a\ny = 1", 1, "unterminated string literal"),
        ("x = 3px", 1, "invalid decimal literal"),
        ("x = 1 if y", 1, "expected 'else' after 'if' expression"),
        ("if x:\n\ty\n        z", 3, "inconsistent use of tabs and spaces"),
        ("```python\nx = 1\nx x\n```", 3, "invalid syntax"),
    ],
)
def test_common_slips(serve, code, line, message):
    error = serve().check(code)["error"]
    assert (error["type"], error["line"]) == ("SyntaxError", line)
    assert message in error["message"]
