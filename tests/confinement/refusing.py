"""Runs a command on what looks like a stricter host: `refusing.py CALL=ERRNO... -- COMMAND...`

The named system calls fail, for that command and its children only. With `CALL=IGNORED` one does
nothing and reports success. `CALL:BIT=ERRNO` fails only if its second argument has that bit set.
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
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
}

split = sys.argv.index("--")
program = []
for call, error in (rule.split("=") for rule in sys.argv[1:split]):
    call, _, bit = call.partition(":")
    body = [(0x20, 0, 0, 24), (0x45, 0, 1, int(bit))] if bit else []
    body.append((0x06, 0, 0, 0x50000 | (0 if error == "IGNORED" else getattr(errno, error))))
    program += [(0x20, 0, 0, 0), (0x15, 0, len(body), CALLS[call]), *body]
program.append((0x06, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[split + 1], sys.argv[split + 1 :])
