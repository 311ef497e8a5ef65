"""Confinement leaves ordinary work alone, and explains what it cannot allow."""

import subprocess
import sys

import pytest
from hosts import KINDS, WITHOUT_LANDLOCK, Site
from serve_client import VALIDATORS_OFF

CONFINED = [KINDS[1], KINDS[2], KINDS[4], WITHOUT_LANDLOCK[0]]


@pytest.fixture(scope="module", params=CONFINED, ids=str)
def client(request, codeward, python):
    site = Site(request.param, codeward, python)
    yield site.serve('env.set.TZ = "Asia/Tokyo"')
    site.close()


WORK = {
    "import time; time.strftime('%H %Z', time.localtime(0))": "09 JST",
    "import zoneinfo, datetime as d\n"
    "d.datetime(2030, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Oslo')).tzname()": "CEST",
    "import mimetypes; mimetypes.guess_type('a.csv')[0]": "text/csv",
    "import sqlite3\ndb = sqlite3.connect('a.db')\ndb.execute('pragma journal_mode=wal')\n"
    "db.execute('create table t as select 7')\ndb.execute('vacuum')\n"
    "db.execute('select * from t').fetchone()": [7],
    "import tempfile as t\nwith t.TemporaryDirectory() as d, t.TemporaryFile(dir=d) as f:\n"
    "    result = f.write(b'abc')": 3,
    "await asyncio.wait_for(asyncio.to_thread(sum, [1, 2]), 20)": 3,
    "from concurrent.futures import ThreadPoolExecutor as P\nsum(P().map(abs, range(-9, 0)))": 45,
    "import os, uuid, secrets; os.cpu_count() > 0, uuid.uuid4().version": [True, 4],
    "import hashlib, ssl, lzma, bz2; hashlib.scrypt(b'', salt=b'', n=2, r=1, p=1)[0]": 250,
    "import signal, time\nsignal.signal(14, lambda *_: 1 / 0)\nsignal.setitimer(0, 0.01)\n"
    "try: time.sleep(20)\nexcept ZeroDivisionError: result = 1": 1,
    "import os; open(os.devnull, 'w').write('x')": 1,
    "import getpass; getpass.getuser()": "codeward",
    "open('/dev/stdin').read(), len(open('/dev/random', 'rb').read(1))": ["", 1],
    "import os, threading as t; len(os.sched_getaffinity(t.get_native_id())) > 0": True,
    "import threading as t\nall_there = t.Barrier(301)\n"
    "for _ in range(300): t.Thread(target=all_there.wait, daemon=True).start()\n"
    "all_there.wait() >= 0": True,
    "import functools, json\nfrom concurrent.futures import ThreadPoolExecutor as P\n"
    "f = functools.cache(lambda n: sum(map(f, [n + 1])))\n"
    "acts = [(f, 0), (json.loads, '[' * 10**6)]\n"
    "[type(P().submit(*act).exception()).__name__ for act in acts]": ["RecursionError"] * 2,
}


@pytest.mark.parametrize("code", WORK)
def test_standard_library(client, code):
    outcome = client.execute(code)
    assert (outcome.get("result"), outcome["stderr"]) == (WORK[code], ""), outcome


def test_the_standard_streams_have_their_names(client):
    code = """
import os
print("first")
for name in ("stdout", "stderr"):
    with open(f"/dev/{name}", "w") as stream:
        stream.write(name * 20_000)
print("last")"""
    outcome = client.execute(code)
    assert outcome["stdout"] == f"first\n{'stdout' * 20_000}last\n"
    assert outcome["stderr"] == "stderr" * 20_000


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import multiprocessing; multiprocessing.Pool(2)", "ThreadPoolExecutor"),
        ("import multiprocessing as m; m.Process(target=print).start()", "ThreadPoolExecutor"),
        ("import concurrent.futures as f; f.ProcessPoolExecutor().submit(int)", "ThreadPool"),
        ("import subprocess; subprocess.run(['true'])", "ThreadPoolExecutor"),
        ("import os; os.fork()", "no processes"),
        ("import threading as t; t.stack_size(1 << 30); t.Thread().start()", "fewer threads"),
        ("open('/etc/new', 'w')", "its working directory"),
        ("import socket; socket.socket()", "calling a tool"),
    ],
)
def test_what_cannot_work_says_what_to_do(client, code, advice):
    assert advice in client.execute(code)["error"]["message"]


CHART = """
import logging, matplotlib
logging.basicConfig(level="INFO")
import matplotlib.pyplot as plt, numpy as np, pandas as pd
frame = pd.DataFrame({"k": list("aab"), "v": np.linalg.solve(np.eye(3), [1, 2, 3])})
frame.groupby("k").v.sum().plot.bar().figure.savefig("chart.png")
import glob, os
for cache in glob.glob(os.path.expanduser("~/.cache/matplotlib/fontlist*")):
    open(cache, "w").write("spoilt")
np.random.random()
"""


@pytest.mark.parametrize("host", CONFINED[:2], ids=str)
@pytest.mark.parametrize("preload", ["", 'preload = ["pandas", "matplotlib.pyplot"]'])
def test_charts_work_and_no_run_builds_or_spoils_the_font_list(codeward, host, preload):
    site = Site(host, codeward, sys.executable)
    try:
        client = site.serve(f"{preload}\nlimits.timeout_seconds = 110")
        first, second = client.execute(CHART), client.execute(CHART)
    finally:
        site.close()
    for outcome in (first, second):
        assert [file["media_type"] for file in outcome["files"]] == ["image/png"], outcome
        assert "fontManager" not in outcome["stderr"]
    assert first["result"] != second["result"]


def test_preloading_leaves_threads_and_exit_handlers_working(serve):
    preload = 'preload = ["concurrent.futures.thread", "tempfile", "logging.handlers"]\n'
    code = """
import atexit, logging.handlers, sys, weakref
from concurrent.futures import ThreadPoolExecutor
logging.root.addHandler(logging.handlers.MemoryHandler(9, 99, logging.StreamHandler(sys.stdout)))
logging.error("logged")
atexit.register(print, "handler")
weakref.finalize(sys, print, "finaliser")
ThreadPoolExecutor().submit(print, "thread").result()"""
    outcome = serve(preload + VALIDATORS_OFF).execute(code)
    assert outcome["stdout"].split() == ["thread", "finaliser", "handler", "logged"]


@pytest.mark.parametrize("host", CONFINED[:2], ids=str)
def test_pathlib_changes_modes_when_it_was_not_preloaded(site_on, host):
    site = site_on(host)
    code = "import pathlib; p = pathlib.Path(); p.chmod(0o750); p.stat().st_mode"
    command = site.command("run", "-c", code)
    assert subprocess.check_output(command, env=site.env) == b"%d\n" % 0o40750


def test_a_project_can_be_mounted_where_it_is_with_its_environment_inside(codeward, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (tmp_path / "data").write_text("given")
    flags = ["--python", tmp_path / "env/bin/python", "--mount", f"{tmp_path}:{tmp_path}"]
    assert codeward("run", "-c", f"open('{tmp_path}/data').read()", *flags).stdout == "given\n"
