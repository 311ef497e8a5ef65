"""Serves the code's helper modules from the text that the policies judged, never from a file."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_helpers: dict[str, tuple[str, str]] = {}
# `importlib.machinery` takes longer to import than a small helper takes to run.
_Spec: type[ModuleSpec] = type(sys.__spec__)


def provide(helpers: dict[str, tuple[str, str]]) -> None:
    """Takes each module's path and source, by its name. It hides any installed one of that name."""
    _helpers.update(helpers)
    for name in list(sys.modules):
        if name in helpers or (name.partition(".")[0] in helpers and name not in _helpers):
            del sys.modules[name]
    if _Importer not in sys.meta_path:
        sys.meta_path.insert(0, _Importer)


def provided() -> dict[str, tuple[str, str]]:
    """The code's own, without the shim's."""
    return {name: it for name, it in _helpers.items() if not name.startswith(f"{__package__}.")}


def empty_module(name: str) -> Any:
    """A helper's module before its code has run."""
    from importlib.util import module_from_spec

    spec: Any = _Importer.find_spec(name)
    _remember_lines(name)
    return module_from_spec(spec)


def _remember_lines(name: str) -> None:
    import linecache

    file, source = _helpers[name]
    linecache.cache[file] = (len(source), None, io.StringIO(source).readlines(), file)


class _Importer:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _helpers:
            return None
        file = _helpers[name][0]
        loader: Any = cls()
        spec = _Spec(name, loader, origin=file, is_package=file.endswith("/__init__.py"))
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        _remember_lines(module.__spec__.name)
        file, source = _helpers[module.__spec__.name]
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
