"""Snapshots and saved idle sessions in the store. tests/store/postgres runs the class again."""

import contextlib
import signal
import sqlite3

import pytest
from mcp_client import Replica
from saving import BUSY, INVALID, UNAVAILABLE, UNKNOWN, ok, opened, refusal, save
from serve_client import wait_until

SAVING = "save_sessions = true\n"
IDLE = SAVING + "[limits]\nsession_idle_seconds = 0.2\n"
WHOLE = "SELECT count(*) FROM codeward_snapshots WHERE bytes > 0 AND lapses_at > 0"


@pytest.fixture
def sql(tmp_path):
    """Runs a statement on the test's store, and returns its one number."""

    def run(statement):
        with contextlib.closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as db:
            with contextlib.suppress(sqlite3.OperationalError):  # No tables yet.
                return (db.execute(statement).fetchone() or [None])[0]

    return run


@pytest.fixture
def stored_bytes(tmp_path):
    return lambda: sum(it.stat().st_size for it in (tmp_path / "state.db-snapshots").iterdir())


def delete(client, snapshot):
    return client.request("snapshot.delete", snapshot=snapshot)["deleted"]


class TestSnapshots:
    def test_one_snapshot_opens_many_sessions_until_it_is_deleted(self, serve, store, stored_bytes):
        first, second = serve(store), serve(store)
        code = "import random, zlib\nseen, data = [], random.randbytes(5_000_000)"
        session = opened(first, code)
        checksum, snapshot = (
            ok(first, session, "zlib.crc32(data)"),
            save(first, session)["snapshot"],
        )
        first.process.kill()
        openings = [second.start("session.open", snapshot=snapshot) for _ in range(3)]
        sessions = [second.wait(opening)["session"] for opening in openings]
        assert stored_bytes() > 5_000_000
        assert [delete(second, it) for it in (snapshot, snapshot, "\0/..")] == [True, False, False]
        assert stored_bytes() == 0
        for session in sessions:
            assert ok(second, session, "seen.append(1)\nseen, zlib.crc32(data)") == [[1], checksum]
        code, message = refusal(opened, second, snapshot=snapshot)
        assert code == UNKNOWN and "unknown or expired snapshot" in message

    def test_a_snapshot_expires_and_is_swept(self, serve, store, sql):
        brief, client = serve(store + "[limits]\nsnapshot_seconds = 0.001\n"), serve(store)
        snapshot = save(brief, opened(brief, "x = 1"))["snapshot"]
        save(client, opened(client, "x = 1"))
        assert refusal(opened, client, snapshot=snapshot)[0] == UNKNOWN
        wait_until(lambda: sql("SELECT count(*) FROM codeward_snapshots") == 1)

    @pytest.mark.parametrize(
        ("setting", "named"),
        [
            ("[limits]\nsnapshots = 2", "limits.snapshots (2)"),
            ("[limits]\nsnapshot_bytes = 2_500_000", "limits.snapshot_bytes (2500000)"),
            ("total_snapshot_bytes = 2_500_000", "store.total_snapshot_bytes (2500000)"),
        ],
    )
    def test_a_limit_refuses_and_loses_nothing(self, serve, store, sql, setting, named):
        client = serve(store + setting)
        session = opened(client, "data = bytes(1_000_000)")
        first, _ = (save(client, session)["snapshot"] for _ in range(2))
        code, message = refusal(save, client, session)
        assert code == INVALID and named in message
        assert sql("SELECT count(*) FROM codeward_snapshots") == 2
        delete(client, first)
        restored = opened(client, snapshot=save(client, session)["snapshot"])
        assert ok(client, restored, "len(data)") == 1_000_000

    def test_a_snapshot_keeps_its_profile(self, serve, store):
        client = serve(store + "[profiles.a]\nenv.set.WHO = 'a'\n[profiles.b]\n")
        snapshot = save(client, opened(client, "import os", profile="a"))["snapshot"]
        assert ok(client, opened(client, snapshot=snapshot), "os.environ['WHO']") == "a"
        code, message = refusal(opened, client, snapshot=snapshot, profile="b")
        assert code == INVALID and "saved under another profile" in message

    def test_another_python_or_format_or_damage_is_refused_by_name(self, serve, store, sql):
        client = serve(store)
        session = opened(client, "x = 1")
        for change, cause in {
            "python = '3.9'": "saved under Python 3.9, and this is Python 3.",
            "format = 2": "it has format 2",
            "checksum = 1": "damaged",
            "bytes = bytes + 1": "damaged",
        }.items():
            snapshot = save(client, session)["snapshot"]
            sql(f"UPDATE codeward_snapshots SET {change} WHERE id = '{snapshot}'")
            assert cause in refusal(opened, client, snapshot=snapshot)[1]

    def test_an_idle_session_goes_on_at_any_runner_with_its_calls_in_order(self, serve, store, sql):
        first, second = serve(store + IDLE), serve(store + SAVING)
        session = opened(first, "seen, lazy = [], (n for n in ())")
        wait_until(lambda: sql(WHOLE) == 1)
        assert refusal(opened, second, snapshot=session)[0] == UNKNOWN
        codes = [f"seen.append({n})\nseen" for n in range(4)]
        calls = [second.start("execute", code=code, session=session) for code in codes]
        outcomes = [second.wait(call) for call in calls]
        assert outcomes[-1]["result"] == [0, 1, 2, 3]
        assert [it.get("left_out") for it in outcomes] == [["lazy"], None, None, None]
        # It is in one place at a time, so no runner can go back to how it was.
        assert sql(WHOLE) == 0 and refusal(first.execute, "seen", session=session)[0] == UNKNOWN

    def test_only_one_of_two_runners_restores_a_session(self, serve, store):
        first, *others = (serve(store + SAVING) for _ in range(3))
        session = opened(first, "x = 1")
        first.close()
        for client in others:
            client.start("execute", code="x", session=session)
        answers = [client.receive() for client in others]
        assert sorted(it.get("error", {}).get("code", 0) for it in answers) == [UNKNOWN, 0]

    def test_a_call_waits_for_a_session_that_a_draining_runner_still_has(self, serve, store, sql):
        old, new = serve(store + SAVING), serve(store + SAVING)
        idle, busy = opened(old, "x = 1"), opened(old)
        old.start("execute", code="x = await echo()", session=busy, tools=[{"name": "echo"}])
        question = old.receive()
        old.process.send_signal(signal.SIGTERM)
        wait_until(lambda: sql("SELECT count(*) FROM codeward_snapshots") == 2)
        waiting = new.start("execute", code="x", session=busy)
        assert ok(new, idle, "x") == 1
        old.send(id=question["id"], result=2)
        assert new.wait(waiting)["result"] == 2 and old.process.wait() == 0

    def test_the_oldest_idle_session_makes_room_but_never_a_snapshot(self, serve, store):
        config, sessions = store + SAVING + "[limits]\nsnapshots = 3\n", []
        for number in range(3):
            client = serve(config)
            sessions.append(opened(client, f"x = {number}"))
            if number == 0:
                snapshot = save(client, sessions[0])["snapshot"]
            client.close()
        client = serve(config)
        assert refusal(client.execute, "x", session=sessions[0])[0] == UNKNOWN
        sessions[0] = opened(client, snapshot=snapshot)
        assert [ok(client, it, "x") for it in sessions] == [0, 1, 2]

    def test_mcp_restores_a_session_for_its_caller_and_profile(self, codeward, store, tmp_path):
        with contextlib.ExitStack() as stack:

            def replica(name, more=""):
                (tmp_path / name).mkdir()
                started = Replica(codeward, tmp_path / name, store + SAVING + more)
                return stack.enter_context(contextlib.closing(started))

            old = replica("old")
            made = old.call({"code": "x, lazy = 41, (n for n in ())", "session": "new"})
            call = {"code": "x + 1", "session": made["structuredContent"]["session"]}
            old.process.terminate()
            assert old.process.wait() == 0
            moved = replica(
                "moved", '[profiles.p]\n[http.tokens.alice]\nfile = "alice"\nprofile = "p"'
            )
            assert "another profile" in moved.call(call)["content"][0]["text"]
            new = replica("new")
            assert "unknown or expired session" in new.call(call, "bob")["content"][0]["text"]
            answer = new.call(call)
            assert answer["structuredContent"]["result"] == 42
            assert "restored: lazy" in answer["content"][0]["text"]


