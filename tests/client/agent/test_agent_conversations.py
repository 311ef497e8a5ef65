"""Each conversation has its own session, files and mounts."""

import asyncio
import json

import pytest
from agent_framework import AgentSession
from codeward import Mount
from scripted_agent import Script, agent_with, converse, ok


def last(surface, code, session):
    return converse(surface, code, session=session).results[-1].result


def test_variables_last_for_one_conversation_and_reach_no_other(make):
    surface, ann, bo = make(), AgentSession(session_id="ann"), AgentSession()
    converse(surface, "x = 6", "open('x.txt', 'w').write('7')", session=ann)
    ann = AgentSession.from_dict(json.loads(json.dumps(ann.to_dict())))
    assert last(surface, "x * int(open('x.txt').read())", ann) == ok("42")
    for other in (bo, AgentSession(session_id="ann")):
        assert "NameError" in last(surface, "x", other)
    asyncio.run(surface.end_conversation(ann))
    assert "NameError" in last(surface, "x", ann)


def test_a_conversation_goes_on_after_a_restart_if_sessions_are_saved(make, with_store):
    store, session = with_store["store"] | {"save_sessions": True}, AgentSession()
    first = make(store=store)
    converse(first, "x = 6", session=session)
    first.close()
    session = AgentSession.from_dict(json.loads(json.dumps(session.to_dict())))
    assert last(make(store=store), "x * 7", session) == ok("42")


def test_more_conversations_than_sessions_keep_their_variables(provider):
    surface, sessions = provider(limits={"sessions": 1}), [AgentSession() for _ in range(3)]
    for number, session in enumerate(sessions):
        converse(surface, f"x = {number}", session=session)
    assert [last(surface, "x", each) for each in sessions] == [ok(n) for n in range(3)]


def test_without_sessions_each_call_starts_afresh(make):
    assert "NameError" in converse(make(sessions=False), "x = 6", "x").results[1].result


def test_a_run_without_a_session_keeps_its_variables_and_then_frees_its_worker(provider):
    surface, model = provider(limits={"sessions": 1}), Script("x = 6", "x * 7")

    async def main():
        await agent_with(surface, model).run("go")

    asyncio.run(main())
    assert model.results[1].result == ok("42")
    assert surface._conversations.runner.session().run("1").ok


@pytest.mark.parametrize("sessions", [True, False])
def test_files_inputs_and_mounts_differ_for_each_conversation(make, tmp_path, sessions):
    for user in ("ann", "bo"):
        (tmp_path / user).mkdir()
        (tmp_path / user / "home.txt").write_text(f"{user} lives here")

    async def given(session):
        user = session.session_id
        return {
            "files": {f"{user}.csv": user.encode()},
            "inputs": {"user": user},
            "mounts": [Mount(tmp_path / user, str(tmp_path / user))],
        }

    surface = make(for_conversation=given, sessions=sessions)
    for user, other in [("ann", "bo"), ("bo", "ann")]:
        programs = [
            f"[user, open('{user}.csv').read(), open('{tmp_path / user}/home.txt').read()]",
            f"open('{other}.csv')",
            f"open('{tmp_path / other}/home.txt')",
        ]
        own, *others = converse(surface, *programs, session=AgentSession(session_id=user)).results
        assert own.result == ok(f'["{user}","{user}","{user} lives here"]')
        assert all("status: error" in each.result and "[Errno" in each.result for each in others)


def test_the_model_is_told_of_a_conversation_s_files(provider):
    model = converse(provider(for_conversation=lambda _: {"files": {"upload-7.csv": b"1"}}))
    assert "upload-7.csv" in model.options["instructions"] + model.options["tools"][0].description


def test_a_later_upload_arrives_and_a_revoked_mount_is_gone(make, tmp_path):
    (tmp_path / "a.txt").write_text("mounted")
    given = {"files": {"1.txt": b"one"}, "mounts": [Mount(tmp_path, str(tmp_path))]}
    surface, session = make(for_conversation=lambda _: given), AgentSession()
    read = f"open('{tmp_path}/a.txt').read()"
    assert last(surface, f"open('1.txt', 'w').write('edited')\nx = {read}", session).startswith(
        "status: ok"
    )
    given["files"]["2.txt"] = b"two"
    assert "status: denied" in last(surface, "import subprocess", session)
    code = "[x, open('1.txt').read(), open('2.txt').read()]"
    assert last(surface, code, session) == ok('["mounted","edited","two"]')
    del given["mounts"]
    assert "[Errno" in last(surface, read, session)


def test_a_misspelt_key_is_named(provider):
    with pytest.raises(TypeError, match="for_conversation gave 'file'"):
        converse(provider(for_conversation=lambda _: {"file": {}}))
