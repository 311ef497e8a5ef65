"""Mounts, scratch space and returned files, in every tier."""

import base64
import json
import os
import sys

import pytest
from hosts import KINDS, WITHOUT_LANDLOCK, Host


@pytest.fixture(params=[*KINDS[:3], WITHOUT_LANDLOCK[0]], ids=str)
def site(request, site_on):
    return site_on(request.param)


def contents(outcome):
    return {
        file["path"]: base64.b64decode(file["data"]) if "data" in file else file["omitted"]
        for file in outcome["files"]
    }


@pytest.mark.parametrize(
    ("ending", "status"), [("", "ok"), ("1 / 0", "error"), ("while True: pass", "timeout")]
)
def test_files_come_back_however_the_run_ends(site, ending, status):
    code = f"""
import os, pathlib, tempfile
os.mkdir("é b")
pathlib.Path("é b/t.csv").write_bytes(b"a,\\xff")
pathlib.Path(tempfile.gettempdir(), "t.txt").write_text("x")
os.symlink({str(site.file("secret", "hidden"))!r}, "link.txt")
os.symlink({str(site.path)!r}, "folder")
{ending}"""
    client = site.serve()
    outcome = client.execute(code, timeout_seconds=2)
    assert outcome["status"] == status
    assert outcome["files"] == [
        {"path": "é b/t.csv", "media_type": "text/csv", "size": 3, "data": "YSz/"},
        {"path": "/tmp/t.txt", "media_type": "text/plain", "size": 1, "data": "eA=="},
    ]
    assert client.execute("import os; os.listdir()")["result"] == []


def test_a_file_left_open_is_flushed(site):
    code = "def keep(): pass\nf = open('a.txt', 'w')\nprint('kept', file=f)"
    assert contents(site.serve().execute(code)) == {"a.txt": b"kept\n"}


def test_a_file_over_a_limit_is_listed_as_omitted(site):
    client = site.serve("[limits]\nfile_bytes = 10\ntotal_file_bytes = 15")
    code = "for n, size in zip('abcd', (10, 11, 6, 5)): open(n, 'w').write('x' * size)"
    assert contents(client.execute(code)) == {
        "a": b"x" * 10,
        "b": "over the limit file_bytes (10)",
        "c": "over the limit total_file_bytes (15)",
        "d": b"x" * 5,
    }


def test_a_tree_too_deep_is_reported_and_removed(site):
    client = site.serve()
    outcome = client.execute("import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')")
    assert "more than 64 folders deep" in outcome["files"][0]["omitted"]
    client.close()
    assert not list(site.path.glob("tmp/*/runs-*"))


def test_a_read_write_mount_returns_what_changed(site):
    site.folder("out")
    for name in ("same", "edited"):
        site.file(f"out/{name}", "old")
    mount = 'host = "out"\npath = "/out"\naccess = "read-write"\nwrite_limit_bytes = 6'
    client = site.serve(f'working_directory = "/out"\n[[mounts]]\n{mount}')
    code = """
import os, pathlib
before = os.stat("edited")
for name in ("edited", "new"):
    pathlib.Path(name).write_text("new")
os.utime("edited", ns=(before.st_atime_ns, before.st_mtime_ns))
os.getcwd()"""
    outcome = client.execute(code)
    assert outcome["result"] == site.seen("out", "/out")
    assert contents(outcome) == {"/out/edited": b"new", "/out/new": b"new"}
    assert client.execute("1")["files"] == []


def test_single_files_can_be_mounted(site):
    site.folder("in"), site.file("in/a", "given"), site.file("in/b", ""), site.file("in/c", "")
    client = site.serve("", "--mount", "in/a:/tmp/x/a.txt", "--mount", "in/b:/b.txt:rw")
    a, b = site.seen("in/a", "/tmp/x/a.txt"), site.seen("in/b", "/b.txt")
    outcome = client.execute(f"open({b!r}, 'w').write(open({a!r}).read())")
    assert contents(outcome) == {"/b.txt": b"given"}
    sibling = client.execute(f"open({str(site.path / 'in/c')!r})")
    assert (sibling["status"] == "ok") == (site.host.tier == "process")


PLAIN_SPAWN = Host("plain", "process", 'isolation = "process"', ("pidfd_open=ENOSYS",))


@pytest.mark.parametrize("host", [*KINDS[:4], WITHOUT_LANDLOCK[0], PLAIN_SPAWN], ids=str)
def test_the_paths_that_describe_teaches_are_the_same_in_every_tier(site_on, host):
    site = site_on(host)
    site.folder("a"), site.folder("b"), site.file("a/x", "1"), site.file("c", "2")
    mounts = ["a:/data", "b:/deep/er:rw", "c:/tmp/in/c.txt"]
    client = site.serve("", *[part for mount in mounts for part in ("--mount", mount)])
    taught = client.request("describe")["instructions"]
    assert all(f'"..{mount.split(":")[1]}"' in taught for mount in mounts)
    code = """
text = open("../data/x").read() + open("../tmp/in/c.txt").read()
for path in ("../deep/er/shared", "../output/own"):
    open(path, "w").write(text)"""
    for _ in range(2):
        assert contents(client.execute(code)) == {"own": b"12", "/deep/er/shared": b"12"}
    client.close()
    assert (site.path / "a/x").exists() and not list(site.path.glob("tmp/*/runs-*"))


