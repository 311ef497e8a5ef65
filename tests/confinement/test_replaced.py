"""A run sees what is on the host when it starts, whatever was there when the runner did."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hosts import HOSTS, KINDS, Host
from serve_client import RpcError

PLAIN_SPAWN = Host("spawned", "process", 'isolation = "process"', ("pidfd_open=ENOSYS",))
UNPRIVILEGED = [host for host in HOSTS if host.user and host.name in ("namespaces", "landlock")]


@pytest.fixture(params=[*KINDS[:3], *UNPRIVILEGED, PLAIN_SPAWN], ids=str)
def site(request, site_on):
    return site_on(request.param)


def read(client, path, **params):
    outcome = client.execute(f"open({path!r}).read()", **params)
    return outcome.get("result") or outcome["error"]["message"]


def point(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def test_a_file_replaced_by_rename(site):
    site.file("rates", "0")
    client = site.serve("", "--mount", "rates:/input/rates")
    for version in map(str, range(1, 8)):
        site.file("new", version).replace(site.path / "rates")
        assert read(client, site.seen("rates", "/input/rates")) == version


def test_a_working_directory_replaced_by_rename(site):
    site.folder("out")
    client = site.serve("", "--mount", "out:/output:rw")
    client.execute("1")
    for version in "123":
        (site.path / "out").rename(site.path / f"before-{version}")
        site.folder("out"), site.file("out/a", version)
        outcome = client.execute("open('b', 'w').write(open('a').read())")
        assert [file["path"] for file in outcome["files"]] == ["/output/b"]
        assert (site.path / "out/b").read_text() == version


def test_a_swapped_link_is_followed_and_checked_again(site):
    for version in ("v1", "v2"):
        site.folder(version), site.file(f"{version}/a", version)
    point(site.path / "current", "v1")
    client = site.serve(f'audit.path = "{site.folder("logs")}/log"', "--mount", "current:/data:rw")
    seen = "../data"
    assert f'"{seen}"' in client.request("describe")["instructions"]
    assert read(client, f"{seen}/a") == "v1"
    point(site.path / "current", "v2")
    assert read(client, f"{seen}/a") == "v2"
    for target, cause in [("logs", "change the audit log"), ("absent", "cannot be used")]:
        point(site.path / "current", target)
        with pytest.raises(RpcError, match=cause):
            client.execute("1")
    point(site.path / "current", "v1")
    assert read(client, f"{seen}/a") == "v1"


def test_a_session_never_reads_what_was_replaced(site):
    site.file("rates", "old")
    client, seen = site.serve("", "--mount", "rates:/rates"), site.seen("rates", "/rates")
    session = client.request("session.open")["session"]
    assert read(client, seen, session=session) == "old"
    site.file("new", "new").replace(site.path / "rates")
    answer = read(client, seen, session=session)
    if site.host.tier == "process":
        assert answer == "new"
    else:
        assert 'the host has replaced or removed the mount "/rates"' in answer


def test_a_recreated_virtual_environment(site):
    base, env = site.python, site.path / "env"

    def create(version):
        shutil.rmtree(env, ignore_errors=True)
        subprocess.run([base, "-m", "venv", "--without-pip", env], check=True)
        next(env.glob("lib/*/site-packages")).joinpath("own.py").write_text(f"n = {version}")

    create(1)
    site.python = env / "bin/python"
    client = site.serve()
    assert client.execute("import own; own.n")["result"] == 1
    waiting = client.start("execute", code="await echo(value=7)", tools=[{"name": "echo"}])
    call = client.receive()
    create(2)
    assert [client.execute("import own; own.n").get("result") for _ in range(6)] == [2] * 6
    client.handle(call)
    assert client.wait(waiting)["result"] == 7


def test_cleaned_temporary_and_cache_folders(site):
    cache = site.folder("cache")
    client = site.serve(env={"XDG_CACHE_HOME": str(cache)})
    code = "import tempfile; tempfile.mkstemp(); open('a', 'w').write('x')"
    assert client.execute(code)["status"] == "ok"
    for _ in range(2):
        for folder in [*Path(site.env["TMPDIR"]).iterdir(), *cache.iterdir()]:
            shutil.rmtree(folder, ignore_errors=True)
        for _ in range(6):
            outcome = client.execute(code)
            assert [file["path"] for file in outcome["files"]] == ["a"], outcome
