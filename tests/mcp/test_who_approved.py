"""Who answered an elicitation, and why."""

import json

from mcp_client import answering
from mcp_tools import PER_CALL


def test_the_approver_is_the_caller_unless_the_form_claims_a_name(replica, ledger):
    server = replica(f'{PER_CALL}{ledger.guarded}[audit]\npath = "audit.jsonl"\n')
    call = {"code": "await pay(amount=1)"}

    def answer(**form):
        again = answering(server.call(call))
        for response in again["inputResponses"].values():
            response["content"] = form
        outcome = server.call(call, **again)["structuredContent"]
        run = json.loads((server.folder / "audit.jsonl").read_text().splitlines()[-1])
        return outcome, run["tool_calls"][0]["approval"]

    outcome, logged = answer(approved=True)
    assert (outcome["status"], logged["approver"], logged["verified"]) == ("ok", "alice", True)
    outcome, logged = answer(approved=False, approver="bob", reason="too late")
    assert outcome["error"]["message"].endswith("it was refused: too late")
    assert (logged["approver"], logged["verified"]) == ("bob", False)
    assert ledger.entries() == [{"amount": 1}]
