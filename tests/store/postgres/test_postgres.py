"""Replicas on one PostgreSQL, and what happens when they or it fail."""

import contextlib
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from refunds import DAILY, GATHER, NO_STORE, USED_UP, store_at
from serve_client import wait_until
from test_budgets import AUDIT, TestBudgets  # noqa: F401

CONNECTIONS = (
    "FROM pg_stat_activity WHERE application_name = 'codeward' AND datname = current_database()"
)
RUNS, CALLS, AMOUNT = 8, 50, 3


@pytest.mark.parametrize("has_rule", [True, False])
def test_two_replicas_with_one_killed_under_load_pass_the_limit_only_without_the_rule(
    shop, has_rule
):
    lost, kept = shop(DAILY * has_rule), shop(DAILY * has_rule)
    is_busy = threading.Event()

    def pay_and_die(amount):
        lost.paid.append(amount)
        if len(lost.paid) == 20:
            is_busy.set()
        if len(lost.paid) == 60:
            lost.client.process.kill()
        return True

    def load(replica):
        runs = [replica.start(GATHER.format(amount=AMOUNT, calls=CALLS)) for _ in range(RUNS)]
        return [replica.client.wait(run) for run in runs]

    lost.client.handlers["refund"] = pay_and_die
    with ThreadPoolExecutor() as pool:
        dying = pool.submit(load, lost)
        assert is_busy.wait(120)
        outcomes = load(kept)
        assert dying.exception() is not None
    assert lost.client.process.wait() == -signal.SIGKILL
    # Calls that it had sent before it died would have been made too.
    with contextlib.suppress(AssertionError):
        while not lost.client._inbox.empty():
            message = lost.client.receive()
            lost.paid += [AMOUNT] * (message.get("method") == "tool.call")
    paid = sum(lost.paid + kept.paid)
    assert len(lost.paid) >= 60 and kept.paid
    if not has_rule:
        assert paid > 1000
        return
    assert paid <= 1000
    assert {found["rule"] for it in outcomes for found in it["findings"]} == {"daily-refunds"}
    assert USED_UP in kept.refund(AMOUNT)


def test_a_frozen_replica_loses_its_lock(shop, postgres):
    frozen, other = shop(DAILY.replace("1000", "1000000")), shop(DAILY.replace("1000", "1000000"))
    frozen.start(GATHER.format(amount=1, calls=60))
    for _ in range(15):
        frozen.start(GATHER.format(amount=1, calls=60))

    def freeze_with_the_lock():
        os.kill(frozen.client.process.pid, signal.SIGSTOP)
        held = postgres.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted")
        if held == "0":
            os.kill(frozen.client.process.pid, signal.SIGCONT)
        return held != "0"

    frozen.next_request("tool.call")
    try:
        wait_until(freeze_with_the_lock)
        wait_until(lambda: other.refund(1) is True, 60)
    finally:
        frozen.client.process.kill()


def test_rules_that_take_two_budgets_in_opposite_orders_stay_exact(shop):
    other = DAILY.replace("daily-refunds", "second")
    shops = [shop(DAILY + other), shop(other + DAILY, name="other.toml")]

    def load(one):
        return one.run(GATHER.format(amount=100, calls=8))["result"]

    with ThreadPoolExecutor() as pool:
        made = sum(pool.map(load, shops))
    assert 0 < made <= 10
    assert shops[0].has_left(1000 - 100 * made)


def test_an_outage_denies_only_what_needs_the_store_and_heals(shop, postgres):
    one = shop()
    assert postgres.sql(f"SELECT count(*) {CONNECTIONS}") == "0"
    assert one.refund(600) is True
    postgres.stop()
    try:
        assert NO_STORE in one.refund(1)
        assert one.run("await echo(value=1)")["result"] == 1
        assert shop().run("await echo(value=2)")["result"] == 2
    finally:
        postgres.start()
    wait_until(lambda: one.refund(0) is True)
    assert one.has_left(400)


def test_a_connection_that_was_cut_costs_no_call(shop, postgres):
    one = shop()
    assert one.refund(600) is True
    assert postgres.sql(f"SELECT pg_terminate_backend(pid, 60000) {CONNECTIONS}") == "t"
    assert one.has_left(400)


