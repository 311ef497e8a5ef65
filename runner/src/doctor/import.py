"""Run in a real worker: imports one module. The result says why that failed."""

import os
import sys

name: str  # The runner sets it.

# Nobody reads what it prints.
for stream in (1, 2):
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
try:
    __import__(name)  # noqa: F821
    module = sys.modules[name]  # noqa: F821
    for folder in getattr(module, "__path__", ()):
        if "__init__.py" in os.listdir(folder) and not getattr(module, "__file__", None):
            result = "it is empty, because its __init__.py cannot be read"
except BaseException as error:
    lines = str(error).strip().splitlines() or [""]
    result = f"{type(error).__name__}: {lines[-1]}"
