"""Who answered a question and why: in the audit log, and in the code's error."""

import pytest

GUARDED = [{"name": "echo", "requires_approval": True}]
PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'
CALL = "await echo(value=1)"
ABOUT_WHO = ("approved", "approver", "verified", "approver_reason", "expired")


def answer_of(approval):
    return {key: approval[key] for key in ABOUT_WHO if key in approval}


def test_a_clients_name_is_logged_as_a_claim_before_the_call_is_made(audited):
    client = audited(PER_CALL)
    client.approve = lambda _: dict(approved=True, approver="dana", reason="fine", verified=True)
    assert client.execute(CALL, tools=GUARDED)["result"] == 1
    ahead, run = client.records()
    kept = dict(approved=True, approver="dana", verified=False, approver_reason="fine")
    assert answer_of(ahead["approval"]) == answer_of(run["tool_calls"][0]["approval"]) == kept


@pytest.mark.parametrize("config", ["", PER_CALL], ids=["run", "call"])
def test_the_error_tells_a_refusal_and_its_reason_from_an_expiry(audited, config):
    client = audited(f"{config}[limits]\napproval_timeout_seconds = 1\n")
    client.approve = lambda _: dict(approved=False, approver="dana", reason="paid already")
    refused = client.execute(CALL, tools=GUARDED)
    assert refused["error"]["message"].endswith("; it was refused: paid already")
    assert "paid already" in refused["text"] and "dana" not in refused["text"]

    run = client.start("execute", code=CALL, tools=GUARDED)
    assert client.receive()["method"] == "approval.request"
    message = client.wait(run)["error"]["message"]
    assert message.endswith("; the question expired before anybody answered")

    asked = [run["tool_calls"][0] if config else run for run in client.records()]
    assert [answer_of(it["approval"]) for it in asked] == [
        dict(approved=False, approver="dana", verified=False, approver_reason="paid already"),
        dict(approved=False, expired=True),
    ]


def test_odd_answers_are_refused_cut_or_masked(audited):
    client = audited('[env.set]\nKEY = "hunter2-hunter2"\n')

    def ask(**answer):
        client.approve = lambda _: {"approved": True, **answer}
        return client.execute(CALL, tools=GUARDED), client.records()[-1]["approval"]

    outcome, _ = ask(approver={"name": "dana"})
    assert outcome["status"] == "not_approved"
    assert "is not {approved, approver?, reason?}" in outcome["error"]["message"]
    assert answer_of(ask(approver=" ", reason=None)[1]) == {"approved": True}
    assert ask(reason="é" * 100_000)[1]["approver_reason"] == "é" * 2048 + "…"
    assert ask(reason="key hunter2-hunter2")[1]["approver_reason"] == "key __masked__"
