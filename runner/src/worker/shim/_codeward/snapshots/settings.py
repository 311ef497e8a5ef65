"""State that lives in libraries rather than in variables: how to read each, and put it back."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Read = Callable[[Any], Any]
    Write = Callable[[Any, Any], object]


def _read_pandas(pandas: Any) -> dict[str, object]:
    options = pandas._config.config._registered_options
    now = {key: pandas.get_option(key) for key in options}
    return {key: value for key, value in now.items() if value != options[key].defval}


def _read_matplotlib(matplotlib: Any) -> dict[str, object]:
    # Asking for the backend would start it.
    now = {key: value for key, value in dict.items(matplotlib.rcParams) if key != "backend"}
    return {key: value for key, value in now.items() if value != matplotlib.rcParamsOrig[key]}


def _read_figures(pyplot: Any) -> list[object]:
    """Unpickling a figure opens it again, and the last becomes the current one."""
    return [it.canvas.figure for it in pyplot._pylab_helpers.Gcf.get_all_fig_managers()]


def _read_logging(logging: Any) -> list[tuple[Any, ...]]:
    named = [it for it in logging.root.manager.loggerDict.values() if hasattr(it, "handlers")]
    loggers = [logging.root, *named]
    return [(it, it.level, it.propagate, it.disabled, it.handlers, it.filters) for it in loggers]


def _write_logging(_: Any, loggers: list[tuple[Any, ...]]) -> None:
    for logger, level, *rest in loggers:
        logger.propagate, logger.disabled, logger.handlers, logger.filters = rest
        logger.setLevel(level)


def _write_warnings(warnings: Any, filters: list[object]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)


def _write_limits(sys: Any, limits: tuple[int, int | None]) -> None:
    sys.setrecursionlimit(limits[0])
    if limits[1] is not None:
        sys.set_int_max_str_digits(limits[1])


ALL: dict[str, tuple[Read, Write]] = {
    "random": (lambda it: it.getstate(), lambda it, state: it.setstate(state)),
    "numpy.random": (lambda it: it.get_state(), lambda it, state: it.set_state(state)),
    "numpy": (
        lambda it: (it.get_printoptions(), it.geterr()),
        lambda it, state: (it.set_printoptions(**state[0]), it.seterr(**state[1])),
    ),
    "decimal": (lambda it: it.getcontext(), lambda it, context: it.setcontext(context)),
    "pandas": (_read_pandas, lambda it, options: [it.set_option(*one) for one in options.items()]),
    "matplotlib": (_read_matplotlib, lambda it, changed: it.rcParams.update(changed)),
    "matplotlib.pyplot": (_read_figures, lambda it, figures: None),
    "logging": (_read_logging, _write_logging),
    "warnings": (lambda it: list(it.filters), _write_warnings),
    "sys": (
        lambda it: (it.getrecursionlimit(), getattr(it, "get_int_max_str_digits", type(None))()),
        _write_limits,
    ),
}
# Libraries through which code changes another's state.
_WRAPPERS = {"seaborn": "matplotlib", "pylab": "matplotlib"}


def in_use(modules: set[str]) -> list[str]:
    """Those that code which uses the top-level `modules` may have changed."""
    used = modules | {_WRAPPERS[name] for name in modules & _WRAPPERS.keys()}
    return [name for name in ALL if name in sys.modules and name.partition(".")[0] in used]
