"""What happens on a host that lacks a layer, and what `doctor` says there."""

import json
import subprocess
from pathlib import Path

import pytest
from hosts import HOSTS, WITHOUT_LANDLOCK, Host
from serve_client import wait_until


def run(site, *args, config=""):
    command = site.command(*args, config=config)
    options = {"env": site.env, "cwd": site.path, **site.as_user}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("host", HOSTS, ids=str)
def test_doctor_proves_the_layers_of_each_tier(site_on, host):
    report = json.loads(run(site_on(host), "doctor", "--json").stdout)
    assert report["ok"] and report["isolation"]["tier"] == host.tier
    missing = {layer["name"] for layer in report["layers"] if not layer["active"]}
    assert (
        missing
        == {
            "namespaces": set() if host.has_landlock else {"landlock"},
            "landlock": {"namespaces"},
            "process": {"namespaces", "landlock", "seccomp", "privileges"},
        }[host.tier]
    )
    assert all(layer["remedy"] for layer in report["layers"] if not layer["active"])
    assert [len(policy["sha256"]) for policy in report["policies"]] == [64]


@pytest.mark.parametrize("call", ["unshare", "mount", "pivot_root"])
def test_kernel_does_without_namespaces_and_says_why(site_on, call):
    site = site_on(Host("strict", "landlock", "", (f"{call}=EPERM",)))
    site.folder("data")
    client = site.serve("", "--mount", "data:/input")
    assert client.execute("import os; os.listdir('../input')")["result"] == []
    assert client.execute("import os; os.listdir('/')")["error"]["type"] == "PermissionError"
    client.close()
    assert wait_until(lambda: "Operation not permitted" in client.log())
    assert "Operation not permitted" in run(site, "doctor").stdout


@pytest.mark.parametrize(
    ("config", "refusing", "cause"),
    [
        ('isolation = "namespaces"', "unshare=EPERM", "user namespaces are not available"),
        ('isolation = "namespaces"', "mount=EACCES", "user namespaces are not available"),
        ('isolation = "landlock"', "landlock_create_ruleset=ENOSYS", "Landlock is not available"),
        ("", "landlock_create_ruleset=EOPNOTSUPP unshare=EPERM", "lsm="),
        ("max_landlock_abi = 1", "mount=EPERM", "either Landlock or user namespaces"),
        (
            "max_landlock_abi = 1",
            "mount_setattr=IGNORED",
            "not show that the worker has a read-only",
        ),
        ("", "seccomp=ENOSYS", "seccomp filters are not available"),
    ],
)
def test_a_missing_layer_is_a_refusal(site_on, config, refusing, cause):
    site = site_on(Host("strict", "", config, tuple(refusing.split())))
    ran = run(site, "run", "-c", "print('ran')")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr
    examined = run(site, "doctor")
    assert examined.returncode == 2 and cause in examined.stdout
    site = site_on(Host("chosen", "process", 'isolation = "process"', tuple(refusing.split())))
    assert run(site, "run", "-c", "print('ran')").stdout == "ran\n"


def other_host(site, *flags):
    library = site.path / "other_hosts.so"
    source = Path(__file__).with_name("other_hosts.c")
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize(("field", "abi"), [(2, 5), (1, 3), (0, None)])
def test_landlock_steps_down_past_flags_that_the_kernel_rejects(site_on, field, abi):
    site = site_on(Host("rejecting", "namespaces", ""))
    newest = json.loads(run(site, "doctor", "--json").stdout)["isolation"]["landlock_abi"]
    site.env["LD_PRELOAD"] = other_host(site, f"-DREJECTED={field}")
    report = json.loads(run(site, "doctor", "--json").stdout)
    assert report["ok"] and report["isolation"]["landlock_abi"] == (abi and min(abi, newest))
    assert abi or "Invalid argument" in report["isolation"]["landlock_refused"]


@pytest.mark.parametrize("tier", ["namespaces", "landlock"])
def test_the_template_may_fork_as_musl_does_and_code_may_not(site_on, tier):
    site = site_on(Host(tier, tier, f'isolation = "{tier}"'))
    client = site.serve(f'env.set.LD_PRELOAD = "{other_host(site, "-DMUSL")}"')
    assert client.execute("6 * 7")["result"] == 42
    assert client.execute("import os; os.fork()")["error"]["type"] == "PermissionError"


def test_writes_are_watched_on_a_kernel_before_5_19(site_on):
    """It has Landlock ABI 1, and rejects SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV."""
    site = site_on(Host("5.15", "namespaces", "max_landlock_abi = 1", ("seccomp:32=EINVAL",)))
    out = site.folder("out")
    mount = 'host = "out"\npath = "/out"\naccess = "read-write"\nwrite_limit_bytes = 5'
    outcome = site.serve(f"[[mounts]]\n{mount}").execute("open('/out/a', 'w').write('x' * 6)")
    assert "they were undone" in outcome["error"]["message"] and not list(out.iterdir())


@pytest.mark.parametrize("mounts", [[], ["--mount", "data:/input", "--mount", "out:/out:rw"]])
def test_without_landlock_only_its_own_places_are_on_writable_mounts(site_on, mounts):
    site = site_on(WITHOUT_LANDLOCK[0])
    site.folder("data"), site.folder("out")
    code = """
import os
pending, writable = ["/"], []
while pending:
    path = pending.pop()
    if not os.statvfs(path).f_flag & os.ST_RDONLY:
        writable.append(path)
    elif os.path.isdir(path) and os.stat(path).st_dev == os.stat("/").st_dev:
        pending += [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
sorted(writable)"""
    expected = ["/.scratch", *["/out"][: len(mounts)], "/output", "/tmp"]
    assert site.serve("", *mounts).execute(code).get("result") == expected


def test_without_pidfds_each_run_is_a_plain_spawn(site_on):
    """The way of macOS and Windows."""
    host = Host("plain", "process", 'isolation = "process"', ("pidfd_open=ENOSYS",))
    client = site_on(host).serve(env={"HOST_SECRET": "x"})
    code = """
import os
open("a.txt", "w").write("x")
print(await asyncio.gather(echo(value=1), echo(value=2)), os.environ.get("HOST_SECRET"))
os.getppid()"""
    outcome = client.execute(code, tools=[{"name": "echo"}])
    assert (outcome["stdout"], outcome["result"]) == ("[1, 2] None\n", client.process.pid)
    assert [file["path"] for file in outcome["files"]] == ["a.txt"]
    assert client.execute("while True: pass", timeout_seconds=0.2)["status"] == "timeout"
    assert "status 3" in client.execute("import os; os._exit(3)")["error"]["message"]
    session = client.request("session.open")["session"]
    client.execute("n = 2", session=session)
    assert client.execute("n", session=session)["result"] == 2


@pytest.mark.parametrize("host", [h for h in HOSTS if h.tier != "process"], ids=str)
def test_a_mount_that_a_worker_cannot_use_is_refused_at_start(site_on, host):
    site = site_on(host)
    data = site.folder("data")
    assert run(site, "run", "-c", "1", "--mount", "data:/input:rw").returncode == 0
    data.chmod(0o500)
    ran = run(site, "run", "-c", "1", "--mount", "data:/input:rw")
    assert ran.returncode == 2 and 'cannot write the mount "/input"' in ran.stderr


def test_without_a_private_root_no_mount_may_show_other_runs(site_on):
    site = site_on(Host("landlock", "landlock", 'isolation = "landlock"'))
    ran = run(site, "run", "-c", "1", "--mount", "tmp:/input")
    assert ran.returncode == 2 and "other runs' files" in ran.stderr
