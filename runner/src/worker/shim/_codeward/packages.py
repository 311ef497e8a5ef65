"""Heavy packages that a template imports because programs open with them.

Where a program could tell that the import was not its own, the template gives up, and such
programs go on importing for themselves.
"""

from __future__ import annotations

import os
import sys

from . import startup
from .hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load(names: list[str], fonts: list[str] | None, room: int) -> None:
    """`room` is the address space that a run's memory limit leaves for imports."""
    size, earlier = startup.address_space(), set(sys.modules)
    if said := _printed_while_importing(names, fonts):
        startup.give_up(f"the import printed or failed: {said[-1000:]}")
    if len(os.listdir("/proc/self/task")) > 1:
        startup.give_up("the import started a thread, which a worker would lack")
    # What a template needs besides would otherwise fail a run that just fits.
    if startup.address_space() - size > room * 7 // 8:
        startup.give_up("the import takes nearly all of memory_bytes")
    prefixes = (sys.prefix, sys.base_prefix, sys.base_exec_prefix, "/usr/local", "/usr")
    readable = tuple(os.path.join(prefix, it, "") for prefix in prefixes for it in ("lib", "lib64"))
    for name in sys.modules.keys() - earlier - {"__mp_main__"}:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(file, str) and os.path.isabs(file) and not file.startswith(readable):
            startup.give_up(f"the import loaded {file}, which a worker may not read")


def _printed_while_importing(names: list[str], fonts: list[str] | None) -> str:
    # `os.memfd_create` is missing from the builds of conda and uv.
    path = os.path.join(os.environ["HOME"], f"printed-{os.urandom(8).hex()}")
    heard, usual = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), os.dup(2)
    os.remove(path)
    for place in (1, 2):
        os.dup2(heard, place)
    try:
        if fonts:
            when_imported("matplotlib", lambda matplotlib: _give_fonts(matplotlib, *fonts))
        for name in names:
            __import__(name)
        if "matplotlib.pyplot" in names:
            _draw()
        if "matplotlib" in sys.modules:
            _forget_folders(sys.modules["matplotlib"])
    except BaseException as error:
        os.write(heard, f"{type(error).__name__}: {error}".encode(errors="replace"))
    for place in (1, 2):
        os.dup2(usual, place)
    said = os.pread(heard, 1 << 16, 0)
    os.close(heard)
    os.close(usual)
    return said.decode(errors="replace")


def _give_fonts(matplotlib: Any, file: str, text: str) -> None:
    """The list that workers get, which names only the fonts that they may read."""
    path = os.path.join(matplotlib.get_cachedir(), file)
    with open(draft := f"{path}.{os.urandom(8).hex()}", "w") as copy:
        copy.write(text)
    os.replace(draft, path)


def _draw() -> None:
    """The first figure loads the renderer and finds its fonts. pyplot never hears of it."""
    import io

    figure = sys.modules["matplotlib.figure"].Figure()
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], label="line")
    axes.bar([0, 1], [1, 2])
    # A logarithmic axis needs the parser of formulas too, whose finalisers would slow a run's end.
    axes.set_title("title $10^2$")
    axes.legend()
    figure.savefig(io.BytesIO(), format="png")


def _forget_folders(matplotlib: object) -> None:
    """matplotlib remembers its folders, and each worker has a home of its own."""
    variables = vars(matplotlib)
    for name in ("get_cachedir", "get_configdir"):
        variables[name] = variables["_logged_cached"](f"{name}=%s", variables[name].__wrapped__)


def catch_up() -> None:
    """Does for a run what the import would have done in it."""
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = sys.modules["__main__"]  # multiprocessing's name for it.
    if dummy := getattr(sys.modules.get("sympy"), "Dummy", None):
        # It keeps apart the nameless symbols of different processes.
        dummy._base_dummy_index = dummy._prng.randint(10**6, 9 * 10**6)
    if (matplotlib := sys.modules.get("matplotlib")) and os.path.isfile("matplotlibrc"):
        found = matplotlib.rc_params_from_file("matplotlibrc", use_default_template=False)
        # MPLBACKEND has the last word on the backend.
        settings = {key: value for key, value in dict.items(found) if key != "backend"}
        matplotlib.rcParams.update(settings)
        matplotlib.rcParamsOrig.update(settings)
