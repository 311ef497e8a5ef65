"""An ending leaves the files and the output that plain CPython's leaves."""

import base64
import io
import random
import subprocess
import zipfile

import pytest
from serve_client import VALIDATORS_OFF

# Each makes `it`, and leaves work for the interpreter's end. NAME is unique in the program.
UNFINISHED = {
    "text": "it = open('NAME', 'w')\nit.write('NAME')",
    "bytes": "it = open('NAME', 'w+b')\nit.write(b'NAME' * 3000)\nit.write(b'end')",
    "csv": "import csv\nit = csv.writer(open('NAME', 'w', newline=''))\nit.writerow([1, 'NAME'])",
    "zip": """import zipfile
it = zipfile.ZipFile('NAME', 'w')
it.writestr(zipfile.ZipInfo('member'), 'NAME')""",
    "gzip": "import gzip\nit = gzip.GzipFile('NAME', 'wb', mtime=0)\nit.write(b'NAME')",
    "lzma": "import lzma\nit = lzma.open('NAME', 'wt')\nit.write('NAME')",
    "tar": """import io, tarfile
it = tarfile.open('NAME', 'w')
it.addfile(tarfile.TarInfo('member'), io.BytesIO())""",
    "sqlite": """import sqlite3
it = sqlite3.connect('NAME')
it.execute('create table t (n)')
it.execute('insert into t values (1)')""",
    "log": """import logging, logging.handlers
it = logging.getLogger('NAME')
it.addHandler(logging.handlers.MemoryHandler(9, target=logging.FileHandler('NAME', delay=True)))
it.warning('NAME')""",
    "atexit": "import atexit\nit = atexit.register(print, 'handler NAME')",
    "finalize": """import weakref
it = type('Plain', (), {})()
weakref.finalize(it, print, 'finalize NAME')""",
    "callback": """import weakref
it = type('Plain', (), {})()
weakref.NAME = weakref.ref(it, lambda _, say=print: say('callback NAME'))""",
    "finaliser": """class Loud:
    __slots__ = ()
    def __del__(self, say=print): say('finaliser NAME')
it = Loud()""",
    "generator": """def steps(say=print):
    try: yield
    finally: say('generator NAME')
it = steps()
next(it)""",
    "thread": """import threading
def late():
    threading.main_thread().join()
    with open('NAME', 'w') as file: file.write('late')
it = threading.Thread(target=late)
it.start()""",
    "daemon": """import threading, time
it = threading.Thread(target=time.sleep, args=[99], daemon=True)
it.start()""",
    "closed": "with open('NAME', 'w') as it: it.write('NAME')",
}
HOLDERS = [
    "NAME = it",
    "_NAME = [it]",
    "import json\njson.NAME = it",
    "import sys\nsys.NAME = it",
    "import re\nre.NAME = it",
    "import os\nos.NAME = it",
    "import warnings\nNAME = it\nwarnings.formatwarning = lambda *_: ''",
    "import typing\nclass NAME:\n    def method(self): pass\nNAME.it = it\ntyping.List[NAME]",
    "import functools\nNAME = functools.lru_cache(lambda held: 0)\nNAME(it)",
    "NAME = {'it': it}\nNAME['cycle'] = NAME",
]
ENDINGS = [
    "",
    "",
    "raise SystemExit(0)",
    "import sys\nsys.exit(3)",
    "1 / 0",
    "def main():\n    file = open('local', 'w')\n    file.write('local')\n    1 / 0\nmain()",
]


