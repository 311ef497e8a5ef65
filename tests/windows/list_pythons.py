"""Run under Wine: prints the id of every other Python that is running."""

import ctypes
import os
from ctypes import wintypes

QUERY_LIMITED_INFORMATION = 0x1000

kernel = ctypes.windll.kernel32
ids, used = (wintypes.DWORD * 4096)(), wintypes.DWORD()
assert kernel.K32EnumProcesses(ids, ctypes.sizeof(ids), ctypes.byref(used))
pythons = []
for pid in ids[: used.value // ctypes.sizeof(wintypes.DWORD)]:
    name = ctypes.create_unicode_buffer(1024)
    process = kernel.OpenProcess(QUERY_LIMITED_INFORMATION, False, pid)
    kernel.QueryFullProcessImageNameW(process, 0, name, ctypes.byref(wintypes.DWORD(len(name))))
    if name.value.endswith("python.exe"):
        pythons.append(pid)
pythons.remove(os.getpid())
print(*pythons)
