"""What the analysis proves of names, namespaces and classes, with CPython as the oracle."""

import random
import types

from alias_chains import ESCAPING, FOLLOWED

PRELUDE = "import contextlib\nyes = True\nquiet = contextlib.suppress(Exception)"
# Each gives `names` to the statement {use} as `name`.
LOOPS = [
    ("['a', 'b']", "for name in {a}: {use}"),
    ("('a', 'b')", "[{use} for name in {a}]"),
    ("{'a', 'b'}", "list({use} for name in {a})"),
    ("{'a': 'b'}", "for name in {a}: {use}"),
    ("{'a': 'b'}", "for _, name in {a}.items(): {use}"),
    ("[(1, 'a'), (2, 'b')]", "for _, name in {a}: {use}"),
    ("[['a']]", "for [name] in {a}: {use}"),
    ("'a'", "name = {a}\n{use}"),
]
# Each tries to slip the computed name `hidden` into {a}.
TAMPERINGS = [
    "{a} = type({a})([hidden]) if yes else {a}",
    "{a} += [hidden]",
    "{a} += (hidden,)",
    "{a} += hidden[1:]",
    "{a} |= {{hidden: hidden}}",
    "{a}.append(hidden)",
    "{a}.add(hidden)",
    "{a}.update({{hidden: hidden}})",
    "{a}[0] = hidden",
    "{a}['a'] = hidden",
    "{a}[0][0] = hidden",
    "{a}[:] = [(0, hidden)]",
    "getattr({a}, 'append')(hidden)",
    "list.append({a}, hidden)",
    "(lambda it={a}: it.append(hidden))()",
    "[{a}][0].append(hidden)",
    "for it in {a}: it[0] = hidden",
    "match {a}:\n        case list(it): it.append(hidden)",
    "class Thief:\n        def __eq__(self, it): it.append(hidden)\n    Thief() == {a}",
    "class Thief:\n        def __eq__(self, it): it[hidden] = hidden\n"
    "    {a}.keys().mapping == Thief()",
]


def chain(rng, start, forms):
    """Top-level pieces that pass a value from `v0` on, and the variables that hold it."""
    pieces, length = [f"v0 = {start}"], rng.randint(0, 3)
    for i in range(length):
        pieces.append(rng.choice(forms).format(a=f"v{i}", b=f"v{i + 1}", t=f"t{i}", outer="global"))
    return pieces, [f"v{i}" for i in range(length + 1)]


def attributes_read(code):
    read = []

    class Spy:
        def __getattr__(self, name):
            read.append(name)

    try:
        exec(code, {"spy": Spy(), "hidden": "a-secret"})
    except (TypeError, ValueError):
        pass  # The tampering left something that the loop cannot take.
    return read


def test_a_name_that_was_tampered_with_is_never_taken_for_a_literal(rules):
    rng, reached = random.Random(7), set()
    for _ in range(4000):
        (start, loop), tampering = rng.choice(LOOPS), rng.choice(TAMPERINGS)
        pieces, holders = chain(rng, start, FOLLOWED + ESCAPING[:6])
        tamper = "with quiet:\n    " + tampering.format(a=rng.choice(holders))
        use = loop.format(a=rng.choice(holders), use="getattr(spy, name)")
        if rng.random() < 0.3:
            pieces, use = ["def use():\n    " + use.replace("\n", "\n    "), *pieces], "use()"
        code = "\n".join([PRELUDE, *pieces, tamper, use])
        if "a-secret" in attributes_read(code):
            reached.add(tampering)
            assert "reflection/computed-attribute" in rules(code), code
    assert reached == set(TAMPERINGS)


def test_names_from_literals_are_judged_as_if_each_were_written_out(rules):
    forms = ["{b} = {a}", "{b}, {t} = {a}, 0", "({b} := {a})", "{b} = {a} if yes else v0"]
    rng = random.Random(8)
    for _ in range(300):
        start, loop = rng.choice([it for it in LOOPS if it[0] != "[['a']]"])
        pieces, holders = chain(rng, start, forms)
        use = loop.format(a=holders[-1], use="getattr(spy, name)")
        code = "\n".join([PRELUDE, *pieces, use])
        assert not rules(code), code
        for name in attributes_read(code) or ["no attribute was read"]:
            harmful = code.replace(repr(name), "'__globals__'")
            assert "__globals__" in attributes_read(harmful)
            assert rules(harmful) == {"reflection/attribute"}, harmful


