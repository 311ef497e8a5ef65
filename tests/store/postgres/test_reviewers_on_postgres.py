"""Reviewers' questions pass through PostgreSQL as they do through SQLite."""

import contextlib

from mcp_client import Replica
from mcp_review import ECHO, Desk, approver, secret


def test_a_reviewer_answers_paused_and_waiting_runs_of_another_runner(
    codeward, serve, store, tmp_path
):
    server = Replica(codeward, tmp_path, store + approver("dana"), {"dana": secret("dana")})
    with contextlib.closing(server):
        dana, client = Desk(server), serve(f"needs_reviewer = true\n{store}")
        paused = client.execute("await echo(value=1)", tools=ECHO, pause=True)
        question = dana.next()
        assert dana.request(f"/{question['id']}")[1]["code"] == "await echo(value=1)"
        assert (dana.answer(question), dana.answer(question)) == (204, 409)
        assert client.request("resume", paused=paused["paused"], answers=[])["result"] == 1

        for approved, status in [(True, "ok"), (False, "not_approved")]:
            run = client.start("execute", code="await echo(value=2)", tools=ECHO)
            assert dana.answer(dana.next(), approved) == 204
            assert (client.wait(run)["status"], dana.list()) == (status, [])
