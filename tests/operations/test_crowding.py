"""A caller with more runs than the host has cores."""

import os
from contextlib import closing

from mcp_client import Replica, tool_call
from serve_client import VALIDATORS_OFF, wait_until


def test_its_further_workers_are_in_the_idle_class(codeward, tmp_path):
    sleep = tool_call({"code": "import time\ntime.sleep(60)"})
    look = {"code": "import os, time\ntime.sleep(0.2)\nos.sched_getscheduler(0)"}
    with closing(Replica(codeward, tmp_path, 'isolation = "process"\n' + VALIDATORS_OFF)) as server:

        def scheduling(caller):
            return server.call(look, caller)["structuredContent"]["result"]

        usual = scheduling("alice")
        crowd = [server.send(sleep) for _ in range(os.cpu_count())]
        wait_until(lambda: scheduling("alice") == os.SCHED_IDLE)
        assert scheduling("bob") == usual != os.SCHED_IDLE
        for connection in crowd:
            connection.close()
