"""Runs a command on what looks like a stricter host: `refusing.py CALL=ERRNO... -- COMMAND...`

The named system calls fail, for that command and its children only.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

X86 = platform.machine() == "x86_64"
CALLS = {
    "unshare": 272 if X86 else 97,
    "mount": 165 if X86 else 40,
    "pivot_root": 155 if X86 else 41,
    "seccomp": 317 if X86 else 277,
    "pidfd_open": 434,
    "landlock_create_ruleset": 444,
}

split = sys.argv.index("--")
program = [(0x20, 0, 0, 0)]
for call, error in (rule.split("=") for rule in sys.argv[1:split]):
    program += [(0x15, 0, 1, CALLS[call]), (0x06, 0, 0, 0x50000 | getattr(errno, error))]
program.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[split + 1], sys.argv[split + 1 :])