def generate(seed):
    """A program, as pieces that a session can run one by one."""
    chance = random.Random(seed)
    # Every kind also stands alone, where nothing else can force a full finalisation.
    kinds = list(UNFINISHED)
    alone = seed < 2 * len(kinds)
    kinds = [kinds[seed // 2]] if alone else chance.sample(kinds, chance.randint(2, 5))
    pieces = [
        f"{UNFINISHED[kind]}\n{chance.choice(HOLDERS)}\ndel it".replace("NAME", f"{kind}_{number}")
        for number, kind in enumerate(kinds)
    ]
    return ["print('start')", *pieces, chance.choice(ENDINGS)]


def by_cpython(python, folder, code, helper=""):
    work = folder / "work"
    work.mkdir(parents=True)
    (folder / "helper.py").write_text(helper)
    (folder / "script.py").write_text(code)
    plain = subprocess.run([python, "-u", "../script.py"], cwd=work, capture_output=True, text=True)
    assert plain.stdout.startswith("start"), plain.stderr
    return plain, {path.name: path.read_bytes() for path in work.iterdir()}


def files(outcome):
    return {file["path"]: base64.b64decode(file["data"]) for file in outcome["files"]}


def assert_nothing_less(ours, plain, left, code):
    """CPython never finalises some objects, or too late. Only there may an ending do more."""
    assert (ours["status"] == "ok") == (plain.returncode == 0), (code, ours)
    assert files(ours).keys() == left.keys(), code
    for name, content in files(ours).items():
        assert content.startswith(left[name]), code
    printed = ours["stdout"].splitlines()
    assert len(printed) == len(set(printed)), code
    assert set(printed) >= set(plain.stdout.splitlines()), code


@pytest.mark.parametrize("isolation", ["", 'isolation = "process"\n'])
def test_generated_programs_end_as_in_cpython(serve, python, tmp_path, isolation):
    client = serve(isolation + VALIDATORS_OFF)
    for seed in range(0, 100, 5 if isolation else 1):
        code = "\n".join(generate(seed))
        assert_nothing_less(
            client.execute(code), *by_cpython(python, tmp_path / str(seed), code), code
        )


def test_generated_helpers_end_as_in_cpython(serve, python, tmp_path):
    client, code = serve(VALIDATORS_OFF), "import helper"
    for seed in range(2 * len(UNFINISHED)):
        helper = "\n".join(generate(seed))
        outcome = client.execute(code, files=[{"path": "helper.py", "text": helper}])
        assert_nothing_less(
            outcome, *by_cpython(python, tmp_path / str(seed), code, helper), helper
        )


def test_a_closed_session_ends_as_the_same_script_does(serve, python, tmp_path):
    client = serve(VALIDATORS_OFF)
    for seed in range(0, 100, 3):
        pieces = generate(seed)[:-1]
        session = client.request("session.open")["session"]
        outcomes = [client.execute(piece, session=session) for piece in pieces]
        outcomes += client.request("session.close", session=session).values()
        returned = [file for outcome in outcomes for file in outcome["files"]]
        whole = {
            "status": outcomes[-1]["status"],
            "stdout": "".join(outcome["stdout"] for outcome in outcomes),
            # SQLite's journal was there between the calls, and no outcome lists a deletion.
            "files": [file for file in returned if not file["path"].endswith("-journal")],
        }
        code = "\n".join(pieces)
        assert_nothing_less(whole, *by_cpython(python, tmp_path / str(seed), code), code)


def test_an_unclosed_archive_is_whole_though_typing_keeps_the_variables(serve):
    code = """
import typing, zipfile
class Row:
    def total(self): pass
rows: typing.List[Row] = []
archive = zipfile.ZipFile('a.zip', 'w')
archive.writestr('member', 'text')"""
    outcome = serve().execute(code)
    assert zipfile.ZipFile(io.BytesIO(files(outcome)["a.zip"])).read("member") == b"text"
    assert outcome["stderr"] == ""


def test_threads_end_before_exit_handlers_and_those_before_finalisers(serve):
    kinds = ("finaliser", "atexit")
    code = "\n".join(f"{UNFINISHED[kind]}\n{kind}_kept = it" for kind in kinds)
    code += """
import threading
threading.Thread(target=lambda: (threading.main_thread().join(), print('thread'))).start()"""
    assert serve(VALIDATORS_OFF).execute(code)["stdout"] == "thread\nhandler NAME\nfinaliser NAME\n"


def test_the_end_is_silent_with_warnings_on_and_a_busy_daemon_thread(serve):
    code = """
import threading, time, warnings
warnings.simplefilter('always')
def spin():
    while True: time.sleep(0)
threading.Thread(target=spin, daemon=True).start()
await asyncio.gather(echo(value=1))"""
    outcome = serve().execute(code, tools=[{"name": "echo"}])
    assert (outcome["status"], outcome["result"], outcome["stderr"]) == ("ok", [1], "")


def test_an_end_that_never_comes_is_a_time_out(serve):
    code = "import atexit, time\natexit.register(time.sleep, 99)"
    assert serve(VALIDATORS_OFF).execute(code, timeout_seconds=0.5)["status"] == "timeout"


def test_a_worker_does_not_finalise_what_a_preloaded_module_holds(serve, tmp_path):
    (tmp_path / "holder.py").write_text("""
import atexit, weakref
files = [open(__file__) for _ in range(9)]
atexit.register(print, 'the handler of the template')
weakref.finalize(files[0], print, 'the finaliser of the template')
""")
    config = f'preload = ["holder"]\n[env]\nset = {{ PYTHONPATH = "{tmp_path}" }}\n'
    code = "import sys, weakref\nweakref.finalize(sys, print, 'own')\n"
    code += "sys.kept = [open(str(n), 'w') for n in range(9)]\nfor it in sys.kept: it.write('x')"
    outcome = serve(config + VALIDATORS_OFF).execute(code)
    assert (outcome["stdout"], outcome["stderr"]) == ("own\n", "")
    assert files(outcome) == {str(n): b"x" for n in range(9)}


@pytest.mark.parametrize("closed_first", [0, 100])
def test_a_file_left_open_in_a_session_holds_what_was_written(serve, closed_first):
    client = serve()
    session = client.request("session.open")["session"]
    code = f"""
others = [open('other', 'w') for _ in range({closed_first})]
log = open('log', 'w')
for other in others: other.close()
log.write('one')"""
    assert files(client.execute(code, session=session))["log"] == b"one"
    assert files(client.execute("log.write(' two')", session=session)) == {"log": b"one two"}
