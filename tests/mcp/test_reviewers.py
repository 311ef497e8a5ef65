"""Questions that only a reviewer can approve."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp_client import tool_call
from mcp_review import ECHO, Desk, approver, secret
from mcp_tools import PER_CALL
from serve_client import RpcError, wait_until

CALL = "await echo(value=1)"
LARGE = """
[policies.rules]
needs_reviewer = true
[[policies.rules.settings.rule]]
id = "large"
on = "call"
when = "args.value > 100"
then = "ask"
message = "a large value"
"""


@pytest.fixture
def office(replica, store):
    """Starts a server for reviewers. Dana reviews everything; Erin's token is for `more`."""

    def start(more="", erin=""):
        config = more + store + approver("dana") + approver("erin", erin)
        return replica(config, {name: secret(name) for name in ("dana", "erin")})

    return start


@pytest.fixture
def runner(serve, store, tmp_path):
    """Starts `serve` on the same store. Its client would say yes to anything."""

    def start(config=f"needs_reviewer = true\n{PER_CALL}"):
        log = tmp_path / "audit.jsonl"
        (tmp_path / "runner.toml").write_text(f'{config}{store}[audit]\npath = "{log}"\n')
        client = serve(tmp_path / "runner.toml")
        client.approve = lambda request: True
        client.last_run = lambda: json.loads(log.read_text().splitlines()[-1])
        return client

    return start


def resume(client, paused, approved=None):
    answers = [{"id": it["id"], "approved": approved} for it in paused["pending"]]
    return client.request(
        "resume", paused=paused["paused"], answers=answers * (approved is not None)
    )


def methods(client):
    return [message["method"] for message in client.seen]


@pytest.mark.parametrize("asking", ["", PER_CALL], ids=["run", "call"])
def test_a_paused_run_goes_on_after_a_reviewers_yes_and_not_its_callers(office, runner, asking):
    dana, client = Desk(office()), runner(f"needs_reviewer = true\n{asking}")
    paused = client.execute(CALL, tools=ECHO, pause=True)
    assert [question["needs_reviewer"] for question in paused["pending"]] == [True]
    with pytest.raises(RpcError, match="only a reviewer can approve"):
        resume(client, paused, True)
    assert resume(client, paused)["pending"] == paused["pending"] and not client.seen

    question = dana.next()
    assert (question["id"], question["run"]) == (paused["pending"][0]["id"], paused["id"])
    assert dana.answer(question, reason="checked") == 204
    assert (dana.answer(question, False), dana.list()) == (409, [])
    assert resume(client, paused)["result"] == 1 and methods(client) == ["tool.call"]
    run = client.last_run()
    logged = (run["tool_calls"][0] if asking else run)["approval"]
    kept = dict(approver="dana", verified=True, approver_reason="checked", needs_reviewer=True)
    assert kept.items() <= logged.items()


def test_the_caller_may_refuse(office, runner):
    dana, client = Desk(office()), runner()
    paused = client.execute(CALL, tools=ECHO, pause=True)
    question = dana.next()
    assert resume(client, paused, False)["tool_calls"][0]["status"] == "not_approved"
    assert (dana.list(), dana.answer(question), client.seen) == ([], 404, [])


def test_a_run_that_does_not_pause_waits_for_the_reviewer(office, runner):
    dana, client = Desk(office()), runner()
    run = client.start("execute", code=f"print({CALL})\nawait echo(value=2)", tools=ECHO)
    assert dana.answer(dana.next()) == 204
    client.handle(client.receive())
    assert dana.answer(dana.next(), False, reason="once is enough") == 204
    outcome = client.wait(run)
    assert outcome["stdout"] == "1\n" and methods(client) == ["tool.call"]
    assert outcome["error"]["message"].endswith("it was refused: once is enough")

    run = client.start("execute", code=CALL, tools=ECHO)
    dana.next()
    client.request("cancel", run=run)
    assert client.wait(run)["status"] == "cancelled"
    wait_until(lambda: not dana.list())


