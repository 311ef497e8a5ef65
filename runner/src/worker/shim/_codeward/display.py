"""What the code shows becomes a file in its working directory, since there is no screen."""

from __future__ import annotations

import errno
import os
import sys
from _weakref import ReferenceType

from . import charts
from .hooks import when_imported
from .tables import is_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The forms of IPython's display protocol, best first: media type, method and file ending.
_FORMS = (
    ("image/png", "_repr_png_", "png"),
    ("image/jpeg", "_repr_jpeg_", "jpg"),
    ("image/svg+xml", "_repr_svg_", "svg"),
    ("text/html", "_repr_html_", "html"),
    ("application/pdf", "_repr_pdf_", "pdf"),
    ("text/markdown", "_repr_markdown_", "md"),
    ("text/latex", "_repr_latex_", "tex"),
    ("application/json", "_repr_json_", "json"),
    ("application/javascript", "_repr_javascript_", "js"),
)
_IMAGE_ENDINGS = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_MAX_BLOCKS = 100
_BINARY = ("png", "jpg", "pdf")


class _Screen:
    folder = "."
    count = 0
    # What this call has shown: the object, a hash of what it looked like, and the file's name.
    shown: list[tuple[Callable[[], object], int, str]] = []


def install() -> None:
    charts.install(_show)
    for name in ("IPython.core.display_functions", "IPython.display"):
        when_imported(name, lambda module: setattr(module, "display", display))


def begin(folder: str) -> None:
    """Each call returns what it shows, even if an earlier one showed the same."""
    _Screen.folder, _Screen.shown = folder, []
    charts.forget_saves()


def display(*values: object, raw: bool = False, **_options: object) -> None:
    """Returns charts, images and rich objects as files, and prints anything else."""
    for value in values:
        if raw and isinstance(value, dict):
            if form := _best(value.get):
                _write(*form)
            else:
                print(value.get("text/plain", ""))
        elif not Value().file_of(value):
            is_shown = _show(value)
            text = value if isinstance(value, str) else repr(value)
            if not (is_shown and text.startswith("<") and "\n" not in text):
                print(text)


class Value:
    """Shows a program's value. It draws each figure once, however many of its bars are named."""

    def __init__(self) -> None:
        self._files: dict[int, str | None] = {}

    def show(self, value: object) -> object:
        """Returns what is left to be the result."""
        if value is None or self.file_of(value):
            return None
        if type(value).__module__ != "builtins":
            _show(value)
        return _without_image_blocks(value)

    def file_of(self, value: object) -> str | None:
        """Shows the charts in `value`, and names the first one's file if it holds nothing else."""
        found = charts.behind(value)
        for chart in found:
            if id(chart) not in self._files:
                self._files[id(chart)] = _show(chart)
        return self._files[id(found[0])] if found and charts.holds_no_data(value) else None


def _without_image_blocks(value: Any) -> object:
    """MCP tools answer with images in base64, which a model can see only as files."""
    if type(value) is list and len(value) <= _MAX_BLOCKS:
        items = [_without_image_block(item) for item in value]
        return (
            items if any(new is not old for new, old in zip(items, value, strict=True)) else value
        )
    if type(value) is dict and type(blocks := value.get("_attachments")) is list:
        return {**value, "_attachments": _without_image_blocks(blocks)}
    return _without_image_block(value)


def _without_image_block(value: Any) -> object:
    if type(value) is not dict or type(kind := value.get("type")) is not str or kind != "image":
        return value
    try:
        ending = _IMAGE_ENDINGS[value["mimeType"]]
        content = __import__("base64").b64decode(value["data"], validate=True)
    except (KeyError, TypeError, ValueError):
        return value
    return {**value, "data": _write(ending, content) or value["data"]}


def _show(value: object) -> str | None:
    """The name of the file that shows `value`, if it has more than a text form."""
    if saved := charts.saved_as(value, _Screen.folder):
        return saved
    form = charts.render(value) or _rich_form(value)
    if not form:
        return None
    look = hash(form[1])
    for earlier, earlier_look, file in _Screen.shown:
        if earlier() is value and earlier_look == look:
            return file
    name = _write(*form)
    if name and type(value).__weakrefoffset__:
        _Screen.shown.append((ReferenceType(value), look, name))
    return name


def _rich_form(value: object) -> tuple[str, bytes] | None:
    if is_table(value):
        return None  # A model reads its text better than its HTML.

    def call(method: str, **keywords: object) -> Any:
        # On the type, since an object that has every attribute has none of these.
        if not callable(getattr(type(value), method, None)):
            return None
        try:
            data = getattr(value, method)(**keywords)
        except NotImplementedError:
            return None
        except Exception as error:
            print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
            return None
        return data[0] if isinstance(data, tuple) else data  # The second part is metadata.

    bundle = call("_repr_mimebundle_", include=None, exclude=None) or {}
    methods = {media_type: method for media_type, method, _ in _FORMS}
    return _best(lambda media_type: bundle.get(media_type) or call(methods[media_type]))


def _best(data_for: Callable[[str], Any]) -> tuple[str, bytes] | None:
    for media_type, _, ending in _FORMS:
        data = data_for(media_type)
        if data is None:
            continue
        if isinstance(data, str) and ending in _BINARY:
            data = __import__("base64").b64decode(data)
        elif not isinstance(data, (str, bytes)):
            data = __import__("json").dumps(data, default=str)
        return ending, data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return None


def _write(ending: str, content: bytes) -> str | None:
    while True:
        _Screen.count += 1
        name = f"display-{_Screen.count}.{ending}"
        try:
            with open(os.path.join(_Screen.folder, name), "xb") as file:
                file.write(content)
            return name
        except FileExistsError:
            continue
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES):
                raise
            print("Nothing was shown: the working directory is read-only.", file=sys.stderr)
            return None
