"""A large set of tools is searched, and is not sent again with each run."""

import os
import signal
from pathlib import Path

from codeward import Tool
from serve_client import wait_until


def shelf(number):
    def read(row: int) -> int:
        return 100 * number + row

    return Tool(read, name=f"read_shelf_{number}", description=f"Reads a row of shelf {number}.")


TOOLS = [shelf(number) for number in range(1000)]


def test_a_model_gets_an_index_and_a_search(runner):
    assert runner.describe(tools=TOOLS[:3]).find_tools is None
    assert runner.describe(tools=TOOLS).find_tools["input_schema"]["required"] == ["query"]
    found = runner.find_tools("shelf 37", tools=TOOLS)
    assert found.startswith("async def read_shelf_37(*, row: int)")


def test_the_tools_are_sent_once_and_again_after_a_restart(start):
    runner = start()

    def bytes_read():
        return int(Path(f"/proc/{runner.pid}/io").read_text().split()[1])

    assert runner.run("await read_shelf_7(1)", tools=TOOLS).result == 701
    before = bytes_read()
    assert runner.check("await read_shelf_8(1)", tools=list(TOOLS)).ok
    assert bytes_read() - before < 20_000
    assert not runner.check("await read_shelf_8(1)", tools=TOOLS[9:]).ok
    assert bytes_read() - before > 100_000

    os.kill(pid := runner.pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{pid}/fd/0").exists())
    assert runner.run("await read_shelf_7(2)", tools=TOOLS).result == 702
