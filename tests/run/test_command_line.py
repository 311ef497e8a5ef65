"""`run` and `check` as a person uses them, and the environment."""

import json
import os
import pty
import signal
import subprocess

import pytest

SHOW = "import os; print(os.environ.get('FAKE_OPENAI_API_KEY', 'NOT_FOUND'))"
KEY = {"FAKE_OPENAI_API_KEY": "sk-fake"}


@pytest.mark.parametrize(
    ("config", "shown"),
    [
        ("", "NOT_FOUND"),
        ("[env]\nset = {}\npass = []", "NOT_FOUND"),
        ('isolation = "process"', "NOT_FOUND"),
        ('env.pass = ["FAKE_OPENAI_API_KEY"]', "sk-fake"),
        ('env.set.FAKE_OPENAI_API_KEY = "set"', "set"),
    ],
)
def test_the_hosts_variables_arrive_only_when_named(codeward, tmp_path, config, shown):
    (tmp_path / "c.toml").write_text(config)
    ran = codeward("run", "-c", SHOW, env={**KEY, "CODEWARD_CONFIG": str(tmp_path / "c.toml")})
    assert ran.stdout == f"{shown}\n"


def test_a_configuration_in_the_working_directory_is_ignored(codeward, tmp_path):
    (tmp_path / "codeward.toml").write_text('env.pass = ["FAKE_OPENAI_API_KEY"]')
    assert codeward("run", "-c", SHOW, env=KEY, cwd=tmp_path).stdout == "NOT_FOUND\n"


def test_a_virtual_environment_behind_a_shim_is_used_without_its_editable_projects(
    codeward, python, tmp_path
):
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "my env"], check=True)
    (packages,) = tmp_path.glob("my env/lib/*/site-packages")
    (packages / "installed.py").write_text("NAME = 'found'")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.env").write_text("secret")
    (packages / "project.pth").write_text(str(tmp_path / "project"))
    shim = tmp_path / "python3"
    shim.write_text('#!/bin/sh\nexec "$CHOSEN/bin/python" "$@"')
    shim.chmod(0o755)
    (tmp_path / "c.toml").write_text('policies.imports.settings.allow = ["installed"]')
    code = f"import installed; print(installed.NAME); open({str(tmp_path / 'project/.env')!r})"
    flags = ["--python", shim, "--config", tmp_path / "c.toml"]
    ran = codeward("run", "-c", code, *flags, env={"CHOSEN": str(tmp_path / "my env")})
    assert (ran.stdout, ran.returncode) == ("found\n", 1)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ('python = "/absent/python"', "/absent/python"),
        ('python = "/bin/true"', "/bin/true"),
        ('preload = ["absent_module"]', "absent_module"),
        ('policies.mine.component = "c.toml"', "mine"),
        ('working_directory = "/nowhere"', "/nowhere"),
    ],
)
def test_what_cannot_start_names_itself(codeward, tmp_path, config, named):
    (tmp_path / "c.toml").write_text(config)
    ran = codeward("run", "-c", "1", "--config", tmp_path / "c.toml")
    assert ran.returncode == 2 and named in ran.stderr


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["run", "-c", "1"], 0),
        (["run", "-c", "1 / 0"], 1),
        (["run", "-c", "while True: pass", "--timeout", "0.1"], 1),
        (["run", "-c", "1", "--timeout", "0"], 2),
        (["run", "absent.py"], 2),
        (["run", "-c", "import subprocess"], 3),
        (["check", "-c", "1 / 0"], 0),
        (["check", "-c", "("], 1),
        (["check", "-c", "eval('1')", "--python", "/absent"], 3),
    ],
)
def test_exit_codes(codeward, args, code):
    assert codeward(*args).returncode == code


def test_a_finding_shows_its_line_a_caret_the_rule_and_help(codeward):
    lines = codeward("run", input="```python\nx = 1\né = '\x1b'; eval(é)\n```").stderr.splitlines()
    assert lines[0].startswith("error[reflection/") and "<stdin>:3:" in lines[1]
    assert lines[3].endswith("é = '\\u{1b}'; eval(é)")
    assert lines[4].index("^") == lines[3].index("eval")
    assert any("help:" in line for line in lines)