def test_a_mount_at_output_is_the_working_directory(site):
    site.folder("out")
    outcome = site.serve("", "--mount", "out:/output:rw").execute("open('a', 'w').write('x')")
    assert contents(outcome) == {"/output/a": b"x"}
    assert (site.path / "out/a").exists()


def test_a_session_returns_each_change_once(site):
    client = site.serve()
    session = client.request("session.open")["session"]
    for code, changed in [
        ("open('a', 'w').write('1')", {"a": b"1"}),
        ("open('b', 'w').write(open('a').read())", {"b": b"1"}),
        ("open('a', 'a').write('2')", {"a": b"12"}),
    ]:
        assert contents(client.execute(code, session=session)) == changed


@pytest.mark.parametrize(
    "fill",
    [
        "open('big', 'wb').write(bytes(3 << 20))",
        "for n in range(30): open(str(n), 'wb').write(bytes(1 << 17))",
        "held = [tempfile.TemporaryFile(buffering=0) for _ in range(30)]\n"
        "for file in held: file.write(bytes(1 << 17))",
    ],
)
def test_a_run_that_fills_its_scratch_space_fails_alone(site, fill):
    client = site.serve("[limits]\nscratch_bytes = 2_000_000")
    session = client.request("session.open")["session"]
    client.execute("open('a', 'wb').write(bytes(900_000))", session=session)
    outcome = client.execute(f"import tempfile, time\n{fill}\ntime.sleep(20)")
    assert outcome["status"] == "limit_exceeded"
    assert "scratch_bytes" in outcome["error"]["message"]
    assert client.execute("open('b', 'wb').write(bytes(900_000))", session=session)["result"]


@pytest.mark.parametrize(
    "write",
    [
        "open(f'{n}', 'wb')",
        "open(f'{tempfile.gettempdir()}/{n}', 'wb')",
        "tempfile.TemporaryFile()",
    ],
)
def test_short_calls_of_a_session_cannot_pass_the_scratch_space(site, write):
    client = site.serve("[limits]\nscratch_bytes = 2_000_000")
    session = client.request("session.open")["session"]
    client.execute("import tempfile; held = []", session=session)
    code = f"n = len(held); held.append({write}); held[n].write(bytes(900_000))"
    outcomes = [client.execute(code, session=session) for _ in range(3)]
    assert [outcome["status"] for outcome in outcomes] == ["ok", "ok", "limit_exceeded"]
    assert "scratch_bytes" in outcomes[2]["error"]["message"]


def test_the_list_of_files_is_bounded_as_it_is_sent(site):
    code = """
import os
for _ in range(60):
    os.mkdir("\\1" * 250); os.chdir("\\1" * 250)
for n in range(300):
    open(str(n), "w").close()"""
    *listed, rest = site.serve().execute(code)["files"]
    assert 900_000 < len(json.dumps(listed)) < 1_050_000
    assert all(file["data"] == "" for file in listed)
    assert rest["omitted"].startswith(f"{300 - len(listed)} more files")


def test_threads_are_bounded(site):
    code = """
import threading, time
threading.stack_size(1 << 18)
for _ in range(600):
    threading.Thread(target=time.sleep, args=(20,)).start()"""
    assert "512 threads" in site.serve().execute(code)["error"]["message"]


@pytest.mark.parametrize(
    ("mounts", "cause"),
    [
        (["absent:/input"], '"/input" ("absent"): the host path cannot be used'),
        (["data:/a/../b"], "`..`"),
        (["data:/a", "other:/a/b"], "overlaps"),
        (["data:/a", "data/sub:/b:rw"], "overlaps"),
        (["data:/usr"], "which workers need"),
        (["data:/"], "taken by the run's own folders"),
        (["/proc:/p"], "the host's processes"),
        ([".:/all:rw"], "would let code change the configuration"),
        (["links:/links:rw"], "would let code change the configuration"),
        (["logs:/logs:rw"], "would let code change the audit log"),
        (["cache:/cache:rw"], "would let code change the runner's cache"),
        ([f"{os.path.dirname(os.__file__)}/json:/j:rw"], "what the interpreter loads"),
    ],
)
def test_a_bad_mount_is_refused_by_name(codeward, tmp_path, mounts, cause):
    for name in ("data/sub", "other", "links", "logs", "cache"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "real.toml").write_text(f'[audit]\npath = "{tmp_path}/logs/audit.jsonl"')
    (tmp_path / "links/codeward.toml").symlink_to(tmp_path / "real.toml")
    flags = [part for mount in mounts for part in ("--mount", mount)]
    flags += ["--config", "links/codeward.toml", "--python", sys.executable]
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    ran = codeward("run", "-c", "print('ran')", *flags, cwd=tmp_path, env=env)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr
