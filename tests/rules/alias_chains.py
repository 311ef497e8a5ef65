"""Composes programs that pass one value through a random chain of aliases."""

# Each form takes the value in {a} and leaves it in {b}; {t} is a fresh name.
FOLLOWED = [
    "{b} = {a}",
    "{b}: object = {a}",
    "{t} = {b} = {a}",
    "{b}, {t} = {a}, 0",
    "[{t}, ({b},)] = 0, [{a}]",
    "({b} := {a})",
    "[({b} := {a}) is None for {t} in 'x']",
    "{b} = {a} if yes else None",
    "{b} = None or {a}",
    "{b} = yes and {a}",
    "{b} = None\nif yes:\n    {b} = {a}",
    "{b} = {a}\nif not yes:\n    {b} = None",
    "{b} = {a}\nnot yes and ({b} := None)",
    "{b} = {a}\nfor {b} in (): pass",
    "{b} = {t} = None\nfor _ in 'xy':\n    {b} = {t}\n    {t} = {a}",
    "while True:\n    {b} = {a}\n    if yes: break\n    {b} = None",
    "try:\n    {b} = {a}\n    1 / 0\n    {b} = None\nexcept ZeroDivisionError:\n    pass",
    "try:\n    {b} = None\nfinally:\n    {b} = {a}",
    "{b} = {a}\nwith quiet:\n    {b} = 1 / 0",
    "match {a}:\n    case {b}: pass",
    "match {a}:\n    case {b} if not yes: {b} = None\n    case _: pass",
    "{b} = None\ndef {t}():\n    {outer} {b}\n    {b} = {a}\n{t}()",
    "{b} = None\ndef {t}(x={a}):\n    {outer} {b}\n    {b} = x\n{t}()",
    "{b} = None\ndef {t}():\n    {outer} {b}\n    {b} = {t}_\n{t}_ = {a}\n{t}()\n{t}_ = None",
    "{b} = None\nclass {t}:\n    {outer} {b}\n    {b} = {a}",
]
ESCAPING = [
    "{b} = [{a}][0]",
    "{b} = {{'k': {a}}}['k']",
    "*{t}, {b} = 0, {a}",
    "for {b} in ({a},): pass",
    "{b} = (lambda x: x)({a})",
    "{b} = (lambda: {a})()",
    "def {t}():\n    yield {a}\n{b} = next({t}())",
    "class {t}:\n    x = {a}\n{b} = {t}.x",
    "{t} = lambda: 0\n{t}.x = {a}\n{b} = {t}.x",
    "{b} = dict(x={a})['x']",
    "{b} = getattr(0, 'x', {a})",
    "{b} = max([], default={a})",
    "{b} = [x for x in [{a}]][0]",
    "match [{a}]:\n    case [{b}]: pass",
    "def {t}(x={a}): pass\n{b} = {t}.__defaults__[0]",
    "class {t}:\n    def __getitem__(self, x): return x\n{b} = {t}()[{a}]",
    "class {t}:\n    def __radd__(self, x): return x\n{b} = {a} + {t}()",
    "def {t}(len):\n    return len({a})\n{b} = {t}(lambda x: x)",
]
# Steps to an attribute {n} of {a}.
STEPS = [
    "{b} = {a}.{n}",
    "{b} = getattr({a}, '{n}')",
    "{t} = getattr\n{b} = {t}({a}, '{n}', None)",
    "import operator\n{b} = operator.attrgetter('{n}')({a})",
    "match {a}:\n    case object({n}={b}): pass",
]
# Where the value starts, its attribute steps, and what is then done with it.
HARMFUL = [
    ("import os as v0", ["system"], "{a}('x')"),
    ("from os import path as v0", ["os"], "{a}.system('x')"),
    ("import random as v0", ["_os", "system"], "{a}('x')"),
    ("import os as v0", ["environ"], "{a}['A'] = '1'"),
    ("from os import environ as v0", [], "{a} |= {{'A': '1'}}"),
    ("from os import environ as v0", ["update"], "{a}(A='1')"),
    ("v0 = eval", [], "{a}('1')"),
]
HARMLESS = [
    ("import os as v0", ["path", "join"], "{a}('a', 'b')"),
    ("import os as v0", ["environ"], "{a}.get('A'), len({a})"),
    ("import os as v0", ["environ"], "dict({a})['A'] = '1'"),
]


def compose(rng, stories, forms):
    """A program, as top-level pieces."""
    start, attributes, end = rng.choice(stories)
    links = [(rng.choice(STEPS), name) for name in attributes]
    for _ in range(rng.randint(1, 5)):
        links.insert(rng.randint(0, len(links)), (rng.choice(forms), None))
    in_function = rng.random() < 0.4
    outer = "nonlocal" if in_function else "global"
    pieces = [start]
    for i, (form, name) in enumerate(links):
        pieces.append(form.format(a=f"v{i}", b=f"v{i + 1}", t=f"t{i}", n=name, outer=outer))
    last = end.format(a=f"v{len(links)}")
    if "|=" not in last and rng.random() < 0.4:
        pieces = [f"def act():\n    {last}", *pieces, "act()"]
    else:
        pieces.append(last)
    if in_function:
        body = "\n".join(pieces).replace("\n", "\n    ")
        pieces = [f"def main():\n    {body}", "main()"]
    return ["import contextlib\nyes = True\nquiet = contextlib.suppress(Exception)", *pieces]
