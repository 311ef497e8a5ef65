"""The store in a file: where it is, who can reach it, and what happens when it cannot be used."""

import contextlib
import hashlib
import json
import os
import sqlite3
from pathlib import Path

import pytest
from refunds import DAILY, NO_STORE, USED_UP, store_at
from serve_client import wait_until


def modes(folder):
    return {path.name: path.stat().st_mode & 0o777 for path in [folder, *folder.iterdir()]}


def database(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def with_home(home):
    """Keeps the usual cache, to spare compiling the policies."""
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    return {"XDG_STATE_HOME": "", "HOME": str(home), "XDG_CACHE_HOME": cache}


def test_the_file_is_made_by_the_first_budget_and_is_private(shop, tmp_path):
    home = tmp_path / "home"
    one = shop(env=with_home(home), umask=0)
    assert one.run("await echo(value=1)")["result"] == 1
    assert not home.exists()
    assert one.refund(1) is True
    files = {f"store.db{ending}": 0o600 for ending in ("", "-wal", "-shm")}
    assert modes(home / ".local/state/codeward") == {"codeward": 0o700, **files}


def test_a_named_file_is_relative_to_the_configuration_and_is_made_private(shop, tmp_path):
    first = shop(store=store_at("sqlite:books/state.db"), umask=0)
    assert first.refund(600) is True
    private = modes(tmp_path / "books")
    assert set(private.values()) == {0o700, 0o600}
    for path in (tmp_path / "books").iterdir():
        path.chmod(0o666)
    assert shop(store=store_at("sqlite:books/state.db")).has_left(400)
    assert modes(tmp_path / "books") == private
    assert not (tmp_path / "state").exists()


def test_without_a_home_no_temporary_folder_stands_in(shop):
    one = shop(env=with_home(""))
    assert NO_STORE in one.refund(1)
    wait_until(lambda: "`url` under [store]" in one.client.log())


@pytest.mark.parametrize(
    ("table", "mounted"),
    [
        ("", "state"),
        (store_at("sqlite:other.db"), "state"),
        (store_at("sqlite:books/state.db"), "books"),
        (store_at("sqlite:books/state.db"), "books/state.db-wal"),
        (store_at("postgres://127.0.0.1/unused?sslrootcert=books/ca.pem"), "books"),
    ],
)
def test_no_read_write_mount_may_cover_the_store(codeward, state, tmp_path, table, mounted):
    for folder in ("state", "books", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "books/state.db-wal").touch()
    config = tmp_path / "codeward.toml"
    config.write_text(table)

    def run(host):
        mount = f"{tmp_path / host}:/data:rw"
        return codeward("run", "--config", config, "--mount", mount, "-c", "1", env=state)

    assert run("elsewhere").returncode == 0
    assert "would let code change the store" in run(mounted).stderr


def test_a_store_of_format_1_keeps_its_totals_and_gains_the_other_tables(shop, desk, tmp_path):
    first = shop()
    assert first.refund(600) is True
    first.client.close()
    with database(tmp_path / "state/codeward/store.db") as stored:
        tables = stored.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        for (table,) in set(tables) - {("codeward_charges",), ("codeward_format",)}:
            stored.execute(f"DROP TABLE {table}")
        stored.execute("UPDATE codeward_format SET format = 1")
    assert shop().has_left(400)
    assert desk().run("await refund()")["status"] == "paused"


def test_a_newer_format_is_refused_by_name_and_left_alone(shop, tmp_path):
    first = shop()
    assert first.refund(600) is True
    first.client.close()
    with database(tmp_path / "state/codeward/store.db") as stored:
        assert stored.execute("UPDATE codeward_format SET format = 3 WHERE format = 2").rowcount
        second = shop()
        assert NO_STORE in second.refund(1)
        wait_until(lambda: "the store has format 3" in second.client.log())
        stored.execute("UPDATE codeward_format SET format = 2")
    wait_until(lambda: second.refund(0) is True)
    assert second.has_left(400)


def test_a_broken_store_denies_only_what_needs_it_and_heals(shop, tmp_path):
    broken, text = tmp_path / "state.db", "This is somebody's notes, and no database.\n" * 20
    broken.write_text(text)
    one = shop(store=store_at("sqlite:state.db"))
    for _ in range(3):
        refusal = one.refund(1)
        assert NO_STORE in refusal and str(tmp_path) not in refusal
    assert one.run("await echo(value=1)")["result"] == 1
    watching = '[policies.rules]\nmode = "monitor"\n' + DAILY
    assert shop(watching, store_at("sqlite:state.db"), name="other.toml").refund(1) is True
    assert (broken.read_text(), one.paid) == (text, [])
    broken.unlink()
    wait_until(lambda: one.refund(1) is True)
    wait_until(lambda: "the store works again" in one.client.log())
    assert one.client.log().count("the store failed") == 1 and "not a database" in one.client.log()


def test_a_file_that_stays_locked_denies_until_it_is_free(shop, tmp_path):
    one = shop()
    assert one.refund(600) is True
    with database(tmp_path / "state/codeward/store.db") as stored:
        stored.execute("BEGIN IMMEDIATE")
        waiting = one.start("await refund(amount=1)")
        assert one.run("await echo(value=1)")["result"] == 1
        assert NO_STORE in one.client.wait(waiting)["error"]["message"]
    wait_until(lambda: one.refund(0) is True)
    assert one.has_left(400)


def test_an_account_can_be_found_and_cleared_as_the_manual_says(shop, tmp_path):
    one = shop()
    assert one.refund(1000) is True
    assert USED_UP in one.refund(1)
    name = json.dumps(["rules", "daily-refunds", "acme", 86400], separators=(",", ":"))
    with database(tmp_path / "state/codeward/store.db") as stored:
        account = hashlib.sha256(name.encode()).hexdigest()
        stored.execute("DELETE FROM codeward_charges WHERE account = ?", [account])
    assert one.has_left(1000)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (store_at(""), "line 2, column 7: `store.url` must start with sqlite: or postgres://"),
        (store_at("postgres://me:open@sesame@db/books"), "percent-encoded"),
        (store_at("sqlite:a.db", 'password_variable = "A"'), "needs a postgres:// URL"),
        (store_at("postgres://db/books", 'password_variable = "NOT_SET"'), "NOT_SET is not set"),
    ],
)
def test_a_bad_table_is_refused_at_start(codeward, tmp_path, table, cause):
    (tmp_path / "codeward.toml").write_text(table)
    ended = codeward("run", "--config", tmp_path / "codeward.toml", "-c", "1")
    assert ended.returncode == 2 and cause in ended.stderr and "sesame" not in ended.stderr
