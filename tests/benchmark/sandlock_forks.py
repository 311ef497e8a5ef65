"""Runs each program on standard input in a sandlock fork, and prints the time and the output.

Arguments: code to run first, then the readable paths.
"""

import json
import sys
import time

import sandlock


def run(code: str) -> str:
    sandbox = sandlock.Sandbox(
        fs_readable=sys.argv[2:], init_fn=lambda: None, work_fn=lambda _: exec(code, {})
    )
    return str(sandbox.reduce(["cat"], sandbox.fork(1)).stdout.decode())


if __name__ == "__main__":
    exec(sys.argv[1], {})
    for line in sys.stdin:
        start = time.perf_counter()
        printed = run(json.loads(line))
        print(json.dumps([time.perf_counter() - start, printed]), flush=True)
