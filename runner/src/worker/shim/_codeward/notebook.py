"""`IPython.display`, for code that imports it where IPython is not installed."""

from __future__ import annotations

import os
import sys

from .display import display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def provide() -> None:
    from importlib.machinery import ModuleSpec
    from importlib.util import find_spec, module_from_spec

    if "IPython" in sys.modules or find_spec("IPython"):
        return

    def module(name: str, **variables: object) -> object:
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(sys.modules[name]).update(variables)
        return sys.modules[name]

    names = {"display": display, "clear_output": lambda wait=False: None, **_classes()}
    module(
        "IPython",
        display=module("IPython.display", **names),
        core=module("IPython.core", display=module("IPython.core.display", **names)),
        # Libraries ask these of any IPython that they find loaded.
        get_ipython=lambda: None,
        version_info=(9, 0, 0),
        __version__="9.0.0",
    )


def _classes() -> dict[str, type]:
    class Content:
        def __init__(
            self, data: Any = None, url: Any = None, filename: Any = None, **_options: object
        ) -> None:
            if filename is None and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
                filename = data
            if filename is not None:
                with open(filename, "rb") as file:
                    data = file.read()
            if data is None:
                raise ValueError("give data or a filename: there is no network to fetch a URL from")
            self.data = data

        def __repr__(self) -> str:
            return f"<IPython.core.display.{type(self).__name__} object>"

    def content(self: Any) -> Any:
        return self.data

    def image(self: Any) -> dict[str, object]:
        if not isinstance(self.data, bytes):
            raise FileNotFoundError(f"no such image file: {self.data!r}")
        return {"image/jpeg" if self.data.startswith(b"\xff\xd8") else "image/png": self.data}

    methods: dict[str, dict[str, object]] = {
        name: {f"_repr_{name.lower()}_": content}
        for name in ("HTML", "Markdown", "SVG", "JSON", "Latex")
    }
    methods["Math"] = {"_repr_latex_": lambda self: f"${self.data.strip('$')}$"}
    methods["Image"] = {"_repr_mimebundle_": lambda self, **_: image(self)}
    return {name: type(name, (Content,), members) for name, members in methods.items()}
