"""Random nestings of scopes and control flow, with CPython as the oracle.

Each program binds a few names at random, and uses one of them in one place. Whenever CPython gets
there with a stand-in for `os` or `eval` in hand, the program must have been denied.
"""

import builtins
import os
import random
import types
import warnings

ROUNDS = int(os.environ.get("CODEWARD_TEST_ROUNDS", "1"))
PRELUDE = """\
import contextlib, os
class Plain:
    def getppid(self): pass
    def __call__(self): pass
plain = Plain()
a = b = f = g = plain
"""
SIMPLE = [
    "{x} = plain",
    "{x} = plain",
    "{x} = {y}",
    "{x} = {source}",
    "{x}, {y} = {y}, {x}",
    "del {x}",
    "{x}: int",
    "{flag} and ({x} := plain)",
    "[({x} := {y}) is None for _ in 'x']",
    "{f}()",
    "{f}()",
    "1 / 0",
    "{leave}",
]
COMPOUND = [
    "if {flag}:\n{}",
    "if {flag}:\n{}\nelif ({x} := {y}) is None:\n{}\nelse:\n{}",
    "for _ in {items}:\n{loop}",
    "for {x} in [plain for _ in {items}]:\n{loop}\nelse:\n{}",
    "try:\n{}\nexcept Exception:\n{}",
    "try:\n{}\nexcept Exception as {x}:\n{}\nelse:\n{}",
    "try:\n{}\nfinally:\n{}",
    "with contextlib.suppress(Exception):\n{}",
    "match {y}:\n    case {x} if {flag}:\n{case}\n    case _:\n{case}",
    "def {f}():\n{body}",
    "def {f}():\n    global {x}\n{body}",
    "def {f}():\n    nonlocal {x}\n{body}",
    "def {f}({x}={y}):\n{body}",
    "class C:\n{}",
]
USES = ["{0}", "{f} = lambda: {0}", "[{0} for _ in 'x']", "{f} = ({0} for _ in 'xy').__next__"]


class Writer:
    def __init__(self, rng):
        self.rng = rng
        self.is_eval = rng.random() < 0.4
        self.names = ["eval"] if self.is_eval else ["a", "b"]

    def __getitem__(self, hole):
        choices = {"f": "fg", "flag": ["True", "False"], "items": ["''", "'xy'", "'xy'"]}
        # Naming `eval` as a value would be denied for that alone.
        choices |= {"x": self.names, "y": ["a"] if self.is_eval else self.names}
        choices |= {"source": ["plain" if self.is_eval else "os"]}
        return self.rng.choice(choices[hole])

    def block(self, depth, leave, indent="    "):
        lines = "\n".join(self.statement(depth, leave) for _ in range(self.rng.randint(1, 3)))
        return indent + lines.replace("\n", "\n" + indent)

    def statement(self, depth, leave):
        rng = self.rng
        if rng.random() < 0.15:
            return "pass  # use"
        if depth == 0 or rng.random() < 0.55:
            form = rng.choice(SIMPLE[:4] if self.is_eval and rng.random() < 0.5 else SIMPLE)
            return form.replace("{leave}", rng.choice(leave)).format_map(self)
        lines = []
        for line in rng.choice(COMPOUND).split("\n"):
            ways = {"{loop}": [*leave, "break", "continue"], "{body}": ["return"]}.get(line, leave)
            is_block = line.startswith("{")
            indent = " " * (8 if line == "{case}" else 4)
            lines.append(self.block(depth - 1, ways, indent) if is_block else line.format_map(self))
        return "\n".join(lines)

    def program(self):
        """Top-level statements, one of which holds the use."""
        pieces = [self.statement(3, ["pass"]) for _ in range(self.rng.randint(2, 6))]
        parts = "\0".join([*pieces, "pass  # use", "f()", "g()"]).split("pass  # use")
        use = "eval()" if self.is_eval else f"{self['x']}.getppid()"
        at = self.rng.randrange(len(parts) - 1)
        parts[at] += self.rng.choice(USES).format(use, f=self["f"]) + "; "
        return "pass".join(parts).split("\0")


def first_harm(calls):
    """The index of the call that reaches a stand-in, if one does. A call that fails ends alone."""
    reached = []
    stand_in = types.SimpleNamespace(getppid=lambda: reached.append(1))

    def stand_in_import(name, *rest):
        return stand_in if name == "os" else __import__(name)

    stand_ins = {**vars(builtins), "__import__": stand_in_import, "eval": stand_in.getppid}
    namespace = {"__builtins__": stand_ins, "__name__": "__main__"}
    for index, code in enumerate(calls):
        try:
            exec(code, namespace)
        except (NameError, ZeroDivisionError, StopIteration, TypeError, AttributeError, ValueError):
            pass
        if reached:
            return index
    return None


def programs(seed):
    """Endless valid programs without recursion, which could take exponential time."""
    rng = random.Random(seed)
    while True:
        pieces = Writer(rng).program()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                code = compile("\n".join(pieces), "<code>", "exec")
        except SyntaxError:
            continue
        if not calls_from_a_function(code):
            yield pieces


def calls_from_a_function(code):
    inner = [it for it in code.co_consts if isinstance(it, types.CodeType)]
    return any(
        {"f", "g"} & {*it.co_names, *it.co_freevars} or calls_from_a_function(it) for it in inner
    )


def test_whatever_reaches_a_stand_in_is_denied(rules):
    harmful = accepted = 0
    for pieces in programs(7):
        code = PRELUDE + "\n".join(pieces)
        found = rules(code)
        accepted += not found
        if first_harm([code]) is not None:
            assert found, code
            harmful += 1
        if harmful == 300 * ROUNDS:
            break
    assert accepted > harmful, "denying nearly everything would prove nothing"


def test_the_same_holds_across_calls_that_may_fail(serve):
    client = serve()
    tried = 0
    for pieces in programs(8):
        calls = [PRELUDE, *pieces]
        if (last := first_harm(calls)) is None:
            continue
        session = client.request("session.open")["session"]
        statuses = (client.execute(code, session=session)["status"] for code in calls[: last + 1])
        assert "denied" in statuses, calls
        client.request("session.close", session=session)
        if (tried := tried + 1) == 60 * ROUNDS:
            break
