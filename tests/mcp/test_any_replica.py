"""With a shared store, any replica can take the answer to `input_required`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult
from mcp_client import answering, tool_call
from mcp_review import Desk, approver, secret
from mcp_tools import PER_CALL
from serve_client import wait_until

TWICE = {"code": "await note(n=0)\nprint('once')\nawait pay(n=1)\nawait pay(n=2)"}
PAY = {"code": "await pay(n=1)"}


@pytest.fixture
def member(replica, ledger, store):
    """Starts one more replica on this test's store."""

    def start(more=""):
        config = more + PER_CALL + ledger.guarded + store + approver("dana")
        return replica(config, {"dana": secret("dana")})

    return start


def paid(ledger):
    return [entry["n"] for entry in ledger.entries()]


@pytest.mark.parametrize("loss", ["terminate", "kill"])
def test_each_round_goes_to_another_replica_and_no_tool_runs_twice(member, ledger, loss):
    first, second = member(), member()
    yes = answering(first.call(TWICE))
    asked = second.call(TWICE, **yes)
    assert paid(ledger) == [0, 1]
    # An answer that is sent again approves nothing further.
    assert first.call(TWICE, **yes)["inputRequests"] == asked["inputRequests"]
    for server in (first, second):
        getattr(server.process, loss)()
        server.process.wait(timeout=60)

    restarted = member()
    outcome = restarted.call(TWICE, **answering(asked))["structuredContent"]
    assert (outcome["stdout"], outcome["result"], paid(ledger)) == ("once\n", {"n": 2}, [0, 1, 2])
    assert "no such call" in restarted.call(TWICE, **answering(asked))["message"]


def test_only_its_own_caller_and_code_can_answer(member, ledger):
    first, second = member(), member()
    yes = answering(first.call(PAY))
    for server in (first, second):
        assert "no such call" in server.call(PAY, "bob", **yes)["message"]
        assert "no such call" in server.call(TWICE, **yes)["message"]
    bobs = answering(second.call(PAY, "bob"))
    crossed = second.call(PAY, "bob", **{**bobs, "inputResponses": yes["inputResponses"]})
    assert "no open question" in crossed["content"][0]["text"] and paid(ledger) == []
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda it: it.call(PAY, **yes), [first, second] * 2))
    assert sum("structuredContent" in answer for answer in answers) == 1 and paid(ledger) == [1]


def test_a_run_that_asks_nothing_leaves_the_store_alone(member, tmp_path):
    server = member()
    assert server.call({"code": "await note(n=0)"})["structuredContent"]["status"] == "ok"
    assert not (tmp_path / "state.db").exists()
    assert "inputRequests" in server.call(PAY) and (tmp_path / "state.db").exists()


def test_a_late_yes_is_an_expiry(member, ledger):
    server = member("[limits]\napproval_timeout_seconds = 0.2\n")
    yes = answering(server.call(PAY))
    time.sleep(0.3)
    outcome = server.call(PAY, **yes)["structuredContent"]
    assert "expired" in outcome["error"]["message"] and paid(ledger) == []


def test_code_cannot_keep_asking_reviewers_who_do_not_answer(member):
    server = member("needs_reviewer = true\n[limits]\napproval_timeout_seconds = 0.3\n")
    code = "for n in range(9):\n try: await pay()\n except Exception as error: print(error)"
    lines = server.call({"code": code})["structuredContent"]["stdout"].splitlines()
    assert "the question expired" in lines[0] and "nobody was asked" in lines[8]


def test_a_wait_for_a_reviewer_outlasts_its_replica_but_not_its_caller(member, ledger):
    first, second = member("needs_reviewer = true\n"), member("needs_reviewer = true\n")
    dana, waiting = Desk(second), first.send(tool_call(PAY))
    question = dana.next()
    first.process.terminate()
    handed_on = json.load(waiting.getresponse())["result"]
    assert (handed_on["resultType"], "inputRequests" in handed_on) == ("input_required", False)

    own_yes = answering({**handed_on, "inputRequests": [question["id"]]})
    assert "only a reviewer" in second.call(PAY, **own_yes)["content"][0]["text"]
    assert paid(ledger) == [] and dana.answer(question) == 204
    outcome = second.call(PAY, requestState=handed_on["requestState"])["structuredContent"]
    assert outcome["result"] == {"n": 1}

    waiting = second.send(tool_call(PAY))
    dana.next()
    waiting.close()
    wait_until(lambda: not dana.list())
    assert paid(ledger) == [1]


@pytest.mark.anyio
async def test_the_official_client_answers_gathered_calls_in_one_round(
    codeward, ledger, store, tmp_path
):
    async def agree(context, params):
        return ElicitResult(action="accept", content={"approved": True})

    (tmp_path / "codeward.toml").write_text(PER_CALL + ledger.guarded + store)
    arguments = ["mcp", "--config", str(tmp_path / "codeward.toml")]
    server = StdioServerParameters(command=codeward.path, args=arguments, env=codeward.env)
    code = "import asyncio\nlen(await asyncio.gather(*[pay(n=n) for n in range(12)]))"
    async with Client(server, elicitation_callback=agree, input_required_max_rounds=1) as client:
        result = await client.call_tool("execute_code", {"code": code})
    assert result.structured_content["result"] == 12 and sorted(paid(ledger)) == list(range(12))