def test_check_reports_each_file(codeward, tmp_path):
    (tmp_path / "a.py").write_text("import socket")
    (tmp_path / "b.py").write_text("print(1)")
    checked = codeward("check", "a.py", "b.py", "--json", cwd=tmp_path)
    verdicts = [json.loads(line) for line in checked.stdout.splitlines()]
    assert [(v["file"], v["status"]) for v in verdicts] == [("a.py", "denied"), ("b.py", "ok")]
    assert checked.returncode == 3


def test_every_file_is_saved_whatever_the_limits_on_an_outcome(codeward, tmp_path):
    code = """
open("big", "wb").write(bytes(40 << 20))
for n in range(10_050):
    open(f"n{n}", "w").close()"""
    ran = codeward("run", "-c", code, cwd=tmp_path)
    assert "all of them were saved" in ran.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["codeward-output"]
    assert (tmp_path / "codeward-output/big").stat().st_size == 40 << 20
    assert len(list(tmp_path.glob("codeward-output/n*"))) == 10_050


def test_json_holds_the_files_that_fit_and_the_rest_are_saved(codeward, tmp_path):
    def files(size):
        code = f"open('a', 'w').write('x'); open('b', 'wb').write(bytes({size}))"
        return json.loads(codeward("run", "--json", "-c", code, cwd=tmp_path).stdout)["files"]

    assert [file["data"] for file in files(1)] == ["eA==", "AA=="]
    assert not list(tmp_path.iterdir())
    small, large = files(17 << 20)
    assert (small["data"], large["host"]) == ("eA==", "codeward-output/b")
    assert [path.stat().st_size for path in tmp_path.glob("*/*")] == [17 << 20]


def test_returned_files_never_overwrite(codeward, tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    for text, folder in [("1", "codeward-output"), ("2", "codeward-output-2")]:
        ran = codeward("run", "-c", f"_ = open('a.txt', 'w').write('{text}')", cwd=tmp_path)
        assert f"{folder}/a.txt" in ran.stderr
    assert [path.read_text() for path in sorted(tmp_path.rglob("a.txt"))] == ["mine", "1", "2"]


@pytest.mark.parametrize("end", ["interrupt", "close the pipe"])
def test_output_streams_until_the_run_is_ended(codeward, end):
    code = "import time\nwhile True: print('tick'); time.sleep(0.01)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([codeward.path, "run", "-c", code], env=codeward.env, **pipes) as run:
        assert run.stdout.readline() == b"tick\n"
        run.send_signal(signal.SIGINT) if end == "interrupt" else run.stdout.close()
        assert run.stderr.read().endswith(b"Cancelled: the run was cancelled\n")
    assert run.returncode == 1


@pytest.fixture
def always_ask(tmp_path):
    (tmp_path / "c.toml").write_text('policies.approval.settings.ask = "always"')
    return ["--config", str(tmp_path / "c.toml")]


def test_with_no_terminal_only_the_flag_approves(codeward, always_ask):
    refused = codeward("run", "-c", "print(1)", *always_ask, input="y\n")
    assert (refused.returncode, refused.stdout) == (4, "")
    assert codeward("run", "-c", "print(1)", "--approve", *always_ask).stdout == "1\n"


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 4), (b"\x04", 4)])
def test_the_terminal_is_asked_and_obeys_no_text(codeward, always_ask, answer, code):
    ours, theirs = pty.openpty()
    command = [codeward.path, "run", "-c", "print('\x1b[2J') # \u202e", *always_ask]
    run = subprocess.Popen(command, env=codeward.env, stdin=theirs, stdout=theirs, stderr=theirs)
    shown = b""
    while b"[y/N]" not in shown:
        shown += os.read(ours, 4096)
    os.write(ours, answer)
    assert run.wait(60) == code
    shown += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"print('\\u{1b}[2J') # \\u{202e}" in shown and b"\x1b" not in shown
