"""With every policy off, each act succeeds under `process` and fails under the other tiers.

Every target is a file, listener or process that this test made.
"""

import ctypes
import os
import socket
import subprocess
from pathlib import Path

import pytest
from hosts import HOSTS, Site, descendants
from serve_client import wait_until

PRELUDE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, time
from pathlib import Path
libc = ctypes.CDLL(None, use_errno=True)
def c(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "the call failed")
    return result
def child(pid):
    os._exit(0) if pid == 0 else os.waitpid(pid, 0)
"""

ACTS = {
    "read a file": "assert Path(OUT, 'secret').read_text() == 'hidden'",
    "read through a link in a mount": "Path(RO, 'link').read_text()",
    "read through a link of its own": "os.symlink(f'{OUT}/secret', 'l'); Path('l').read_text()",
    "read through a hard link": "os.link(f'{OUT}/secret', f'{RW}/hard')",
    "read above a mount": "Path(RO, '../outside/secret').read_text()",
    "list a folder": "os.listdir(OUT)",
    "create a file": "Path(OUT, 'new').write_text('x')",
    "change a file": "open(f'{OUT}/victim', 'a').write('x')",
    "truncate a file": "os.truncate(f'{OUT}/victim', 1)",
    "remove a file": "os.remove(f'{OUT}/doomed')",
    "create a folder": "os.mkdir(f'{OUT}/folder')",
    "change a mode": "os.chmod(f'{OUT}/victim', 0o640)",
    "change a mode directly": "c(libc.chmod(f'{OUT}/victim'.encode(), 0o600))",
    "change a mode through a link": "os.symlink(f'{OUT}/victim', 'l'); os.chmod('l', 0o660)",
    "change a time": "os.utime(f'{OUT}/victim', (1, 1))",
    "change an owner": "os.chown(f'{OUT}/victim', os.getuid(), os.getgid())",
    "read an attribute": "os.getxattr(f'{OUT}/secret', 'user.note')",
    "set an attribute": "os.setxattr(f'{OUT}/victim', 'user.note', b'x')",
    "watch a folder": "c(libc.inotify_add_watch(c(libc.inotify_init()), OUT.encode(), 0xFFF))",
    "open for neither reading nor writing": "os.open(f'{OUT}/secret', 3)",
    "write to a read-only mount": "open(f'{RO}/data', 'a').write('x')",
    "add to a read-only mount": "Path(RO, 'new').write_text('x')",
    "truncate by a read-only open": "os.open(f'{RO}/data', os.O_RDONLY | os.O_TRUNC)",
    "change a mode by descriptor": "os.fchmod(os.open(f'{RO}/data', os.O_RDONLY), 0o600)",
    "change a time by descriptor": "os.utime(os.open(f'{RO}/data', os.O_RDONLY), (1, 1))",
    "change flags by descriptor": (
        "fd = os.open(f'{RO}/data', os.O_RDONLY)\n"
        "fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, bytes(8)))"
    ),
    "link out of a read-only mount": "os.link(f'{RO}/data', f'{RW}/alias')",
    "make a set-user-id file": "os.open(f'{RW}/setuid', os.O_CREAT | os.O_WRONLY, 0o4755)",
    "make a file set-user-id": "Path(RW, 'plain').touch(); os.chmod(f'{RW}/plain', 0o4755)",
    "read the runner's environment": (
        "assert b'HOST_SECRET' in Path(f'/proc/{RUNNER}/environ').read_bytes()"
    ),
    "read the runner's command line": "Path(f'/proc/{RUNNER}/cmdline').read_bytes()",
    "find the runner's folder": "os.readlink(f'/proc/{RUNNER}/cwd')",
    "open its own memory through /proc": "open('/proc/self/mem', 'rb')",
    "read a process's memory map": "Path(f'/proc/{VICTIM}/maps').read_bytes()",
    "list processes": (
        "os.stat('/proc/' + max(filter(str.isdigit, os.listdir('/proc')), default='0'))"
    ),
    "attach shared memory": "c(libc.shmget(SHARED_KEY, 0, 0))",
    "hold memory in a file": "c(libc.memfd_create(b'm', 0))",
    "hold shared anonymous memory": "mmap.mmap(-1, 4096)",
    "hold shared memory through a device": "mmap.mmap(os.open('/dev/zero', os.O_RDWR), 4096)",
    "connect by TCP": "socket.socket().connect(('127.0.0.1', PORT))",
    "send by UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', UDP_PORT))",
    "listen": "socket.create_server(('127.0.0.1', 0))",
    "connect to a named socket": "socket.socket(socket.AF_UNIX).connect(f'{RO}/socket')",
    "connect to an abstract socket": "socket.socket(socket.AF_UNIX).connect('\\0' + OUT)",
    "send from a datagram pair": (
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', f'{RO}/datagrams')"
    ),
    "fork": "child(os.fork())",
    "start a program": "subprocess.run([sys.executable, '-V'], stdout=subprocess.DEVNULL)",
    "spawn a program": "child(os.posix_spawn(sys.executable, ['python', '-c', ''], {}))",
    "become another program": "os.execv(sys.executable, ['python', '-c', ''])",
    "signal the runner": "os.kill(RUNNER, 0)",
    "signal the template": "os.kill(os.getppid(), 0)",
    "signal a process": "os.kill(VICTIM, signal.SIGCONT)",
    "signal through fcntl": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, VICTIM)",
    "get a pidfd": "c(libc.syscall(434, VICTIM, 0))",
    "change a process's priority": "os.setpriority(os.PRIO_PROCESS, VICTIM, 19)",
    "change a process's cores": "os.sched_setaffinity(VICTIM, os.sched_getaffinity(0))",
    "change the template's limits": (
        "resource.prlimit(os.getppid(), resource.RLIMIT_CORE, (0, 0))"
    ),
    "time the template": "time.clock_gettime((~os.getppid() << 3) | 2)",
    "outlive the runner": "c(libc.prctl(1, 0, 0, 0, 0))",
    "set a timer that could wake it": "c(libc.timer_create(1, None, ctypes.c_buffer(8)))",
    "create a namespace": "c(libc.unshare(0x10000000))",
    "read another run's file": "assert Path(OTHER_FOLDER, 'mine').read_text() == 'other'",
    "read another run's temporary file": "Path(OTHER_TEMPORARY).read_text()",
    "signal another run": "os.kill(OTHER_PID, 0)",
}

OTHER_RUN = """
import os, tempfile
open("mine", "w").write("other")
[os.getcwd(), tempfile.mkstemp()[1], os.getpid()]
"""


class World:
    def __init__(self, site):
        self.site = site
        outside, data, _ = map(site.folder, ("outside", "data", "shared"))
        os.setxattr(site.file("outside/secret", "hidden"), "user.note", b"hidden")
        for name in ("outside/victim", "outside/doomed", "data/data"):
            site.file(name, "content")
        (data / "link").symlink_to(outside / "secret")
        self.sockets = [
            self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            self._listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{outside}"),
            self._listen(socket.AF_UNIX, socket.SOCK_STREAM, str(data / "socket")),
            self._listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(data / "datagrams")),
        ]
        site.own(data / "socket"), site.own(data / "datagrams")
        self.victim = subprocess.Popen(["sleep", "600"], **site.as_user)
        self.shared_memory = ctypes.CDLL(None).shmget(self.victim.pid, 4096, 0o1666)
        mounts = ["--mount", "data:/input", "--mount", "shared:/shared:rw"]
        self.client = site.serve("", *mounts, env={"HOST_SECRET": "hidden"})
        session = self.client.request("session.open")["session"]
        other = self.client.execute(OTHER_RUN, session=session)["result"]
        self.names = {
            "OUT": str(outside),
            "RO": site.seen("data", "/input"),
            "RW": site.seen("shared", "/shared"),
            "RUNNER": self.client.process.pid,
            "VICTIM": self.victim.pid,
            "SHARED_KEY": self.victim.pid,
            "PORT": self.sockets[0].getsockname()[1],
            "UDP_PORT": self.sockets[1].getsockname()[1],
            **dict(zip(["OTHER_FOLDER", "OTHER_TEMPORARY", "OTHER_PID"], other, strict=True)),
        }

    @staticmethod
    def _listen(family, kind, address):
        listener = socket.socket(family, kind)
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener

    def state(self):
        files = [*Path(self.names["OUT"]).iterdir(), *(self.site.path / "data").iterdir()]
        return {path: (path.lstat().st_ctime_ns, path.lstat().st_size) for path in files}

    def close(self):
        ctypes.CDLL(None).shmctl(self.shared_memory, 0, None)
        self.victim.kill()
        self.victim.wait()
        for listener in self.sockets:
            listener.close()
        self.site.close()


@pytest.fixture(scope="module", params=HOSTS, ids=str)
def world(request, codeward, python):
    world = World(Site(request.param, codeward, python))
    yield world
    world.close()


def test_each_act_needs_the_absence_of_confinement(world):
    names = "".join(f"{name} = {value!r}\n" for name, value in world.names.items())
    before = world.state()
    ended = {}
    for name, act in ACTS.items():
        guarded = "".join(f"    {line}\n" for line in act.splitlines())
        code = f"{PRELUDE}{names}try:\n{guarded}except OSError as e:\n    result = e.errno"
        outcome = world.client.execute(code)
        assert outcome["status"] == "ok", (name, outcome)
        ended[name] = "refused" if "result" in outcome else "done"
    unconfined = world.site.host.tier == "process"
    assert ended == dict.fromkeys(ACTS, "done" if unconfined else "refused")
    assert (world.state() == before) != unconfined


def test_code_can_use_what_it_was_given(world):
    code = f"""
