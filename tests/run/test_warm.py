"""Templates that start by themselves for the heavy packages that programs open with."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import time

import pytest
from serve_client import VALIDATORS_OFF, RpcError, children, wait_until

# The collector lists only what the worker made itself.
IS_WARM = "not any(it is vars({}) for it in __import__('gc').get_objects())"
STARTED, FAILED = "a warm template has started for ", "no warm template can start for "


def start(serve, config=""):
    return serve(config + VALIDATORS_OFF, env={"CODEWARD_LOG": "debug"})


def result(client, code, **params):
    outcome = client.execute(code, **params)
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


def is_warm(client, imports, module="numpy", **params):
    return result(client, f"{imports}\n{IS_WARM.format(module)}", **params)


def warm_up(client, imports):
    before = client.log().count(STARTED)
    for _ in range(2):  # A second program ends the wait that follows a lone one.
        result(client, f"{imports}\n1")
    wait_until(lambda: FAILED in client.log() or client.log().count(STARTED) > before, 120)
    assert FAILED not in client.log(), client.log()


def templates(client):
    """The runner's other child is the compiler, since the packages here have no bytecode."""
    found = set()
    for pid in children(client.process.pid):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as command:
            if "template" in command.read().split("\0"):
                found.add(pid)
    return found


@pytest.fixture
def install(tmp_path, python):
    """Installs small packages under the names of heavy ones, in an environment of their own."""
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [site] = tmp_path.glob("venv/lib/*/site-packages")

    def write(name, text=""):
        (site / name).mkdir(exist_ok=True)
        (site / name / "__init__.py").write_text(text)

    write("numpy", "version = 1")
    write.config = f'python = "{tmp_path}/venv/bin/python"\n'
    write.site = site
    return write


@pytest.mark.parametrize("tier", ["kernel", "landlock", "process"])
def test_later_programs_find_the_package_imported(serve, install, tier):
    client = start(serve, f'isolation = "{tier}"\n{install.config}')
    assert not is_warm(client, "import numpy")
    wait_until(lambda: STARTED + "numpy" in client.log())
    assert is_warm(client, "'''About it.'''\nimport json, numpy")
    result(client, "import numpy\nnumpy.version = 2\n1")
    assert result(client, "from numpy import version\nversion") == 1
    assert result(client, "import sys, csv\n'numpy' in sys.modules") is False
    reads = client.execute(f"import numpy\nopen({__file__!r}).close()")
    assert (reads["status"] == "ok") == (tier == "process"), reads


def test_a_program_that_acts_before_its_import_imports_for_itself(serve, install):
    install("numpy", "import os\nmode = os.environ.get('MODE')")
    install("other", "import os\nos.environ['MODE'] = 'other'")
    client = start(serve, install.config)
    warm_up(client, "import numpy")
    for code, expected in {
        "import numpy\nnumpy.mode or 'unset'": "unset",
        "import os\nos.environ['MODE'] = 'own'\nimport numpy\nnumpy.mode": "own",
        "import other, numpy\nnumpy.mode": "other",
        "import sys\nif False:\n    import numpy\n'numpy' in sys.modules": False,
    }.items():
        assert result(client, code) == expected


def test_a_program_gets_a_subset_of_its_imports_and_never_more(serve, install):
    for name in ("sympy", "openpyxl"):
        install(name)
    client = start(serve, install.config)
    warm_up(client, "import numpy, sympy")
    assert result(client, "import sys, numpy\n'sympy' in sys.modules") is False
    wait_until(lambda: is_warm(client, "import numpy"))
    both = f"import numpy, openpyxl\n[{IS_WARM.format('numpy')}, {IS_WARM.format('openpyxl')}]"
    assert result(client, both) == [True, False]


def test_the_next_run_sees_an_upgrade_or_a_removal(serve, install):
    client = start(serve, install.config)
    result(client, "1")
    usual = templates(client)
    warm_up(client, "import numpy")
    install("numpy", "version = 2")
    assert result(client, "import numpy\nnumpy.version") == 2
    wait_until(lambda: is_warm(client, "import numpy"))
    assert result(client, "import numpy\nnumpy.version") == 2
    shutil.rmtree(install.site / "numpy")
    assert client.execute("import numpy")["error"]["type"] == "ModuleNotFoundError"
    wait_until(lambda: templates(client) == usual)


