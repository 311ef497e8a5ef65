"""What saving reads of a `Script` and restoring gives back to one, and how either is reported."""

from __future__ import annotations

from .. import interrupt
from ..channel import FAILED, LEFT_OUT
from ..values import encode, without_surrogates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any, NoReturn

    from ..channel import Channel, Frame
    from ..tools import Tools

# The namespace of what `settings` reads. Every other one is a module's name.
SETTINGS = ""
# So that the report fits in one frame.
_MOST_NAMES = 500
_NAME_CHARACTERS = 150


class Session:
    channel: Channel
    tools: Tools
    loop: AbstractEventLoop | None
    # How many pieces of code have run, and the top-level modules that they use.
    pieces: int
    modules: set[str]
    # `os.environ` and `sys.path` before any code ran.
    start: tuple[dict[str, str], list[str]]

    def __init__(self, **parts: object) -> None:
        vars(self).update(parts)

    def perform(self, order: dict[str, Any]) -> Frame:
        """Saves or restores. No filter sees the report, so it never holds an error's message."""
        try:
            task = __import__(f"{__package__}.{order['snapshot']}", fromlist=["perform"])
            names = sorted(set(interrupt.run_code(task.perform, self, order)))
        except BaseException as error:
            missing = f": {error.name} is missing" if type(error) is ImportError else ""
            cause = _clip(f"{type(error).__name__}{missing}")
            return FAILED, encode({"type": cause, "message": "", "traceback": ""})
        more = [f"(and {len(names) - _MOST_NAMES} more)"] if len(names) > _MOST_NAMES else []
        return LEFT_OUT, encode([*map(_clip, names[:_MOST_NAMES]), *more])


class LeftOut:
    """Takes the place of a variable that was not kept, if that hid a builtin or a tool. The
    policies have judged the session's code on the ground that it is hidden."""

    def __init__(self, name: str) -> None:
        self._problem = f"{name!r} was left out when this session was saved"

    def __repr__(self) -> str:
        return f"<{self._problem}>"

    def _fail(self, *_: object, **__: object) -> NoReturn:
        raise NameError(self._problem)

    __call__ = __iter__ = __next__ = __getitem__ = __bool__ = __reduce_ex__ = _fail


def label(space: str, name: str) -> str:
    """How `left_out` names something. Whatever is no variable stands in parentheses."""
    if space == SETTINGS:
        return f"(the settings of {name})"
    return name if space == "__main__" else f"{space}.{name}"


def _clip(text: str) -> str:
    return without_surrogates(text)[:_NAME_CHARACTERS]
