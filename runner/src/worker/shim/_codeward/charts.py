"""matplotlib, plotly and Pillow: their `show`, their pictures, and what they have already saved."""

from __future__ import annotations

import io
import os
import sys
import time
from _weakref import ReferenceType

from .failure import CODE_PREFIX, SHIM
from .hooks import when_imported
from .values import is_instance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Show = Callable[[object], object]

# Saving the same chart twice in these formats gives the same bytes, but for plotly's random ids.
_REPEATABLE = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".html")
_DRAWING_LIBRARIES = ("matplotlib", "seaborn")
_UUID = rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"

# By the chart's id: the chart, where this call last saved it, and how to save it so again.
_saves: dict[int, tuple[Callable[[], object], str, Callable[[object, str], object]]] = {}
forget_saves = _saves.clear


def install(show: Show) -> None:
    def show_it(chart: object, *_: object, **_options: object) -> None:
        show(chart)

    def adapt_figure(module: Any) -> None:
        module.Figure.show = show_it
        _note_saves(module.Figure, "savefig")
        _blame_the_code_for_warnings()

    def adapt_image(module: Any) -> None:
        module.Image.show = show_it
        _note_saves(module.Image, "save")

    def adapt_plotly_io(module: Any) -> None:
        def show_figure(fig: Any, *_: object, **_options: object) -> None:
            if isinstance(fig, dict):
                fig = __import__("plotly.graph_objects").graph_objects.Figure(fig)
            show(fig)

        module.show = show_figure

    when_imported("matplotlib.pyplot", lambda pyplot: _adapt_pyplot(pyplot, show))
    when_imported("matplotlib.figure", adapt_figure)
    when_imported("PIL.Image", adapt_image)
    when_imported("plotly.io", adapt_plotly_io)
    when_imported("plotly.basedatatypes", lambda it: _note_saves(it.BaseFigure, "write_html"))


def _adapt_pyplot(pyplot: Any, show: Show) -> None:
    def show_all(*_: object, **_options: object) -> None:
        """Returns each open figure as a file, and closes it."""
        try:
            for figure in map(pyplot.figure, pyplot.get_fignums()):
                if len(figure.get_children()) > 1:  # More than its background.
                    show(figure)
        finally:
            pyplot.close("all")

    def pause(interval: float) -> None:
        """matplotlib's own calls `show`, which would end an animation's figure at each step."""
        time.sleep(interval)

    pyplot.show, pyplot.pause = show_all, pause


def behind(value: Any) -> list[object]:
    """The charts that `value` stands for: plotting calls return axes, lines or bars."""
    if is_instance(value, "PIL.Image", "Image") or _is_plotly(value):
        return [value]
    if "matplotlib.figure" not in sys.modules:
        return []
    figures: dict[int, object] = {}
    for part in _parts(value):
        is_drawn = type(part).__module__.partition(".")[0] in _DRAWING_LIBRARIES
        figure: Any = None
        if is_drawn or is_instance(part, "matplotlib.artist", "Artist"):
            figure = getattr(part, "figure", None) or getattr(getattr(part, "ax", 0), "figure", 0)
        if is_instance(figure, "matplotlib.figure", "FigureBase"):
            figures[id(figure.figure)] = figure.figure  # That of a subfigure is the whole one.
    return list(figures.values())


def holds_no_data(value: object) -> bool:
    """False for `[figure, total]`, which is still wanted as a result."""
    return all(map(behind, _parts(value)))


def _parts(value: Any, depth: int = 2) -> list[Any]:
    if is_instance(value, "numpy", "ndarray") and value.dtype.kind == "O":
        value = value.ravel().tolist()
    if depth and isinstance(value, dict) and len(value) <= 10_000:
        value = list(value.values())
    if depth and isinstance(value, (list, tuple)) and len(value) <= 10_000:
        return [part for item in value for part in _parts(item, depth - 1)]
    return [value]


def _is_plotly(value: object) -> bool:
    return is_instance(value, "plotly.basedatatypes", "BaseFigure")


def render(value: Any) -> tuple[str, bytes] | None:
    """A file's ending and content, for the charts whose `_repr_*_` methods need a notebook."""
    if is_instance(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        value.savefig(picture, format="png", bbox_inches="tight")
        return "png", picture.getvalue()
    if _is_plotly(value):
        # plotly.js itself would add 5 MB to each chart.
        return "html", value.to_html(include_plotlyjs="cdn", div_id="chart").encode()
    return None


def _note_saves(kind: Any, method: str) -> None:
    import functools

    original = getattr(kind, method)

    @functools.wraps(original)
    def save(chart: object, *arguments: Any, **keywords: object) -> object:
        returned = original(chart, *arguments, **keywords)
        if arguments and isinstance(arguments[0], (str, os.PathLike)):
            path, rest = os.path.abspath(os.fsdecode(arguments[0])), arguments[1:]
            if path.lower().endswith(_REPEATABLE):
                again = lambda it, to: original(it, to, *rest, **keywords)  # noqa: E731
                _saves[id(chart)] = ReferenceType(chart), path, again
        return returned

    setattr(kind, method, save)


def saved_as(chart: object, folder: str) -> str | None:
    """The file in `folder` that holds the chart as it is now. Saving it again tells for sure."""
    reference, path, save_again = _saves.get(id(chart), (None, "", None))
    if not (reference and save_again and reference() is chart):
        return None
    if not path.startswith(os.path.join(folder, "")):
        return None
    import re
    import tempfile

    try:
        with tempfile.TemporaryDirectory() as scratch:
            save_again(chart, copy := os.path.join(scratch, os.path.basename(path)))
            with open(path, "rb") as then, open(copy, "rb") as now:
                old, new = then.read(), now.read()
    except OSError:
        return None
    is_same = old == new or re.sub(_UUID, b"", old) == re.sub(_UUID, b"", new)
    return os.path.relpath(path, folder) if is_same else None


def _blame_the_code_for_warnings() -> None:
    """matplotlib reports a warning at its nearest caller, which may now be this module."""
    import traceback
    import warnings

    usual = warnings.formatwarning

    def format_warning(
        message: Any, category: Any, filename: str, lineno: int, line: str | None = None
    ) -> str:
        if filename.startswith(SHIM):
            stack = [it for it in traceback.extract_stack() if it.filename.startswith(CODE_PREFIX)]
            filename, lineno = (
                (stack[-1].filename, stack[-1].lineno or 0) if stack else ("<code>", 0)
            )
        return usual(message, category, filename, lineno, line)

    warnings.formatwarning = format_warning