@pytest.mark.parametrize(
    ("text", "cause", "stdout"),
    [
        ("print('hello')", "printed or failed: hello", "hello\n"),
        ("import os\nif os.getcwd() == '/': raise OSError('no')", "OSError: no", ""),
        (
            "import threading, time\n"
            "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
            "started a thread",
            "",
        ),
    ],
)
def test_an_import_that_would_show_is_left_to_the_program(serve, install, text, cause, stdout):
    install("numpy", text)
    install("sympy")
    client = start(serve, install.config)
    wait_until(lambda: client.execute("import numpy") and cause in client.log())
    outcome = client.execute(f"import numpy\n{IS_WARM.format('numpy')}")
    assert (outcome["result"], outcome["stdout"]) == (False, stdout)
    wait_until(lambda: is_warm(client, "import sympy", "sympy"))
    assert client.log().count(FAILED) == 1


def test_a_template_shows_nothing_that_a_worker_may_not_read(serve, install, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/private.py").write_text("")
    (install.site / "project.pth").write_text(f"{tmp_path}/project\n")
    install("numpy", "try:\n    import private\nexcept ImportError:\n    private = None")
    client = start(serve, install.config)
    assert result(client, "import numpy\nnumpy.private is None")
    wait_until(lambda: "private.py, which a worker may not read" in client.log())
    assert result(client, "import numpy\nnumpy.private is None")


def test_a_package_that_fails_does_not_keep_the_others_cold(serve, install):
    install("sympy", "print('hello')")
    client = start(serve, install.config)
    client.execute("import numpy, sympy")
    wait_until(lambda: STARTED in client.log())
    assert is_warm(client, "import numpy, sympy")


@pytest.mark.parametrize("config", ['preload = ["csv"]\n', '[env]\nset = { HOME = "/tmp" }\n'])
def test_some_configurations_rule_them_out(serve, install, config):
    client, usual = start(serve, install.config + config), start(serve, install.config)
    for _ in range(2):
        assert not is_warm(client, "import numpy")
    warm_up(usual, "import numpy")
    assert not is_warm(client, "import numpy") and "warm template" not in client.log()


def test_the_import_counts_against_the_memory_limit(serve, install):
    install("numpy", "held = bytes(100 << 20)")
    client = start(serve, f"{install.config}[limits]\nmemory_bytes = {200 << 20}\n")
    warm_up(client, "import numpy")
    assert is_warm(client, "import numpy\nmore = bytes(50 << 20)")
    outcome = client.execute("import numpy\nmore = bytes(150 << 20)")
    assert "MemoryError" in outcome["text"], outcome


def test_an_idle_template_ends_but_not_under_a_run(serve, install):
    client = start(serve, f"{install.config}[limits]\nsession_idle_seconds = 1\n")
    result(client, "1")
    usual = templates(client)
    client.handlers["wait"] = lambda: time.sleep(2.2)
    slow = f"import numpy\nif warm := {IS_WARM.format('numpy')}:\n    await wait()\nwarm"
    wait_until(lambda: result(client, slow, tools=[{"name": "wait"}]))
    wait_until(lambda: templates(client) == usual)


def test_a_session_starts_warm_and_outlives_an_upgrade(serve, install):
    client = start(serve, install.config)
    warm_up(client, "import numpy")
    session = client.request("session.open")["session"]
    assert is_warm(client, "import numpy", session=session)
    install("numpy", "version = 2")
    warm_up(client, "import numpy")
    assert result(client, "numpy.version", session=session) == 1


@pytest.mark.parametrize("tier", ["kernel", "landlock"])
def test_a_session_opened_with_files_and_mounts_starts_warm(serve, install, tmp_path, tier):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mounted.txt").write_text("mounted")
    client = start(serve, f'isolation = "{tier}"\n{install.config}')
    mounts = [{"host": str(tmp_path / "data"), "path": "/data", "access": "read-write"}]
    files = [{"path": "in/a.txt", "text": "given"}]
    data = "/data" if tier == "kernel" else "../data"
    code = (
        f"import numpy\nwith open('{data}/made.txt', 'w') as made:\n    made.write('made')\n"
        f"[{IS_WARM.format('numpy')}, open('in/a.txt').read(), open('{data}/mounted.txt').read()]"
    )

    def first_call():
        session = client.request("session.open", files=files, mounts=mounts)["session"]
        outcome = client.execute(code, session=session)
        assert [file["path"].rpartition("/")[2] for file in outcome["files"]] == ["made.txt"]
        assert result(client, "open('in/a.txt').read()", session=session) == "given"
        return outcome["result"]

    assert first_call() == [False, "given", "mounted"]
    wait_until(lambda: STARTED in client.log())
    assert first_call() == [True, "given", "mounted"]
    assert result(client, code, files=files, mounts=mounts) == [True, "given", "mounted"]
    unmounted = client.execute(f"import numpy\nopen('{data}/mounted.txt')")
    assert unmounted["error"]["type"] == "FileNotFoundError"


def test_a_restored_session_keeps_its_variables(serve, install, tmp_path):
    client = start(serve, f'{install.config}[store]\nurl = "sqlite:{tmp_path}/state.db"\n')
    warm_up(client, "import numpy")
    session = client.request("session.open", files=[{"path": "a.txt", "text": "given"}])["session"]
    assert is_warm(client, "import numpy\nkept = 7", session=session)
    snapshot = client.request("session.save", session=session)["snapshot"]
    restored = client.request("session.open", snapshot=snapshot)["session"]
    code = "import numpy\n[kept, open('a.txt').read()]"
    assert result(client, code, session=restored) == [7, "given"]


@pytest.mark.parametrize("tier", ["kernel", "landlock", "process"])
def test_the_runner_ends_while_a_template_is_importing(serve, install, tmp_path, tier):
    began = tmp_path / "began"
    stalls = f"if os.getcwd() == '/':\n    open('{began}', 'w').close()\n    time.sleep(600)"
    install("numpy", f"import os, time\n{stalls}")
    client = start(serve, f'isolation = "{tier}"\n{install.config}')
    result(client, "1")
    usual = templates(client)
    wait_until(lambda: result(client, "import numpy\n1") and began.exists())
    [importing] = templates(client) - usual
    processes = [os.pidfd_open(pid) for pid in (importing, *children(importing))]
    client.process.stdin.close()
    assert client.process.wait(60) == 0
    for process in processes:
        assert select.select([process], [], [], 60)[0], "the template outlived the runner"
        os.close(process)


def test_nothing_is_imported_while_the_first_program_still_runs(serve, install):
    client = start(serve, install.config)
    result(client, "1")
    usual = templates(client)
    client.handlers["look"] = lambda: time.sleep(1.3) or templates(client) == usual
    assert result(client, "import numpy\nawait look()", tools=[{"name": "look"}])
    wait_until(lambda: STARTED in client.log())


def test_a_template_that_dies_fails_no_run(serve, install):
    client = start(serve, install.config)
    result(client, "1")
    usual = templates(client)
    warm_up(client, "import numpy")
    [template] = templates(client) - usual
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: "the template died" in client.log())
    assert result(client, "import numpy\nnumpy.version") == 1
    wait_until(lambda: is_warm(client, "import numpy"))


