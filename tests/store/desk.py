"""A client whose tools keep a ledger, for runs that pause."""

import pytest
from serve_client import RpcError

TOOLS = [{"name": "look"}, {"name": "refund", "requires_approval": True}]
PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'
NOT_PAUSED, INVALID, BUSY = -32005, -32602, -32002


def yes(outcome, **more):
    return [{"id": question["id"], "approved": True, **more} for question in outcome["pending"]]


def asked(outcome):
    assert outcome["status"] == "paused", outcome
    return [question.get("arguments") for question in outcome["pending"]]


def refusal(act):
    with pytest.raises(RpcError) as caught:
        act()
    return caught.value.code, str(caught.value)


class Desk:
    """`ledger` has each call that reached a tool. A tool answers with its place there."""

    def __init__(self, client, ledger):
        self.client, self.ledger = client, ledger
        for tool in TOOLS:
            client.handlers[tool["name"]] = lambda name=tool["name"], **it: self._call(name, it)

    def _call(self, name, arguments):
        self.ledger.append((name, arguments))
        return len(self.ledger)

    def run(self, code, **params):
        return self.client.execute(code, **{"tools": TOOLS, "pause": True, **params})

    def start_resume(self, outcome, answers=None, **params):
        answers = yes(outcome) if answers is None else answers
        return self.client.start("resume", paused=outcome["paused"], answers=answers, **params)

    def resume(self, outcome, answers=None, **params):
        return self.client.wait(self.start_resume(outcome, answers, **params))

    def streamed(self):
        return "".join(it["params"]["text"] for it in self.client.seen if it["method"] == "output")

    def kill(self):
        self.client.process.kill()
        self.client.process.wait()
