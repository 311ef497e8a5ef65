"""The kinds of host that confinement is tested on, and a runner on each."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path

from serve_client import VALIDATORS_OFF, ServeClient

NOBODY = 65534
# An ordinary user cannot read an interpreter in root's home.
SYSTEM_PYTHON = "/usr/bin/python3"


@dataclasses.dataclass(frozen=True)
class Host:
    name: str
    tier: str
    config: str
    refusing: tuple = ()
    user: int | None = None

    @property
    def has_landlock(self):
        return self.tier != "process" and self.name not in ("landlock-1", "no-landlock")

    def __str__(self):
        return self.name + ("-unprivileged" if self.user else "")


KINDS = [
    Host("process", "process", 'isolation = "process"'),
    Host("namespaces", "namespaces", 'isolation = "namespaces"'),
    Host("landlock", "landlock", 'isolation = "landlock"'),
    Host("no-user-namespaces", "landlock", "", ("unshare=EPERM",)),
    Host("oldest-landlock", "landlock", 'isolation = "landlock"\nmax_landlock_abi = 2'),
    Host("oldest-namespaces", "namespaces", 'isolation = "namespaces"\nmax_landlock_abi = 2'),
    Host("landlock-1", "namespaces", "max_landlock_abi = 1"),
    Host("no-landlock", "namespaces", "", ("landlock_create_ruleset=ENOSYS",)),
]
WITHOUT_LANDLOCK = KINDS[-2:]
USERS = [None, NOBODY] if os.geteuid() == 0 else [None]
HOSTS = [dataclasses.replace(kind, user=user) for user in USERS for kind in KINDS]


def descendants(pid):
    children = [
        int(child)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]
    return children + [below for child in children for below in descendants(child)]


class Site:
    """A folder that the host's user owns, and runners that keep all their files in it."""

    def __init__(self, host, codeward, python):
        self.host = host
        self.path = Path(tempfile.mkdtemp(prefix="codeward-test-")).resolve()
        self.python = SYSTEM_PYTHON if host.user else python
        self.binary = codeward.path
        self.env = {"PATH": "/usr/bin:/bin", "TMPDIR": str(self.folder("tmp"))}
        self.as_user = {}
        self._clients = []
        if host.user:
            self.as_user = {"user": host.user, "group": host.user, "extra_groups": []}
            self.env["HOME"] = str(self.folder("home"))
            self.binary = shutil.copy(codeward.path, self.folder("bin"))
            self.own(self.path)
        else:
            self.env["HOME"] = os.environ["HOME"]

    def own(self, path):
        if self.host.user:
            os.chown(path, self.host.user, self.host.user)
        return path

    def folder(self, name):
        (self.path / name).mkdir(exist_ok=True)
        return self.own(self.path / name)

    def file(self, name, text):
        (self.path / name).write_text(text)
        return self.own(self.path / name)

    def command(self, *args, config=""):
        file = self.file(
            f"codeward-{len(self._clients)}.toml",
            f'python = "{self.python}"\n{self.host.config}\n{config}\n{VALIDATORS_OFF}',
        )
        command = [self.binary, *args, "--config", file]
        if self.host.refusing:
            wrapper = shutil.copy(Path(__file__).with_name("refusing.py"), self.path)
            command = [self.python, wrapper, *self.host.refusing, "--", *command]
        return command

    def serve(self, config="", *args, env=None):
        command = self.command("serve", *args, config=config)
        options = {"env": {**self.env, **(env or {})}, "cwd": self.path, **self.as_user}
        self._clients.append(ServeClient(command, **options))
        return self._clients[-1]

    def seen(self, name, path):
        """Where code finds the mount of `name`."""
        return path if self.host.tier == "namespaces" else str(self.path / name)

    def close(self):
        for client in self._clients:
            client.close()
        shutil.rmtree(self.path)