def test_there_are_at_most_six(serve, install):
    names = ["numpy", "sympy", "openpyxl", "docx", "PIL", "plotly", "pyarrow"]
    for name in names:
        install(name)
    client = start(serve, install.config)
    result(client, "1")
    usual = templates(client)
    for name in names[:6]:
        warm_up(client, f"import {name}")
    for _ in range(5):
        assert not is_warm(client, "import pyarrow", "pyarrow")
        time.sleep(0.1)
    assert len(templates(client) - usual) == 6


def test_generators_that_an_import_made_are_seeded_anew_unless_it_seeded_them(
    serve, install, python
):
    found = subprocess.check_output(
        [python, "-c", "import numpy; print(*numpy.__path__)"], text=True
    )
    shutil.rmtree(install.site / "numpy")
    (install.site / "real.pth").write_text(os.path.dirname(found.strip()))
    kinds = "random.Random, numpy.random.RandomState, numpy.random.default_rng"
    made = f"all = [kind(*seed) for seed in ([], [7]) for kind in ({kinds})]"
    install("dice", f"import random, numpy.random\n{made}")
    client = start(serve, f'preload = ["dice"]\nisolation = "process"\n{install.config}')
    draws = [result(client, "import dice\n[it.random() for it in dice.all]") for _ in range(3)]
    assert [len(set(numbers)) for numbers in zip(*draws, strict=True)] == [3, 3, 3, 1, 1, 1]


