"""A read-write mount: whose changes a run returns, its write limit, and symbolic links."""

import errno
import os
import random

import pytest
from hosts import HOSTS, KINDS, WITHOUT_LANDLOCK

CONFINED = [host for host in HOSTS if host.name in ("namespaces", "landlock", "oldest-landlock")]


@pytest.fixture(params=[*CONFINED, WITHOUT_LANDLOCK[0]], ids=str)
def site(request, site_on):
    return site_on(request.param)


def serve(site, limit=None, path="/out", limits=""):
    site.folder("out")
    mount = f'[[mounts]]\nhost = "out"\npath = "{path}"\naccess = "read-write"\n'
    mount += f"write_limit_bytes = {limit}\n" if limit else ""
    return site.serve(f'working_directory = "{path}"\n{limits}\n{mount}')


def names(outcome):
    return [file["path"].removeprefix("/out/") for file in outcome["files"]]


def tree(site):
    top = site.path / "out"
    return {str(at.relative_to(top)): at.read_bytes() for at in top.rglob("*") if at.is_file()}


def test_a_run_returns_and_pays_for_only_its_own_files(site):
    client = serve(site, limit=100)
    code = "open('mine', 'w').write('x')\nawait echo(value=1)"
    mine = client.start("execute", code=code, tools=[{"name": "echo"}])
    call = client.receive()
    assert names(client.execute("open('theirs', 'w').write('x' * 100)")) == ["theirs"]
    site.file("out/the host's", "x" * 1000)
    client.handle(call)
    outcome = client.wait(mine)
    assert (outcome["status"], names(outcome)) == ("ok", ["mine"])


def test_a_mount_is_not_searched(site):
    site.folder("out")
    (site.path / "out").joinpath(*"d" * 70).mkdir(parents=True)
    os.utime(site.path / "out/d", (1, 1))
    assert serve(site).execute("1 + 1")["files"] == []
    assert (site.path / "out/d").stat().st_atime == 1


WRITES = {
    "import sqlite3; sqlite3.connect('a.db').execute('create table t (n)')": ["a.db"],
    "import ctypes; ctypes.CDLL(None).fopen(b'c', b'w')": ["c"],
    "open('old', 'r+').write('n')": ["old"],
    "open('old', 'r+').read()": [],
    "os.rename('old', 'new')": ["new"],
    "os.rename('folder', 'moved')": ["moved/inner"],
    "os.link('old', 'twin')": ["old", "twin"],
    "open('x', 'w').close(); os.remove('x')": [],
    "os.open('../up', os.O_CREAT, dir_fd=os.open('folder', os.O_RDONLY))": ["up"],
    "os.symlink(os.path.abspath('far'), TMP + '/l'); open(TMP + '/l', 'w')": ["far"],
    "open(TMP + '/f', 'w').close(); shutil.move(TMP + '/f', 'f')": ["f"],
    "os.mkdir(TMP + '/d'); open(TMP + '/d/f', 'w').close(); shutil.move(TMP + '/d', 'd')": ["d/f"],
    "import threading; threading.Thread(target=open, args=('t', 'w')).start()": ["t"],
}
PRELUDE = "import os, shutil, tempfile\nTMP = tempfile.gettempdir()\n"


def test_every_way_of_writing_is_seen(site):
    client = serve(site)
    for code, expected in WRITES.items():
        if "os.symlink" in code and not site.host.has_landlock:
            continue  # No link can be made there, which a test below shows.
        site.file("out/old", "old"), site.folder("out/folder"), site.file("out/folder/inner", "")
        outcome = client.execute(PRELUDE + code)
        assert (outcome["status"], names(outcome)) == ("ok", expected), (code, outcome)


def test_a_session_returns_writes_through_a_file_that_it_opened_earlier(site):
    client = serve(site, limit=10)
    session = client.request("session.open")["session"]
    first = "log = open('log', 'ab', 0); open('done', 'w').close()"
    assert names(client.execute(first, session=session)) == ["done", "log"]
    for _ in range(2):
        assert names(client.execute("log.write(bytes(10))", session=session)) == ["log"]
    assert client.execute("log.write(bytes(11))", session=session)["status"] == "limit_exceeded"
    assert tree(site) == {"done": b"", "log": bytes(20)}


STEPS = [
    "open({a}, 'w').write('new')",
    "open({a}, 'a').write('more')",
    "open({a}, 'r+').write('X')",
    "os.truncate({a}, 1)",
    "os.remove({a})",
    "os.replace({a}, {b})",
    "os.link({a}, {b})",
    "os.rename('d', 'e')",
]


