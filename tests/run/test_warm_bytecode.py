"""The runner's cache of bytecode, for installed modules that have none of their own."""

import os
import subprocess
import time

import pytest
from serve_client import VALIDATORS_OFF, children, wait_until

# Lists the files that the worker itself compiles from then on.
WATCH = (
    "import sys\ncompiled = []\n"
    "sys.addaudithook(lambda event, it: event == 'compile' and compiled.append(str(it[1])))\n"
)
OWN = "[it.rpartition('/')[2] for it in compiled if it.endswith('.py')]"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """One for all the tests, so that the policies are compiled once."""
    return tmp_path_factory.mktemp("cache")


class Installation:
    """An environment whose modules have no bytecode, as uv leaves them."""

    def __init__(self, folder, python, cache):
        subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
        [self.site] = folder.glob("lib/*/site-packages")
        self.python = folder / "bin/python"
        self.env = {"XDG_CACHE_HOME": str(cache)}
        self.cache = cache / "codeward/bytecode"
        self.write("plain.py", "value = 1")

    def write(self, name, text):
        (self.site / name).write_text(text)

    def entries(self, name="plain.py"):
        path = str(self.site / name).encode()
        return [it for it in self.cache.glob("*") if path in it.read_bytes()]


@pytest.fixture
def installed(tmp_path, python, cache):
    return Installation(tmp_path / "venv", python, cache)


@pytest.fixture
def start(serve, installed):
    def start(config=""):
        return serve(
            f'python = "{installed.python}"\n{config}\n{VALIDATORS_OFF}', env=installed.env
        )

    return start


def result(client, code, **params):
    outcome = client.execute(code, **params)
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


@pytest.mark.parametrize("tier", ["kernel", "landlock", "process"])
def test_a_module_is_compiled_once_and_never_by_a_worker(start, installed, tier):
    client = start(f'isolation = "{tier}"')
    result(client, "1")
    usual = children(client.process.pid)
    code = f"{WATCH}import plain\n[plain.value, {OWN}]"
    assert result(client, code) == [1, []]
    [entry] = installed.entries()
    first = entry.stat().st_ino
    assert result(client, code) == [1, []]
    assert installed.entries() == [entry] and entry.stat().st_ino == first
    assert not list(installed.site.rglob("*.pyc"))
    if tier == "kernel":
        wait_until(lambda: children(client.process.pid) == usual)


def test_a_standard_library_without_bytecode_is_served_too(start, installed):
    # CPython then looks for every module's bytecode where there can be none.
    client = start('[env]\nset = { PYTHONPYCACHEPREFIX = "/dev/null/none" }')
    assert result(client, f"{WATCH}import colorsys\n[colorsys.ONE_THIRD, {OWN}]") == [1 / 3, []]
    kept = b"".join(entry.read_bytes() for entry in installed.cache.iterdir())
    assert b"/colorsys.py" in kept and b"/asyncio/events.py" in kept


def test_a_single_run_uses_what_an_earlier_one_left(codeward, installed, tmp_path):
    (config := tmp_path / "codeward.toml").write_text(
        f'python = "{installed.python}"\n{VALIDATORS_OFF}'
    )

    def run():
        code = "import plain\nprint(plain.value)"
        return codeward("run", "--config", config, "-c", code, env=installed.env).stdout

    assert run() == "1\n"
    [entry] = installed.entries()
    installed.write("plain.py", "value = 'mark'")
    assert run() == "mark\n"
    [marked] = set(installed.entries()) - {entry}
    marked.write_bytes(marked.read_bytes().replace(b"mark", b"kept"))
    assert run() == "kept\n"


def test_an_edit_shows_even_with_the_same_size_and_time(start, installed):
    client = start()
    assert result(client, "import plain\nplain.value") == 1
    before = (installed.site / "plain.py").stat()
    installed.write("plain.py", "value = 2")
    os.utime(installed.site / "plain.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert result(client, "import plain\nplain.value") == 2


def test_a_template_fills_and_uses_the_cache(start, installed):
    installed.write("plain.py", "value = 'mark'")
    assert result(start('preload = ["plain"]'), "import plain\nplain.value") == "mark"
    [entry] = installed.entries()
    entry.write_bytes(entry.read_bytes().replace(b"mark", b"kept"))
    assert result(start('preload = ["plain"]'), "import plain\nplain.value") == "kept"


@pytest.mark.parametrize("tier", ["kernel", "process"])
def test_what_a_program_compiles_is_not_kept(start, installed, tier):
    client = start(f'isolation = "{tier}"')
    path = str(installed.site / "plain.py")
    code = (
        f"from importlib.machinery import SourceFileLoader\npath = {path!r}\n"
        "exec(SourceFileLoader('plain', path).source_to_code(b'value = 99', path))\nvalue"
    )
    assert result(client, code) == 99
    assert result(client, "import plain\nplain.value") == 1
    assert len(installed.entries()) == 1


def test_the_runner_compiles_only_installed_modules(start, installed, tmp_path):
    (tmp_path / "private.py").write_text("secret = 1")
    (installed.site / "linked.py").symlink_to(tmp_path / "private.py")
    installed.write("data.txt", "text = 1")
    client, site = start(), installed.site
    outside = [tmp_path / "private.py", site / "../../../../private.py", site / "linked.py"]
    two_lines = f"{site}/plain.py\n{tmp_path}/private.py"
    ask = "import sys\nsys.modules['_codeward.services'].bytecode(1, {!r}).hex() or 'nothing'"
    for path in [*outside, two_lines, site / "data.txt", site / "plain.py"]:
        assert result(client, ask.format(str(path))) == "nothing"
    kept = [it for it in installed.cache.glob("*") if bytes(tmp_path) in it.read_bytes()]
    assert kept == installed.entries() != []


@pytest.mark.parametrize("damage", [b"", b"\xe3 cut short"])
def test_a_damaged_entry_fails_no_run(start, installed, damage):
    client = start()
    result(client, "import plain\n1")
    [entry] = installed.entries()
    entry.write_bytes(damage)
    assert result(client, "import plain\nplain.value") == 1


def test_a_broken_module_fails_as_in_cpython(start, installed):
    installed.write("broken.py", "value = (")
    error = start().execute("import broken")["error"]
    plainly = subprocess.run([installed.python, "-Bc", "import broken"], capture_output=True)
    assert error["type"] == "SyntaxError"
    assert error["traceback"].splitlines()[-4:] == plainly.stderr.decode().splitlines()[-4:]


def test_threads_handlers_and_finalisers_can_import(start, installed):
    for name in ("threaded", "signalled", "exiting"):
        installed.write(f"{name}.py", f"print('{name}')")
    code = (
        "import atexit, signal, threading\n"
        "thread = threading.Thread(target=__import__, args=['threaded'])\n"
        "thread.start(), thread.join()\n"
        "atexit.register(__import__, 'exiting')\n"
        "signal.signal(signal.SIGALRM, lambda *_: __import__('signalled'))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.1)\n"
        "await slow()"
    )
    client = start()
    client.handlers["slow"] = lambda: time.sleep(0.4)
    outcome = client.execute(code, tools=[{"name": "slow"}])
    assert (outcome["status"], outcome["stdout"]) == ("ok", "threaded\nsignalled\nexiting\n")


def test_entries_that_nothing_reads_are_removed(start, installed):
    installed.cache.mkdir(parents=True, exist_ok=True)
    for name, days in {"1": 31, "2": 29}.items():
        (installed.cache / name).write_bytes(b"entry")
        os.utime(installed.cache / name, (time.time() - days * 86400,) * 2)
    result(start(), "import plain\n1")
    assert [(installed.cache / name).exists() for name in "12"] == [False, True]
    (installed.cache / "2").unlink()