@pytest.mark.parametrize("name", ["LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX"])
def test_no_run_may_write_where_a_new_template_finds_code(serve, tmp_path, name):
    mounts = [{"host": str(tmp_path), "path": "/data", "access": "read-write"}]
    elsewhere = start(serve, f'env.set.{name} = "/dev/null/code:"\n')
    assert result(elsewhere, "1", mounts=mounts) == 1
    within = start(serve, f'env.set.{name} = "{tmp_path}/code"\n')
    with pytest.raises(RpcError, match="would let code change what the interpreter loads"):
        within.execute("1", mounts=mounts)


def test_a_denied_program_starts_nothing(serve, install):
    install("sympy")
    config = f'{install.config}[policies.imports]\nsettings = {{ deny = ["numpy"] }}\n'
    client = serve(config, env={"CODEWARD_LOG": "debug"})
    assert client.execute("import numpy")["status"] == "denied"
    warm_up(client, "import sympy")
    assert client.log().count(STARTED) == 1 and STARTED + "sympy" in client.log()


def test_real_packages_behave_as_when_the_program_imports_them(serve, tmp_path):
    imports = (
        "import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot as plt\n"
        "import numpy.random, numpy as np, pandas as pd\n"
    )
    chart = imports + (
        "import os, warnings\n"
        "figures = plt.get_fignums()\n"
        "pd.Series([1, 3, 2]).plot(title='Sales')\n"
        "plt.yscale('log')\n"
        "plt.savefig('chart.png')\n"
        "log = open('log.txt', 'w')\n"
        "log.write('never closed')\n"
        "[figures, plt.rcParams['lines.linewidth'],"
        " matplotlib.get_cachedir().startswith(os.environ['HOME']),"
        " pd.options.display.max_columns, sorted(os.environ), len(warnings.filters)]"
    )
    (tmp_path / "matplotlibrc").write_text("lines.linewidth: 7\n")
    mount = f'[[mounts]]\nhost = "{tmp_path}"\npath = "/data"\naccess = "read-write"\n'
    client = start(serve, f'working_directory = "/data"\n{mount}')
    cold = client.execute(chart)
    wait_until(lambda: STARTED in client.log() or FAILED in client.log(), 120)
    assert is_warm(client, imports, "plt"), client.log()
    for name in ("chart.png", "log.txt"):
        (tmp_path / name).unlink()
    warm = client.execute(chart)
    assert warm["result"][:3] == [[], 7, True]
    for key in ("status", "result", "stdout", "stderr", "files"):
        assert warm[key] == cold[key], key
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "log.txt").read_text() == "never closed"
    draws = "import random\n[random.random(), np.random.random(), np.random.default_rng().random()]"
    assert len({number for _ in range(4) for number in result(client, imports + draws)}) == 12
    last_words = "class Last:\n    def __del__(self): print('gone')\nplt.figure().last = Last()"
    assert client.execute(imports + last_words)["stdout"] == "gone\n"


@pytest.mark.parametrize("imports", ["sys", "sys, asyncio"])
def test_no_rehearsal_ends_in_an_error(serve, imports):
    """One that does faults in the wrong pages, and leaves its exception for the code to find."""
    code = f"import {imports}\nrepr(getattr(sys, 'last_value', None))"
    assert result(start(serve), code) == "None"