def test_a_run_that_passes_the_write_limit_leaves_the_files_as_they_were(site):
    client, chance = serve(site, limit=100), random.Random(4)
    paths = [repr(path) for path in ("a", "b", "d/c", "e/c", "n", "m")]
    for _ in range(25):
        site.folder("out/d")
        for name in ("a", "b", "d/c"):
            site.file(f"out/{name}", name * 200)
        before, code = tree(site), "import os\n"
        for step in chance.choices(STEPS, k=6):
            a, b = chance.sample(paths, 2)
            code += f"try: {step.format(a=a, b=b)}\nexcept OSError: pass\n"
        code += f"open({chance.choice(paths[:2] + paths[4:])}, 'ab').write(bytes(500_000))"
        outcome = client.execute(code)
        assert outcome["status"] == "limit_exceeded", code
        assert '"/out" passed write_limit_bytes (100)' in outcome["error"]["message"]
        assert tree(site) == before, code


def test_code_that_goes_on_writing_is_stopped(site):
    code = "import time\nwhile True: open('a', 'ab').write(bytes(50)); time.sleep(0.001)"
    outcome = serve(site, limit=100).execute(code)
    assert "write_limit_bytes (100)" in outcome["error"]["message"]
    assert tree(site) == {}


def test_a_file_too_large_to_copy_is_never_cut_or_removed(site):
    client = serve(site, limit=100, limits="limits.scratch_bytes = 50_000")
    site.file("out/big", "x" * 60_000)
    outcome = client.execute("import os; os.rename('big', 'b'); open('n', 'w').write('x' * 101)")
    assert "except in 1 files" in outcome["error"]["message"]
    assert tree(site) == {"b": b"x" * 60_000}


def test_without_confinement_the_limit_fails_the_run_and_removes_nothing(site_on):
    site = site_on(KINDS[0])
    outcome = serve(site, limit=100).execute("open('a', 'w').write('x' * 101)")
    assert "write_limit_bytes (100); the files were left" in outcome["error"]["message"]
    assert tree(site) == {"a": b"x" * 101}


LINKS = {
    "os.symlink(SECRET, 'l')": {errno.EACCES},
    "os.symlink(SECRET, OWN + '/l'); os.rename(OWN + '/l', 'moved')": {errno.EXDEV, errno.EACCES},
    "os.symlink(SECRET, OWN + '/l')\n    os.link(OWN + '/l', 'hard', follow_symlinks=False)": {
        errno.EXDEV,
        errno.EACCES,
    },
    "os.mkdir(OWN + '/d'); os.symlink(SECRET, OWN + '/d/l'); os.rename(OWN + '/d', 'd')": {
        errno.EXDEV
    },
    "os.rename('deep/er', 'higher')": {errno.EACCES},
}


@pytest.mark.parametrize("path", ["/out", "/tmp/in/out"])
@pytest.mark.parametrize("host", [KINDS[0], *CONFINED], ids=str)
def test_no_symbolic_link_gets_into_a_mount(site_on, host, path):
    site = site_on(host)
    client, secret = serve(site, path=path), str(site.file("secret", "hidden"))
    site.folder("out/deep"), site.folder("out/deep/er")
    (site.path / "out/deep/er/l").symlink_to("../../x")
    own = "'/output'" if host.tier == "namespaces" else "TMP"
    start = f"{PRELUDE}SECRET, OWN = {secret!r}, {own}\nos.symlink('x', OWN + '/allowed')\n"
    for act, errors in LINKS.items():
        outcome = client.execute(f"{start}try:\n    {act}\nexcept OSError as e: result = e.errno")
        assert outcome["status"] == "ok", outcome
        assert outcome.get("result") in ({None} if host.tier == "process" else errors), act
    links = [at for at in (site.path / "out").rglob("*") if at.is_symlink()]
    assert len(links) == (5 if host.tier == "process" else 1)


@pytest.mark.parametrize("host", [*KINDS[:3], *WITHOUT_LANDLOCK], ids=str)
def test_a_link_of_the_host_gets_no_new_name_and_no_company(site_on, host):
    site = site_on(host)
    client = serve(site)
    (site.folder("out/deep") / "l").symlink_to("../x")
    for act in [
        "symlink('x', 'new')",
        "link('deep/l', 'hard', follow_symlinks=False)",
        "rename('deep/l', 'moved')",
    ]:
        error = client.execute(f"import os; os.{act}").get("error", {}).get("type")
        assert error == (None if host.tier == "process" else "PermissionError"), act


def test_the_way_to_a_mount_beneath_tmp_cannot_be_changed(site_on):
    client = serve(site_on(KINDS[1]), path="/tmp/a/b/out")
    for act, error in [("rename('/tmp/a', '/tmp/z')", "busy"), ("mkdir('/tmp/a/c')", "Read-only")]:
        assert error in client.execute(f"import os; os.{act}")["error"]["message"]