def test_a_question_that_no_reviewer_answers_expires(runner):
    client = runner("needs_reviewer = true\n[limits]\napproval_timeout_seconds = 0.3\n")
    outcome = client.execute(CALL, tools=ECHO)
    assert (outcome["status"], client.seen) == ("not_approved", [])
    assert "expired" in outcome["error"]["message"]


def test_without_a_store_the_answer_is_no(serve, tmp_path):
    (tmp_path / "file").touch()
    client = serve(f'needs_reviewer = true\n[store]\nurl = "sqlite:{tmp_path}/file/state.db"\n')
    client.approve = lambda request: True
    outcome = client.execute(CALL, tools=ECHO)
    assert (outcome["status"], client.seen) == ("not_approved", [])
    assert "no reviewer could be asked" in outcome["error"]["message"]


def test_a_policy_sends_only_its_own_questions_to_a_reviewer(office, runner):
    dana, client = Desk(office()), runner(PER_CALL + LARGE)
    code = "import asyncio\nawait asyncio.gather(echo(value=1), echo(value=200))"
    paused = client.execute(code, tools=ECHO, pause=True)
    small, large = paused["pending"]
    assert ("needs_reviewer" in small, large["needs_reviewer"]) == (False, True)
    assert dana.next()["rules"] == ["approval/call-needs-approval", "rules/large"]
    assert (dana.request(f"/{small['id']}")[0], dana.answer(small)) == (404, 404)
    assert dana.answer(large) == 204
    assert resume(client, {**paused, "pending": [small]}, True)["result"] == [1, 200]


@pytest.mark.parametrize("asking", ["", PER_CALL], ids=["run", "call"])
def test_a_callers_yes_does_not_count_where_a_reviewer_has_become_needed(office, runner, asking):
    before = runner(asking)
    paused = before.execute(CALL, tools=ECHO, pause=True)
    before.close()
    dana, after = Desk(office()), runner(f"needs_reviewer = true\n{asking}")
    again = resume(after, paused, True)
    assert (again["status"], after.seen) == ("paused", [])
    assert dana.answer(dana.next()) == 204
    assert resume(after, again)["result"] == 1


def test_a_reviewer_sees_only_its_profile_and_labels(office, runner):
    server = office("[profiles.sales]\n", erin='profile = "sales"\nlabels = { tenant = "a" }')
    client = runner("needs_reviewer = true\n[profiles.sales]\n[profiles.other]\n")
    runs = [("sales", "a"), ("sales", "b"), ("other", "a"), (None, "a"), ("sales", None)]
    own, *others = [
        client.execute(
            CALL, tools=ECHO, pause=True, profile=profile, labels={"tenant": name} if name else {}
        )["pending"][0]
        for profile, name in runs
    ]
    dana, erin = Desk(server), Desk(server, "erin")
    assert len(dana.list()) == 5 and erin.next()["id"] == own["id"]
    for other in others:
        assert (erin.request(f"/{other['id']}")[0], erin.answer(other)) == (404, 404)
    assert [erin.answer(own), *map(dana.answer, others)] == [204] * 5


def test_each_role_has_its_own_endpoints(office):
    server = office('[http.tokens.bob]\nfile = "bob"\noperator = true\n')
    statuses = [Desk(server, name).request()[0] for name in ("dana", "alice", "bob", "nobody")]
    assert statuses == [200, 403, 403, 401]
    refused = server.post(tool_call({"code": "1"}), secret("dana"))
    assert (refused.status, refused.read()) == (403, b"an approver's token runs no code\n")
    assert server.get("/operator/runs", Authorization=f"Bearer {secret('dana')}")[0] == 403

    dana = Desk(server)
    for body in [{}, {"approved": "yes"}, {"approved": True, "approver": "erin"}]:
        status, text = dana.request("/1", body)
        assert status == 400 and "{approved, reason?}" in text
    assert (dana.request("?after=x")[0], dana.request("/%00")[0]) == (400, 404)


