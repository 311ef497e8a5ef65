"""An uncaught exception, as the outcome reports it."""

from __future__ import annotations

import errno
import os

from .channel import EXCEEDED, FAILED
from .values import encode, without_surrogates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from traceback import TracebackException

CODE_PREFIX = "<code"

_SHIM = os.path.dirname(__file__)
_MESSAGE_CHARACTERS = 10_000
_NO_PROCESSES = (
    "codeward does not let code start processes: do the work in this process, "
    "with a plain loop or concurrent.futures.ThreadPoolExecutor"
)
_NO_NETWORK = "codeward gives code no network: get outside data by calling a tool"
_ADVICE_BY_MODULE = {
    "multiprocessing": _NO_PROCESSES,
    "concurrent.futures.process": _NO_PROCESSES,
    "subprocess": _NO_PROCESSES,
    "socket": _NO_NETWORK,
    "urllib.request": _NO_NETWORK,
}
_OWN_FILES = (
    "codeward lets code use only its working directory, tempfile.gettempdir() and its mounts, "
    "which may be read-only"
)
_ADVICE_BY_ERROR = {
    errno.EACCES: _OWN_FILES,
    errno.EROFS: _OWN_FILES,
    errno.EPERM: "codeward allows no processes, no sockets, and no change to others' files",
}


def describe(error: BaseException, file: str, confined: bool) -> tuple[int, bytes]:
    """The frame that ends a run whose code, compiled as `file`, raised `error`."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    _hide_shim(report)
    lines = [frame.lineno for frame in report.stack if frame.filename == file]
    if isinstance(error, SyntaxError) and error.filename == file:
        lines.append(error.lineno)
    message, text = _message(error), "".join(report.format())
    kind, advice = FAILED, _advice(error) if confined else None
    if isinstance(error, MemoryError):
        kind, advice = EXCEEDED, "the code ran out of memory (limits.memory_bytes)"
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
        kind, advice = EXCEEDED, "the code ran out of space for files (limits.scratch_bytes)"
    if advice:
        message, text = f"{message}; {advice}" if message else advice, f"{text}{advice}\n"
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


def _advice(error: BaseException) -> str | None:
    """Why a system call failed, judged by the library that made it, or else by its error."""
    if not isinstance(error, OSError):
        return None
    step = error.__traceback__
    while step:
        module = str(step.tb_frame.f_globals.get("__name__"))
        if advice := _ADVICE_BY_MODULE.get(module) or _ADVICE_BY_MODULE.get(module.split(".")[0]):
            return advice
        step = step.tb_next
    return _ADVICE_BY_ERROR.get(error.errno or 0)


def _hide_shim(report: TracebackException) -> None:
    pending = [report]
    while pending:
        report = pending.pop()
        frames = [frame for frame in report.stack if not frame.filename.startswith(_SHIM)]
        own = [at for at, frame in enumerate(frames) if frame.filename.startswith(CODE_PREFIX)]
        report.stack[:] = frames[own[0] :] if own else frames
        linked = [report.__cause__, report.__context__, *(getattr(report, "exceptions", ()) or ())]
        pending += filter(None, linked)


def _clip(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return without_surrogates(text)
