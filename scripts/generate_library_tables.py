#!/usr/bin/env python3
"""Regenerates the analysis's tables of the standard library from real interpreters.

    scripts/generate_library_tables.py python3.10 python3.11 python3.12 python3.13 python3.14

Each interpreter imports its whole standard library and reports which names are one object. The
tables hold the union, sorted by bytes so that the runner searches them in place.
"""

import argparse
import contextlib
import importlib
import inspect
import io
import json
import pkgutil
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

TABLES = Path(__file__).resolve().parent.parent / "runner/src/analysis/library"
# Importing these has side effects, or they are applications. The rule for packages covers them.
SKIPPED = {"antigravity", "this", "idlelib", "turtledemo", "turtle", "tkinter", "lib2to3", "test"}
SKIPPED |= {"tests", "distutils", "ensurepip", "pydoc_data", "encodings", "__main__", "_pyrepl"}
# Equal values of these types share an identity by accident, and lead nowhere.
PLAIN = (str, bytes, int, float, complex, tuple, frozenset, type(None), type(...))
# The modules that implement a public one under another name.
PUBLIC_NAMES = {"posixpath": "os.path", "genericpath": "os.path", "posix": "os"}
PUBLIC_NAMES |= {"_collections_abc": "collections.abc"}
# Globals of every `__main__` that lead to the builtins or the import system.
MAIN_GLOBALS = {"__builtins__", "__loader__", "__spec__"}


def import_all(name: str) -> Iterator[tuple[str, ModuleType]]:
    if SKIPPED.intersection(name.split(".")):
        return
    try:
        module = importlib.import_module(name)
    except Exception:  # It belongs to another platform, or was not built.
        return
    yield name, module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        yield from import_all(f"{name}.{child.name}")


def package(name: str) -> str:
    return PUBLIC_NAMES.get(name, name).split(".")[0].lstrip("_")


def is_private(name: str) -> bool:
    return any(part.startswith("_") for part in name.split("."))


def members(owner: object) -> Iterator[tuple[str, Any]]:
    """What attribute access finds, lazy members of a module included."""
    is_module = isinstance(owner, ModuleType)
    for name in sorted({*dir(owner), *(getattr(owner, "__all__", ()) if is_module else ())}):
        if not name.startswith("__"):
            with contextlib.suppress(Exception):
                value = (getattr if is_module else inspect.getattr_static)(owner, name)
                yield name, value.__func__ if type(value) is staticmethod else value


def star_names(module: ModuleType) -> list[str]:
    return list(getattr(module, "__all__", [n for n in vars(module) if not n.startswith("_")]))


def survey() -> dict[str, Any]:
    """Names every object of this interpreter's library."""
    modules = {n: m for top in sorted(sys.stdlib_module_names) for n, m in import_all(top)}
    modules["os.path"] = modules["posixpath"]
    places: dict[int, list[tuple[str, str]]] = defaultdict(list)
    objects: dict[int, Any] = {}
    for module_name, module in modules.items():
        for name, value in members(module):
            if module_name != "posixpath" and not isinstance(value, PLAIN):
                places[id(value)].append((module_name, name))
                objects[id(value)] = value

    def is_declared(module: str, name: str) -> bool:
        return name in getattr(modules[module], "__all__", ())

    def best_name(value: Any, candidates: list[tuple[str, str]]) -> str:
        if isinstance(value, ModuleType):
            own = value.__name__
            others = [name for name in modules if modules[name] is value and not is_private(name)]
            return "os.path" if own == "posixpath" else (others or [own])[0]
        # Data does not say where it is from, but a module without source imports nothing.
        native = [m for m, _ in candidates if m in sys.builtin_module_names]
        home = package(str(getattr(value, "__module__", None) or "".join(native[:1])))

        def rank(place: tuple[str, str]) -> tuple[object, ...]:
            module, name = place
            return (
                module != "builtins",
                not is_declared(module, name) and package(module) != home,
                is_private(module) or module in PUBLIC_NAMES,
                package(module) != home,
                not is_declared(module, name),
                module != "sys",
                is_private(name),
                module.count("."),
                name != getattr(value, "__name__", name),
                place,
            )

        return ".".join(min(candidates, key=rank))

    best = {key: best_name(value, places[key]) for key, value in objects.items()}
    meanings = {"posixpath": "os.path"}
    for key, value in objects.items():
        for module_name, name in places[key]:
            # What a public module documents as its own keeps that name.
            is_own = (
                is_declared(module_name, name)
                and not is_private(module_name)
                and not isinstance(value, ModuleType)
                and package(best[key]) not in (package(module_name), "builtins")
            )
            path = f"{module_name}.{name}"
            meanings[path] = path if is_own else best[key]
        if not isinstance(value, ModuleType) and not is_private(best[key]):
            for name, held in members(value):
                meaning = best.get(id(held), "_")
                home = meaning.split(".")[0]
                if not is_private(meaning) and package(home) != package(best[key]):
                    meanings[f"{best[key]}.{name}"] = meaning
    return {
        "meanings": meanings,
        "modules": sorted(modules),
        "helpers": [
            f"{module}.{name}"
            for key, value in objects.items()
            for module, name in places[key]
            if callable(value) and is_private(name) and not is_private(module)
        ],
        "stars": {n: star_names(m) for n, m in modules.items() if not is_private(n)},
        "standard": sorted(sys.stdlib_module_names),
        "builtins": dir(modules["builtins"]),
    }


def tables(surveys: list[dict[str, Any]]) -> dict[str, list[str]]:
    meanings: dict[str, set[str]] = defaultdict(set)
    stars: dict[str, list[set[str]]] = defaultdict(list)
    for one in surveys:
        for path, meaning in one["meanings"].items():
            meanings[path].add(meaning)
        for module, names in one["stars"].items():
            stars[module].append(set(names))
    modules = {name for one in surveys for name in one["modules"]}
    helpers = {name for one in surveys for name in one["helpers"]}
    standard = {name for one in surveys for name in one["standard"]}
    builtins = {name for one in surveys for name in one["builtins"] if not name.startswith("_")}

    def star_line(module: str, versions: list[set[str]]) -> str:
        always = set.intersection(*versions)
        names = sorted(set.union(*versions))
        return " ".join([module, *(name if name in always else f"?{name}" for name in names)])

    return {
        "reexports": [
            " ".join([path, *sorted(found)])
            for path, found in meanings.items()
            if found != {path} or path in modules or path in helpers
        ],
        "stars": [star_line(module, versions) for module, versions in stars.items()],
        "modules": [name if name in modules else f"{name} unsurveyed" for name in standard],
        "builtins": [*builtins, *MAIN_GLOBALS, "__import__", "__build_class__"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", help="the interpreters to survey")
    parser.add_argument("--survey", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.survey:
        warnings.simplefilter("ignore")
        with contextlib.redirect_stdout(io.StringIO()):
            found = survey()
        json.dump(found, sys.stdout)
        return
    if not options.pythons:
        parser.error("name at least one interpreter")
    surveys = [
        json.loads(subprocess.check_output([python, "-I", __file__, "--survey"]))
        for python in options.pythons
    ]
    for name, lines in tables(surveys).items():
        text = "".join(f"{line}\n" for line in sorted(lines))
        (TABLES / f"{name}.txt").write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