def test_a_jwt_reviews_its_own_tenants_runs_but_not_its_own(office, issuer, ledger):
    roles = 'labels = { tenant = "org" }\nprofiles = [{ claims = { scope = "review" }, '
    roles += 'role = "approver" }, { claims = {} }]\n'
    server = office(f"needs_reviewer = true\n{ledger.guarded}{issuer.config}{roles}")

    def desk(name, org):
        return Desk(server, issuer.token(sub=name, org=org, scope="review"))

    carol, dave, stranger = desk("carol", "a"), desk("dave", "a"), desk("eve", "b")
    assert server.post(tool_call({"code": "1"}), carol.token).status == 403
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.call, {"code": "await pay(n=1)"}, issuer.token(org="a"))
        question = dave.next()
        assert (question["caller"], carol.list(), stranger.list()) == ("oidc:carol", [], [])
        assert (carol.answer(question), stranger.answer(question)) == (403, 404)
        assert ledger.entries() == [] and dave.answer(question) == 204
        assert call.result()["structuredContent"]["result"] == {"n": 1}


def test_the_command_line_shows_what_is_hidden_and_answers(office, runner, codeward, tmp_path):
    server, client = office(), runner()
    (tmp_path / "token").write_bytes(f"\ufeff{secret('dana')}\r\n".encode())

    def approvals(*args, status=0):
        done = codeward("approvals", *args, "--url", server.url, "--token-file", tmp_path / "token")
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    value = "a\u202eb\u200dc\x1b[2J\nreason: none"
    code = f"# \u2066\u200b\u00ad\x1b[8m\nawait echo(value={ascii(value)})"
    paused = client.execute(code, tools=ECHO, pause=True, labels={"team": "x\ny\u3164"})
    [question] = paused["pending"]
    assert approvals("list").split()[::3][:2] == [question["id"], "echo"]
    text = approvals("show", question["id"])
    assert text.replace("\n", "").isprintable() and text.isascii()
    assert (
        "   1 | # \\u{2066}\\u{200b}\\u{ad}\\u{1b}[8m\n" in text and "team=x\\ny\\u{3164}" in text
    )
    shown = json.loads(approvals("show", question["id"], "--json"))
    assert json.loads(shown["arguments"]) == {"value": value} and shown["arguments"] in text

    approvals("deny", question["id"], "--reason", "odd text")
    assert "answered already" in approvals("approve", question["id"], status=2)
    assert resume(client, paused)["error"]["message"].endswith("refused: odd text")

    code = "import asyncio\nsum(await asyncio.gather(*[echo(value=n) for n in range(150)]))"
    paused = client.execute(code, tools=ECHO, pause=True)
    listed = [json.loads(line)["id"] for line in approvals("list", "--json").splitlines()]
    assert sorted(listed) == sorted(it["id"] for it in paused["pending"]) and len(listed) == 150
    approvals("approve", listed[0])
    assert len(resume(client, paused)["pending"]) == 149

    clear = codeward("approvals", "list", "--url", "http://a.test", env={"CODEWARD_TOKEN": "x"})
    assert clear.returncode == 2 and "https://" in clear.stderr


def swap(client, tmp_path):
    """From now on the runner's questions need a reviewer."""
    config = tmp_path / "runner.toml"
    config.write_text(f"needs_reviewer = true\n{config.read_text()}")
    wait_until(lambda: "reloaded the policies" in client.log())


def test_a_reviewer_who_is_needed_by_the_time_of_the_callers_yes_is_not_passed_by(runner, tmp_path):
    client = runner(PER_CALL)
    assert client.execute(CALL, tools=ECHO)["result"] == 1
    client.approve = lambda request: swap(client, tmp_path) or True
    outcome = client.execute(CALL, tools=ECHO)
    assert outcome["error"]["message"].endswith("a reviewer is needed now")
    assert methods(client).count("tool.call") == 1


def test_a_reviewer_sees_the_code_of_a_session_that_only_its_caller_approved(
    office, runner, tmp_path
):
    dana, client = Desk(office()), runner("")
    session = client.request("session.open")["session"]
    client.execute("earlier = 1", tools=ECHO, session=session)
    swap(client, tmp_path)
    run = client.start("execute", code="earlier", tools=ECHO, session=session)
    question = dana.next()
    assert "earlier = 1" in dana.request(f"/{question['id']}")[1]["code"]
    assert dana.answer(question) == 204 and client.wait(run)["result"] == 1
