"""Budgets through the real binary. The `postgres` folder runs all of these again."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from refunds import DAILY, GATHER, USED_UP
from serve_client import wait_until

ASK_ABOUT_700 = """
[[policies.rules.settings.rule]]
id = "suspect"
on = "call"
when = 'tool == "refund" && args.amount == 700'
then = "ask"
message = "a suspect refund"
"""
AUDIT = '[audit]\npath = "audit.jsonl"\n'


def command_tool(description=""):
    argv = json.dumps([sys.executable, "-I", "-S", "-c", "print('true')"])
    return f'[tools.command.refund]\nargv = {argv}\ndescription = "{description}"\n'


class TestBudgets:
    def test_a_total_holds_across_runs_and_restarts_for_each_tenant(self, shop):
        first = shop()
        assert first.refund(600) is True
        assert USED_UP in first.refund(400.01)
        first.client.close()
        second = shop()
        assert second.has_left(400)
        assert first.paid + second.paid == [600, 400]
        for tenant in ("globex", "acme\0", "'; DROP TABLE codeward_charges; --", "é" * 128):
            assert second.has_left(1000, tenant=tenant)

    @pytest.mark.parametrize(("config", "paid"), [(DAILY, 994), ("", 2 * 4 * 25 * 7)])
    def test_gather_runs_and_runners_together_pass_it_only_without_the_rule(
        self, shop, config, paid
    ):
        def load(one):
            runs = [one.start(GATHER.format(amount=7, calls=25)) for _ in range(4)]
            return sum(one.client.wait(run)["result"] for run in runs)

        shops = [shop(config), shop(config)]
        with ThreadPoolExecutor() as pool:
            assert 7 * sum(pool.map(load, shops)) == paid
        assert sum(shops[0].paid + shops[1].paid) == paid

    def test_commands_that_start_together_on_an_empty_store(self, codeward, store, state, tmp_path):
        config = tmp_path / "codeward.toml"
        config.write_text(store + DAILY.replace("labels.tenant", "'all'") + command_tool())

        def run(_):
            code = "await refund(amount=300)"
            return codeward("run", "--config", config, "-c", code, env=state)

        with ThreadPoolExecutor(8) as pool:
            refused = [ended for ended in pool.map(run, range(8)) if ended.returncode != 0]
        assert [USED_UP in ended.stderr for ended in refused] == [True] * 5, refused

    @pytest.mark.parametrize("amount", [-1, "5", None, [1], 1e300])
    def test_a_negative_or_malformed_amount_denies_and_changes_nothing(self, shop, amount):
        one = shop()
        assert one.refund(100) is True
        assert "was denied" in one.refund(amount)
        assert one.has_left(900)

    def test_the_window_slides(self, shop):
        one = shop(DAILY.replace('"24h"', '"1s"'))
        assert one.refund(1000) is True
        wait_until(lambda: one.refund(1000) is True)
        assert one.paid == [1000, 1000]

    def test_a_question_holds_its_charge_and_a_no_gives_it_back(self, shop):
        one = shop(DAILY + ASK_ABOUT_700)
        run = one.start("await refund(amount=700)")
        question = one.next_request("approval.request")
        assert USED_UP in one.refund(301)
        one.client.send(id=question["id"], result={"approved": False})
        assert one.client.wait(run)["tool_calls"][0]["status"] == "not_approved"
        assert one.has_left(1000)

    def test_a_yes_charges_once(self, shop):
        one = shop(DAILY + ASK_ABOUT_700)
        one.client.approve = lambda _: True
        assert one.refund(700) is True
        assert one.client.seen[0]["params"]["arguments"] == {"amount": 700}
        assert one.has_left(300)

    def test_a_late_yes_does_not_spend_room_that_another_call_has_taken(self, shop):
        one = shop(DAILY.replace('"24h"', '"2s"') + ASK_ABOUT_700)
        run = one.start("await refund(amount=700)")
        question = one.next_request("approval.request")

        def take_the_room():
            before = time.monotonic()
            return one.refund(1000) is True and before

        taken = wait_until(take_the_room)
        one.client.send(id=question["id"], result={"approved": True})
        outcome = one.client.wait(run)
        # A host that stalls for a whole window makes room again.
        assert time.monotonic() - taken >= 2 or USED_UP in outcome["error"]["message"]

    def test_a_budget_that_comes_into_force_during_a_question_is_charged(
        self, shop, store, tmp_path
    ):
        one = shop(ASK_ABOUT_700)
        run = one.start("await refund(amount=700)")
        question = one.next_request("approval.request")
        (tmp_path / "codeward.toml").write_text(store + ASK_ABOUT_700 + DAILY)
        wait_until(lambda: one.refund(-1) is not True)
        one.client.send(id=question["id"], result={"approved": True})
        assert one.client.wait(run)["status"] == "ok"
        assert one.has_left(300)

    def test_a_call_that_a_person_lets_past_the_limit_counts(self, shop):
        one = shop(DAILY.replace('"deny"', '"ask"'))
        one.client.approve = lambda _: True
        assert one.refund(1001) is True
        one.client.approve = lambda _: False
        assert "was not approved" in one.refund(1)

    @pytest.mark.parametrize("ending", ["cancel", "end of input"])
    def test_a_run_that_ends_during_a_question_gives_the_charge_back(self, shop, ending):
        one = shop(DAILY + ASK_ABOUT_700)
        run = one.start("await refund(amount=700)")
        one.next_request("approval.request")
        if ending == "cancel":
            one.client.request("cancel", run=run)
            assert one.client.wait(run)["status"] == "cancelled"
        one.client.close()
        assert shop().has_left(1000)

    def test_runs_cancelled_at_any_moment_are_charged_for_the_calls_that_started(self, shop):
        one = shop()
        for _ in range(10):
            run = one.start("while True:\n    await refund(amount=1)")
            one.client.handle(one.next_request("tool.call"))
            one.client.request("cancel", run=run)
            assert one.client.wait(run)["status"] == "cancelled"
        one.client.close()
        started = sum(sent["method"] == "tool.call" for sent in one.client.seen)
        assert shop().has_left(1000 - started)

    @pytest.mark.parametrize("change", ["", command_tool("changed")])
    def test_a_call_whose_tool_is_withdrawn_gives_the_charge_back(
        self, shop, store, tmp_path, change
    ):
        one = shop(DAILY + command_tool("original"))
        run = one.start("await echo(value=1)\nawait refund(amount=700)", tools=[{"name": "echo"}])
        call = one.next_request("tool.call")
        (tmp_path / "codeward.toml").write_text(store + DAILY + change)
        wait_until(lambda: "original" not in json.dumps(one.client.request("describe")))
        one.client.handle(call)
        assert "was not called" in one.client.wait(run)["error"]["message"]
        assert shop(name="other.toml").has_left(1000)

    def test_arguments_that_the_host_refuses_before_a_question_give_the_charge_back(self, shop):
        one = shop(DAILY + ASK_ABOUT_700)
        tools = [{"name": "refund", "checks_arguments": True}]
        run = one.start("await refund(amount=700)", tools=tools)
        check = one.next_request("tool.check")
        one.client.send(id=check["id"], error={"code": 1, "message": "no such order"})
        assert "no such order" in one.client.wait(run)["error"]["message"]
        assert one.has_left(1000)

    def test_a_call_that_another_rule_denies_is_not_charged(self, shop):
        one = shop(DAILY + ASK_ABOUT_700.replace('"ask"', '"deny"'))
        assert "a suspect refund" in one.refund(700)
        assert one.has_left(1000)

    @pytest.mark.parametrize("ending", ["error", "cancel", "kill"])
    def test_a_call_in_doubt_keeps_its_charge(self, shop, ending):
        one = shop()
        run = one.start("await refund(amount=700)")
        call = one.next_request("tool.call")
        if ending == "error":
            one.client.send(id=call["id"], error={"code": 1, "message": "the bank hung up"})
        elif ending == "cancel":
            one.client.request("cancel", run=run)
        else:
            one.client.process.kill()
        one.client.close()
        assert shop().has_left(300)

    def test_a_monitored_budget_denies_nothing_and_keeps_its_total(self, shop):
        watching = shop('[policies.rules]\nmode = "monitor"\n' + DAILY)
        assert watching.refund(700) is True
        outcome = watching.run("await refund(amount=700)")
        assert (outcome["status"], outcome["findings"][0]["rule"]) == ("ok", "daily-refunds")
        assert shop(name="other.toml").has_left(300)

    def test_check_and_replay_charge_nothing(self, shop, codeward, state, tmp_path):
        one = shop(AUDIT + DAILY)
        assert one.refund(600) is True
        assert USED_UP in one.refund(600)
        code, labels = "await refund(amount=100)", {"tenant": "acme"}
        assert one.client.check(code, tools=[{"name": "refund"}], labels=labels)["status"] == "ok"
        log, config = tmp_path / "audit.jsonl", tmp_path / "codeward.toml"
        replayed = codeward("policy", "replay", log, "--config", config, "--json", env=state)
        assert replayed.returncode == 0, replayed.stdout + replayed.stderr
        assert '"millionths":600000000' in log.read_text()
        assert one.has_left(400)