def test_a_server_that_never_answers_is_not_waited_for_by_each_call(shop, postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        one = shop(store=store_at(postgres.url(address=f"127.0.0.1:{silent.getsockname()[1]}")))
        outcome = one.run(GATHER.format(amount=1, calls=50))
    assert (outcome["status"], outcome["result"]) == ("ok", 0)
    wait_until(lambda: "did not answer within" in one.client.log())


def test_a_newer_format_is_refused_by_name(shop, postgres):
    assert shop().refund(1) is True
    assert postgres.sql("UPDATE codeward_format SET format = 3 WHERE format = 2") == "UPDATE 1"
    one = shop()
    assert NO_STORE in one.refund(1)
    wait_until(lambda: "the store has format 3" in one.client.log())


def test_once_the_tables_exist_a_role_needs_no_right_to_create(shop, postgres):
    assert shop().refund(600) is True
    postgres.sql(
        "CREATE ROLE clerk LOGIN PASSWORD 'p'; GRANT SELECT ON codeward_format TO clerk; "
        "GRANT SELECT, INSERT, UPDATE, DELETE ON codeward_charges TO clerk"
    )
    assert shop(store=store_at(postgres.url(login="clerk:p"))).has_left(400)


def test_lapsed_rows_are_deleted(shop, postgres):
    assert shop().refund(1) is True
    postgres.sql("INSERT INTO codeward_charges SELECT 'old', n, n, 1 FROM generate_series(1, 99) n")
    assert shop().refund(1, tenant="globex") is True
    assert postgres.sql("SELECT count(*) FROM codeward_charges") == "2"


@pytest.mark.parametrize("is_right", [True, False])
@pytest.mark.parametrize("given_by", ["url", "variable"])
def test_a_password_is_shown_nowhere(shop, codeward, postgres, tmp_path, given_by, is_right):
    password = postgres.password + "!" * (not is_right)
    env = {"CODEWARD_LOG": "trace", "BOOKS": password}
    table = store_at(postgres.url(login=f"shop:{password}"))
    if given_by == "variable":
        table = store_at(postgres.url(login="shop"), 'password_variable = "BOOKS"')
    one = shop(AUDIT + DAILY, table, env=env)
    outcome = one.run("await refund(amount=1)")
    assert (outcome["status"] == "ok") == is_right
    config = tmp_path / "codeward.toml"
    doctor = codeward("doctor", "--json", "--config", config, env=env)
    config.write_text(config.read_text().replace("shop", "other", 1))
    wait_until(lambda: "store.url" in one.client.log())
    one.client.close()
    assert wait_until(lambda: is_right or "password authentication failed" in one.client.log())
    shown = [str(outcome), one.client.log(), (tmp_path / "audit.jsonl").read_text(), doctor.stdout]
    assert all(shown) and not any(postgres.password in text for text in [*shown, doctor.stderr])


def test_a_socket_in_a_folder(shop, postgres):
    url = f"postgres://shop@/{postgres.database}?host={postgres.folder}&port={postgres.port}"
    assert shop(store=store_at(url)).has_left(1000)


@pytest.mark.parametrize(
    ("query", "system_trusts", "is_encrypted"),
    [("", False, "f"), ("?sslrootcert=ca.pem", False, "t"), ("?sslmode=require", True, "t")],
)
def test_tls_is_used_if_the_url_asks(shop, postgres, tmp_path, query, system_trusts, is_encrypted):
    saved = postgres.certificate.read_text()
    (tmp_path / "ca.pem").write_text(saved, "utf-8-sig", newline="\r\n")
    env = {"SSL_CERT_FILE": str(postgres.certificate)} if system_trusts else {}
    assert shop(store=store_at(postgres.url(query)), env=env).refund(1) is True
    encrypted = f"SELECT ssl FROM pg_stat_ssl WHERE pid IN (SELECT pid {CONNECTIONS})"
    assert postgres.sql(encrypted) == is_encrypted


@pytest.mark.parametrize("fault", ["issuer", "name"])
def test_a_certificate_that_does_not_verify_is_refused(shop, postgres, fault):
    url = postgres.url("?sslmode=require")
    if fault == "name":
        query = f"?sslrootcert={postgres.certificate}&hostaddr=127.0.0.1"
        url = postgres.url(query, address=f"localhost:{postgres.port}")
    one = shop(store=store_at(url))
    assert NO_STORE in one.refund(1)
    wait_until(lambda: "invalid peer certificate" in one.client.log())
