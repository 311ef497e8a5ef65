"""Runs go on when a template stops, and when descriptors are few."""

import os
import resource
import signal
import threading
from pathlib import Path

import pytest
from hosts import KINDS, descendants
from serve_client import wait_until


@pytest.fixture(params=KINDS[1:3], ids=str)
def site(request, site_on):
    return site_on(request.param)


def signal_all(processes, number):
    for pid in processes:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass


def at_rest(runner):
    """Its descendants, if none is at work."""
    try:
        processes = descendants(runner)
        stats = [Path(f"/proc/{pid}/stat").read_text() for pid in processes]
    except OSError:
        return None
    is_still = all(stat.rpartition(")")[2].split()[0] in "ST" for stat in stats)
    return is_still and processes


def test_a_stopped_template_is_woken_and_its_sessions_live(site):
    client = site.serve()
    session = client.request("session.open")["session"]
    client.execute("n = 7", session=session)
    # A spare that is stopped before it has greeted the runner makes its template look hung.
    signal_all(wait_until(lambda: at_rest(client.process.pid)), signal.SIGSTOP)
    assert [client.execute(f"{n}")["result"] for n in range(12)] == list(range(12))
    assert client.execute("n", session=session)["result"] == 7
    assert "being replaced" not in client.log()


def test_a_hung_template_is_replaced(site):
    hang = "import os, signal, time\nsignal.signal(signal.SIGUSR1, lambda *_: time.sleep(600))"
    site.folder("lib"), site.file("lib/hang.py", hang)
    client = site.serve(f'preload = ["hang"]\nenv.set.PYTHONPATH = "{site.path}/lib"')
    assert client.execute("1")["result"] == 1
    # With namespaces, the template is the child of the process that the runner started.
    template = descendants(client.process.pid)[site.host.tier == "namespaces"]
    os.kill(template, signal.SIGUSR1)
    assert [client.execute(f"{n}")["result"] for n in range(12)] == list(range(12))
    assert wait_until(lambda: "being replaced: it does not answer" in client.log())
    wait_until(lambda: not Path(f"/proc/{template}/fd/0").exists())


def test_with_few_descriptors_runs_wait_and_none_is_blamed(site):
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    site.folder("out")
    site.as_user = {"preexec_fn": few}
    client, out = site.serve("", "--mount", "out:/out:rw"), site.seen("out", "/out")
    code = "import time\nfor name in 'a', '{}/{}': open(name, 'w').write('x')\ntime.sleep(0.3)"
    most, done = [0], threading.Event()

    def count():
        while not done.wait(0.01):
            most.append(len(os.listdir(f"/proc/{client.process.pid}/fd")))

    threading.Thread(target=count, daemon=True).start()
    runs = [client.start("execute", code=code.format(out, n)) for n in range(64)]
    try:
        outcomes = [client.wait(run) for run in runs]
    finally:
        done.set()
    assert [outcome.get("error") for outcome in outcomes] == [None] * 64
    assert [[file["data"] for file in outcome["files"]] for outcome in outcomes] == [
        ["eA==", "eA=="]
    ] * 64
    assert 64 < max(most) <= 192