def test_without_the_setting_a_session_ends_with_its_runner(serve, store, tmp_path):
    old = serve(store)
    session = opened(old, "x = 1")
    old.close()
    assert not (tmp_path / "state.db").exists()
    assert refusal(serve(store + SAVING).execute, "x", session=session)[0] == UNKNOWN


def test_every_method_finds_a_saved_session(serve, store, sql):
    old = serve(store + SAVING)
    sessions = [opened(old, "x = 1", inputs={"given": 1}) for _ in range(4)]
    old.close()
    new = serve(store + SAVING)
    assert "`given`" in str(new.request("describe", session=sessions[0]))
    assert new.check("x", session=sessions[1])["status"] == "ok"
    assert ok(new, opened(new, snapshot=save(new, sessions[2])["snapshot"]), "x") == 1
    assert new.request("session.close", session=sessions[3]) == {}
    assert refusal(new.request, "session.close", session=sessions[3])[0] == UNKNOWN
    assert sql(WHOLE) == 1


def test_a_session_that_finds_no_room_stays_saved(serve, store):
    old = serve(store + SAVING)
    session = opened(old, "x = 1")
    old.close()
    new = serve(store + SAVING + "[limits]\nsessions = 1\n")
    other = opened(new)
    assert refusal(new.execute, "x", session=session)[0] == BUSY
    new.request("session.close", session=other)
    assert ok(new, session, "x") == 1


def test_a_call_that_comes_while_an_idle_session_is_being_saved_keeps_it(serve, store, sql):
    client = serve(store + IDLE)
    code = """
import time
class Slow:
    def __getstate__(self): time.sleep(1)
slow, lazy = Slow(), (n for n in [7])
"""
    session = opened(client, code)
    wait_until(lambda: sql("SELECT count(*) FROM codeward_snapshots"))
    assert ok(client, session, "next(lazy)") == 7


def test_an_idle_session_stays_while_the_store_fails(serve, store, tmp_path):
    (tmp_path / "state.db").mkdir()
    client = serve(store + IDLE)
    session = opened(client, "x = 1")
    wait_until(lambda: "the store failed" in client.log())
    assert refusal(save, client, session)[0] == UNAVAILABLE
    assert ok(client, session, "x") == 1


def test_snapshots_are_private_and_hold_no_configured_variable(serve, store, tmp_path):
    client = serve(store + "[env]\nset.KEY = 'open-sesame'\n")
    save(client, opened(client, "import os\nname = 'in-the-snapshot'"))
    folder = tmp_path / "state.db-snapshots"
    [content] = [it.read_bytes() for it in folder.iterdir()]
    assert b"in-the-snapshot" in content and b"open-sesame" not in content
    assert folder.stat().st_mode & 0o777 == 0o700
    mount = {"host": str(folder), "path": "/s", "access": "read-write"}
    assert "the store" in refusal(opened, client, mounts=[mount])[1]
