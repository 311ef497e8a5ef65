"""Prints, as JSON, Python expressions that reach real objects from the modules in the arguments.

`harmful` has every way, through one last step, to a denied module or function or the environment.
`public` has the documented members of each module, and where each is defined.
"""

import builtins
import collections
import contextlib
import ctypes
import gc
import importlib
import inspect
import json
import keyword
import marshal
import multiprocessing
import operator
import os
import pickle
import runpy
import socket
import subprocess
import sys
import types
import typing
import warnings

ENDS = {
    id(value): ending
    for ending, values in {
        ".system": [os, sys.modules[os.name]],
        ".modules": [sys],
        ".eval": [builtins],
        ".clear()": [os.environ, os.environb],
        "(x, y)": [getattr, operator.attrgetter, operator.methodcaller],
        "": [
            *(ctypes, gc, importlib, inspect, marshal, multiprocessing, pickle, runpy, socket),
            *(subprocess, subprocess.Popen, subprocess.run, subprocess.check_output, ctypes.CDLL),
            *(os.system, os.popen, os.fork, os.execv, os.kill, os.putenv, socket.socket),
            *(eval, exec, compile, __import__, globals, vars, sys.modules, sys._getframe),
            *(importlib.import_module, pickle.loads, typing.get_type_hints, vars(builtins)),
        ],
    }.items()
    for value in values
}
PLAIN = (str, bytes, int, float, tuple, list, dict, set, frozenset, types.FunctionType)


def members(owner):
    is_module = isinstance(owner, types.ModuleType)
    for name in dir(owner):
        is_special = name.startswith("__") and name != "__builtins__"
        if name.isidentifier() and not keyword.iskeyword(name) and not is_special:
            with contextlib.suppress(Exception):
                yield name, (getattr if is_module else inspect.getattr_static)(owner, name)


def walk(roots):
    queue = collections.deque((name, name, module) for name, module in roots.items())
    seen = {id(module): module for module in roots.values()}
    while queue:
        root, path, owner = queue.popleft()
        for name, value in members(owner):
            if id(value) in ENDS:
                yield f"import {root}\n{path}.{name}{ENDS[id(value)]}"
            elif id(value) not in seen and not isinstance(value, PLAIN) and path.count(".") < 8:
                seen[id(value)] = value
                if isinstance(value, types.ModuleType) or not inspect.isroutine(value):
                    queue.append((root, f"{path}.{name}", value))


warnings.simplefilter("ignore")
roots = {}
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        roots[name] = importlib.import_module(name)
public = {
    name: [m for m in getattr(module, "__all__", dir(module)) if not m.startswith("_")]
    for name, module in roots.items()
}
json.dump({"harmful": list(walk(roots)), "public": public}, sys.stdout)