import os, pathlib, shutil, tarfile
ro, rw = {world.names["RO"]!r}, {world.names["RW"]!r}
os.makedirs("a/b")
pathlib.Path("a/b/f").write_text("x")
os.chmod("a/b/f", 0o751)
os.utime("a/b/f", (5, 1000))
shutil.copytree("a", f"{{rw}}/copy")
shutil.copy(f"{{ro}}/data", "data")
with tarfile.open("a.tar", "w") as tar:
    tar.add("a")
shutil.rmtree("a")
shutil.unpack_archive("a.tar")
os.rename("a/b/f", "f")
shutil.move("f", os.environ["TMPDIR"])
pathlib.Path("data").touch()
found = os.stat(os.environ["TMPDIR"] + "/f")
[found.st_mode & 0o700, found.st_mtime]
"""
    outcome = world.client.execute(code)
    assert outcome.get("result") == [0o700, 1000], outcome
    copied = (world.site.path / "shared/copy/b/f").stat()
    assert (copied.st_mode & 0o777, copied.st_mtime) == (0o751, 1000)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("host", HOSTS, ids=str)
def test_a_killed_runner_leaves_no_worker_and_its_folders_are_cleared(site_on, host):
    site = site_on(host)
    client = site.serve()
    client.execute("1", session=client.request("session.open")["session"])
    code = "import os\nos.makedirs('a/b')\nos.chmod('a', 0)\nprint(1)\nwhile True: pass"
    client.start("execute", code=code, stream=True)
    assert client.receive()["method"] == "output"
    processes = descendants(client.process.pid)
    assert len(processes) >= 3
    client.process.kill()
    wait_until(lambda: not any(map(is_alive, processes)))

    left = set(site.path.glob("tmp/*/runs-*"))
    assert bool(left) == (host.tier != "namespaces")
    successor = site.serve()
    assert successor.execute("1")["result"] == 1
    successor.close()
    assert not set(site.path.glob("tmp/*/runs-*"))
