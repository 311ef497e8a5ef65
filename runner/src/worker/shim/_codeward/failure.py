"""An uncaught exception, as the outcome reports it."""

from __future__ import annotations

import errno
import os

from . import advice
from .channel import EXCEEDED, FAILED
from .values import encode, without_surrogates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from traceback import TracebackException

    from .tools import Tools

CODE_PREFIX = "<code"
SHIM = os.path.dirname(__file__)

_MESSAGE_CHARACTERS = 10_000
_MISTYPED = (NameError, AttributeError, ImportError)


def describe(error: BaseException, file: str, confined: bool, tools: Tools) -> tuple[int, bytes]:
    """The frame that ends a run whose code, compiled as `file`, raised `error`."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    _hide_shim(report)
    lines = [frame.lineno for frame in report.stack if frame.filename == file]
    if isinstance(error, SyntaxError) and error.filename == file:
        lines.append(error.lineno)
    message, text = _suggest(error, report, tools), "".join(report.format())
    if isinstance(error, _MISTYPED) and text.endswith(f": {report}\n"):
        text = text.removesuffix(f"{report}\n") + f"{message}\n"
    kind, remark = FAILED, _advise(error, confined, tools)
    if isinstance(error, MemoryError):
        kind, remark = EXCEEDED, "the code ran out of memory (limits.memory_bytes)"
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
        kind, remark = EXCEEDED, "the code ran out of space for files (limits.scratch_bytes)"
    if remark:
        message, text = f"{message}; {remark}" if message else remark, f"{text}{remark}\n"
    fields = {
        "type": _clip(type(error).__name__, 200),
        "message": _clip(message, _MESSAGE_CHARACTERS),
        "line": lines[-1] if lines else None,
        "traceback": _clip(text, 5 * _MESSAGE_CHARACTERS),
    }
    return kind, encode(fields)


def _message(error: BaseException) -> str:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return f"the code exited with status {error.code:d}"
    try:
        return str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        return "<exception str() failed>"


def _advise(error: BaseException, confined: bool, tools: Tools) -> str | None:
    try:
        refusal = advice.on_confinement(error) if confined else None
        return (
            refusal
            or advice.on_missing_folder(error)
            or advice.on_tools(error, tools.functions)
            or advice.on_packages(error)
        )
    except Exception:
        return None  # It looks at the code's own objects, which can raise anything.


def _suggest(error: BaseException, report: TracebackException, tools: Tools) -> str:
    """The error's message, with the name that was meant."""
    message = _message(error)
    if not isinstance(error, _MISTYPED):
        return message
    try:
        if isinstance(error, AttributeError) and error.name in dir(error.obj):
            return message  # The name is right, and its property failed.
        suggestion = advice.on_forgotten_import(error)
        if not suggestion:
            undefined = tools.names() if isinstance(error, NameError) else []
            meant = advice.nearest_name(error, undefined)
            if meant not in undefined and str(report) != message:
                return str(report)  # CPython has made a suggestion, and it knows no tools.
            suggestion = meant and f"Did you mean: {meant!r}?"
    except Exception:
        suggestion = None
    return f"{message}. {suggestion}" if suggestion else message


def _hide_shim(report: TracebackException) -> None:
    pending = [report]
    while pending:
        report = pending.pop()
        frames = [frame for frame in report.stack if not frame.filename.startswith(SHIM)]
        own = [at for at, frame in enumerate(frames) if frame.filename.startswith(CODE_PREFIX)]
        report.stack[:] = frames[own[0] :] if own else frames
        linked = [report.__cause__, report.__context__, *(getattr(report, "exceptions", ()) or ())]
        pending += filter(None, linked)


def _clip(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return without_surrogates(text)
