"""Two real replicas behind nginx, on the configuration that the manual offers."""

import collections
import contextlib
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp_client import Endpoint, answering, tool_call
from serve_client import wait_until

SITE = Path(__file__).parents[2] / "deploy/nginx.conf"
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
CLIENTS = 6

pytestmark = pytest.mark.skipif(not NGINX, reason="nginx is not installed")


@contextlib.contextmanager
def balancer(folder, replicas, affinity):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    site = SITE.read_text()
    for example, real in zip((8080, 8081, 8082), [port, *(r.port for r in replicas)], strict=True):
        site = site.replace(f"127.0.0.1:{example};", f"127.0.0.1:{real};")
    if not affinity:
        site = site.replace("hash $http_authorization consistent;", "")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {scratch}\n{site}}}"
    )
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]) as nginx:
        try:
            # The file is written once the port is bound.
            wait_until((folder / "nginx.pid").exists)
            yield Endpoint(port)
        finally:
            nginx.kill()


def runs_finished(replica):
    lines = replica.get("/metrics")[1].splitlines()
    return sum(int(line.split()[1]) for line in lines if 'runs_total{status="ok"}' in line)


@pytest.mark.parametrize("loss", ["terminate", "kill"])
def test_losing_a_replica_under_load(replica, ledger, tmp_path, loss):
    lost, kept = replica(ledger.free), replica(ledger.free)
    numbers, done = itertools.count(), threading.Event()
    answered, refused, failed = [], [], []

    def load(front):
        while not done.is_set():
            n = next(numbers)
            try:
                response = front.post(tool_call({"code": f"await note(n={n})"}))
                body = response.read()
            except http.client.IncompleteRead:
                body = None
            if body and response.status == 200:
                assert json.loads(body)["result"]["structuredContent"]["result"] == {"n": n}
                answered.append(n)
            elif response.status == 503:
                refused.append(n)
            else:
                failed.append(n)

    with balancer(tmp_path, [lost, kept], False) as front, ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(load, front) for _ in range(CLIENTS)]
        try:
            wait_until(lambda: min(runs_finished(lost), runs_finished(kept)) >= 30, 120)
            getattr(lost.process, loss)()
            lost.process.wait(timeout=60)
            so_far = len(answered)
            wait_until(lambda: len(answered) >= so_far + 60, 120)
        finally:
            done.set()
        for client in clients:
            client.result()

    # A killed replica takes the calls under way with it; they fail, and are not run again.
    assert len(failed) <= (CLIENTS if loss == "kill" else 0)
    ran = collections.Counter(entry["n"] for entry in ledger.entries())
    assert set(ran.values()) == {1} and set(answered) <= set(ran)
    assert not set(refused) & set(ran)


def test_affinity_by_token_carries_sessions_and_approvals(replica, ledger, tmp_path):
    with balancer(tmp_path, [replica(ledger.guarded), replica(ledger.guarded)], True) as front:
        for caller in ("alice", "bob"):
            call = {"code": "x = 0", "session": "new"}
            for _ in range(4):
                outcome = front.call(call, caller, **answering(front.call(call, caller)))
                call = {"code": "x += 1\nx", "session": outcome["structuredContent"]["session"]}
            assert outcome["structuredContent"]["result"] == 3
