"""Imports point one way: no folder of the crate has a cycle among its files and folders."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "runner/src"


def paths(text):
    """Each path that a file's code names, with any braces spelt out."""
    text = re.sub(r"//.*", "", text.partition("#[cfg(test)]\nmod tests {")[0])
    innermost = re.compile(r"((?:\w+::)+)\{([^{}]*)\}")
    while innermost.search(text):
        text = innermost.sub(lambda m: ",".join(m[1] + it.strip() for it in m[2].split(",")), text)
    return [path.split("::") for path in re.findall(r"\w+(?:::\w+)+", text)]


def resolve(root, module, path):
    """The module that a path leads to from `module`, through any re-exports."""
    found = [] if path[0] == "crate" else list(module)
    for step in path[path[0] in ("crate", "self") :]:
        folder = root.joinpath(*found)
        index = folder / ("mod.rs" if found else "lib.rs")
        if step == "super":
            found.pop()
        elif (folder / f"{step}.rs").exists() or (folder / step / "mod.rs").exists():
            found.append(step)
        else:
            uses = re.findall(r"use [^;]+;", index.read_text()) if index.exists() else []
            origin = next((it for it in paths("\n".join(uses)) if it[-1] == step), None)
            return resolve(root, found, origin) if origin else found
    return found


def check(root):
    graph = {}
    for file in root.rglob("*.rs"):
        module = [part for part in file.relative_to(root).with_suffix("").parts if part != "mod"]
        if "tests" in module or module[0] in ("lib", "main", "cli"):
            continue
        for path in paths(file.read_text()):
            target = resolve(root, module, path) if path[0] in ("crate", "super") else []
            for depth, (own, other) in enumerate(zip(module, target, strict=False), 1):
                if own != other:
                    graph.setdefault("/".join(module[:depth]), set()).add("/".join(target[:depth]))
                    break
    graphlib.TopologicalSorter(graph).prepare()
    return graph


def test_no_folder_has_an_import_cycle():
    assert "worker" in check(SOURCE)["engine"]


def test_a_cycle_is_found_through_a_re_export(tmp_path):
    (tmp_path / "lib.rs").write_text("pub use a::{A, Other};")
    (tmp_path / "a.rs").write_text("use super::b::B;")
    (tmp_path / "b.rs").write_text("use crate::{A, std};")
    with pytest.raises(graphlib.CycleError):
        check(tmp_path)
