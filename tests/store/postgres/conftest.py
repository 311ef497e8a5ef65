"""A real PostgreSQL, run as an ordinary user on loopback from a temporary folder."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from refunds import store_at

PASSWORD = "open-sesame"
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
    "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE "
    "-keyout server.key -out server.crt"
)


class Postgres:
    def __init__(self, folder):
        # Debian keeps the server's programs off PATH.
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.programs, self.folder = Path(found).resolve().parent, folder
        self.password, self.certificate = PASSWORD, folder / "server.crt"
        self._numbers, self._user = itertools.count(), {}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            self._user = {"user": "nobody", "group": 65534, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self._run(*CERTIFICATE.split())
        self._run(self.programs / "initdb", "-NU", "admin", "--auth-host=scram-sha-256", "data")
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                f"unix_socket_directories = '{folder}'\nssl = on\n"
                f"ssl_cert_file = '{self.certificate}'\nssl_key_file = '{folder}/server.key'\n"
                # No test cuts the power, and syncing after a crash takes minutes on a busy disk.
                "fsync = off\n"
                # The store must not depend on the default.
                "default_transaction_isolation = 'repeatable read'\n"
            )
        self.start()
        self.sql(f"CREATE ROLE shop LOGIN PASSWORD '{PASSWORD}'", "postgres")

    def _run(self, *command):
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        ended = subprocess.run(command, cwd=self.folder, **options, **self._user)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout.strip()

    def start(self):
        self._run(self.programs / "pg_ctl", "-D", "data", "-l", "log", "start")

    def stop(self):
        """As a crash would."""
        self._run(self.programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def sql(self, statement, database=None):
        where = ["-h", self.folder, "-p", str(self.port), "-U", "admin", database or self.database]
        return self._run(self.programs / "psql", "-XAtc", statement, *where)

    def use_new_database(self):
        self.database = f"books{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {self.database} OWNER shop", "postgres")

    def url(self, query="", login=f"shop:{PASSWORD}", address=None):
        return f"postgres://{login}@{address or f'127.0.0.1:{self.port}'}/{self.database}{query}"


@pytest.fixture(scope="session")
def server():
    with tempfile.TemporaryDirectory() as folder:
        started = Postgres(Path(folder))
        yield started
        started.stop()


@pytest.fixture
def postgres(server):
    server.use_new_database()
    yield server
    server.sql(f"DROP DATABASE {server.database} WITH (FORCE)", "postgres")


@pytest.fixture
def store(postgres):
    return store_at(postgres.url())