def test_vars_passes_just_where_the_attribute_does(rules):
    owners = ["x", "x.y", "f()", "A", "A()", "os", "json", "Path", "Path()", "type(x)", "[json][0]"]
    uses = [
        "{}",
        "{}['a']",
        "{}[key]",
        "{}['__builtins__']",
        "{}.items()",
        "d = {}\nd[key]",
        "f({})",
    ]
    prelude = "import os, json\nfrom pathlib import Path\nclass A: pass\n"
    verdicts = set()
    for owner in owners:
        for use in uses:
            denied = bool(rules(prelude + use.format(f"{owner}.__dict__")))
            assert bool(rules(prelude + use.format(f"vars({owner})"))) == denied, (owner, use)
            verdicts.add(denied)
    assert verdicts == {True, False}


NO_UNLINK = '[policies.imports]\nsettings = { deny = ["pathlib.Path.unlink"] }\n'
OWN = "from pathlib import Path, PosixPath\nclass Link:\n    def unlink(self): pass"


def unlinks(code):
    reached = []

    class Path:
        def __init__(self, *parts):
            self.parent = self

        def unlink(self):
            reached.append(self)

    module = types.SimpleNamespace(Path=Path, PosixPath=Path)
    exec(code.replace("from pathlib import Path, PosixPath", ""), vars(module))
    return bool(reached)


def test_a_denied_method_is_denied_on_every_instance_and_on_no_other_class(serve):
    client, rng = serve(NO_UNLINK), random.Random(9)
    stories = [
        ("Path('a')", "{}.unlink()"),
        ("Path", "{}('a').unlink()"),
        ("PosixPath('a').parent", "getattr({}, 'unlink')()"),
        ("PosixPath", "{0}.unlink({0}('a'))"),
        ("Link() if not yes else Path('a')", "{}.unlink()"),
    ]
    for _ in range(500):
        start, end = rng.choice(stories)
        pieces, holders = chain(rng, start, FOLLOWED + ESCAPING)
        code = "\n".join([PRELUDE, OWN, *pieces, end.format(holders[-1])])
        assert unlinks(code), code
        findings = client.check(code)["findings"]
        assert any("`pathlib.Path.unlink`" in found["message"] for found in findings), code
    for code in [
        "Link().unlink()\nPath('a').read_text()",
        "link = other = Link()\nother.unlink()",
        "def f(p: Path, more: list[Path]) -> Path:\n    return p / 'a'",
        "list(map(Path, 'ab'))",
        "import xml.dom.minidom as m\nm.Document().unlink()",
    ]:
        assert client.check(f"{OWN}\n{code}")["status"] == "ok", code
    assert client.check("def f(node): node.unlink()")["status"] == "ok"


def test_proofs_hold_across_the_calls_of_a_session(serve):
    client = serve(NO_UNLINK)

    def statuses(*calls):
        session = client.request("session.open")["session"]
        found = [client.execute(code, session=session)["status"] for code in calls]
        client.request("session.close", session=session)
        return " ".join(found)

    path = "from pathlib import Path\np = Path('a')"
    assert statuses(path, "p.unlink(True)", "p.parent.unlink()", "p.name") == "ok denied denied ok"
    assert statuses("def drop(it): it.unlink()", path) == "ok denied"
    assert statuses("def f(): return [getattr(1, n) for n in ('real',)]", "f()") == "ok ok"
    assert statuses("N = ['real']\n[getattr(1, n) for n in N]", "N.append('x')") == "ok ok"
    assert statuses("N = ('real',)\ndef f(): return [getattr(1, n) for n in N]") == "denied"
    tamper = "def add(): N.append('im' + 'ag')"
    assert statuses(tamper, "N = ['real']\nadd()\n[getattr(1, n) for n in N]") == "ok denied"
    assert statuses("def f(): return vars(m)", "import json as m") == "ok denied"
