"""Random chains of aliases, with CPython as the oracle.

Each program runs here against a stand-in `os` and `eval`, which only note that they were reached.
"""

import builtins
import random
import types

from alias_chains import ESCAPING, FOLLOWED, HARMFUL, HARMLESS, compose


def does_harm(code):
    reached = []
    os = types.SimpleNamespace(system=reached.append, environ={})
    os.path = types.SimpleNamespace(os=os, join=lambda *parts: "")
    modules = {"os": os, "random": types.SimpleNamespace(_os=os)}

    def stand_in_import(name, *rest):
        return modules.get(name) or __import__(name)

    stand_ins = {**vars(builtins), "__import__": stand_in_import, "eval": reached.append}
    exec(code, {"__builtins__": stand_ins, "__name__": "__main__"})
    return bool(reached or os.environ)


def test_whatever_really_does_harm_is_denied(rules):
    rng = random.Random(4)
    for _ in range(3000):
        # One escape denies a program, so most chains have none, and must be followed to the end.
        forms = FOLLOWED + ESCAPING if rng.random() < 0.3 else FOLLOWED
        code = "\n".join(compose(rng, HARMFUL, forms))
        assert does_harm(code), code
        assert rules(code), code


def test_the_same_chains_pass_when_they_end_harmlessly(rules):
    rng = random.Random(5)
    for _ in range(1000):
        code = "\n".join(compose(rng, HARMLESS, FOLLOWED))
        assert not does_harm(code), code
        assert not rules(code), code
