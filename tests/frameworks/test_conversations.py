"""The sessions that the adapters keep, without any framework."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from codeward import Runner, Tool, UnknownSession, _conversations
from codeward._conversations import Conversations, off_loop


@pytest.fixture(scope="module")
def runner(settings):
    with Runner(limits={"sessions": 2}, **settings) as it:
        yield it


@pytest.fixture
def talks(runner):
    conversations = Conversations(runner)
    yield conversations
    for name in list(conversations._known):
        conversations.end(name)


def run(talks, name, code, turn=None, state=None, **options):
    return talks.run(name, turn, code, options, state=state)


def test_conversations_never_see_each_other_however_few_sessions_there_are(talks):
    def talk(name):
        reply = run(talks, name, f"seen.append({name!r}); seen", inputs={"seen": []})
        return name, reply.outcome.result

    names = random.Random(18).choices("abcde", k=20)
    with ThreadPoolExecutor(3) as threads:
        for name, seen in threads.map(talk, names):
            assert set(seen) == {name}


def test_without_a_name_nothing_is_kept(talks):
    assert run(talks, None, "x = 1").ok
    assert run(talks, None, "x").outcome.error.type == "NameError"


def test_a_lost_session_is_opened_again_with_its_inputs_and_the_model_is_told(talks, runner):
    state = {}
    assert run(talks, "a", "n += 1; n", state=state, inputs={"n": 1}).outcome.result == 2
    assert run(talks, "a", "n += 1; n", inputs={"n": 1}).outcome.result == 3
    runner.session(id=state["session"]).close()
    again = run(talks, "a", "n", inputs={"n": 1})
    assert again.outcome.result == 1 and "earlier calls are gone" in again.text
    assert "gone" not in run(talks, "a", "n").text


def test_ending_a_conversation_closes_its_session(talks, runner):
    state = {}
    assert run(talks, "a", "x = 1", state=state).ok
    talks.end("a")
    with pytest.raises(UnknownSession):
        runner.session(id=state["session"]).run("x")


def test_stored_state_brings_the_session_only_to_its_own_conversation(talks, runner):
    state = {}
    run(talks, "a", "x = 1", state=state)
    stored, elsewhere = json.dumps(state), Conversations(runner)
    assert run(elsewhere, "a", "x", state=json.loads(stored)).outcome.result == 1
    assert run(elsewhere, "b", "x", state=json.loads(stored)).outcome.error.type == "NameError"
    elsewhere.end("b")


def test_only_real_images_are_for_the_model(talks):
    code = r"""
open('real.png', 'wb').write(b'\x89PNG\r\n\x1a\n...')
open('named.png', 'wb').write(b'text')
open('huge.png', 'wb').write(b'\x89PNG\r\n\x1a\n' + bytes(4_000_000))
open('table.csv', 'w').write('a')"""
    reply = run(talks, None, code)
    assert len(reply.outcome.files) == 4
    assert [file.path for file in reply.images] == ["real.png"]


def test_a_session_gets_only_what_is_new_or_changed(talks):
    read = "open('a').read(), n"
    first = {"files": {"a": b"1"}, "inputs": {"n": 1}}
    assert run(talks, "a", "open('a', 'w').write('mine'); n = 5", **first).ok
    assert run(talks, "a", read, **first).outcome.result == ["mine", 5]
    second = {"files": {"a": b"2"}, "inputs": {"n": 1}}
    assert run(talks, "a", "import subprocess", **second).outcome.status == "denied"
    assert run(talks, "a", read, **second).outcome.result == ["2", 5]


def test_a_mount_that_is_taken_away_is_gone(talks, tmp_path):
    (tmp_path / "a").write_text("secret")
    read = "open('/data/a').read()"
    assert run(talks, "a", read, mounts=[(tmp_path, "/data")]).outcome.result == "secret"
    without = run(talks, "a", read)
    assert without.outcome.error.type == "FileNotFoundError" and "are gone" in without.text


def test_of_two_replicas_the_newer_state_holds(talks, runner):
    state, other = {}, Conversations(runner)
    run(talks, "a", "x = 1", state=state)
    older = dict(state)
    runner.session(id=state["session"]).close()
    run(other, "a", "x = 2", state=state)
    assert run(talks, "a", "x", state=state).outcome.result == 2
    assert run(talks, "a", "x", state=older).outcome.result == 2


def test_the_idlest_make_room_and_only_the_latest_of_them_are_kept(talks, monkeypatch):
    monkeypatch.setattr(_conversations, "_SAVED", 2)
    for name in "abcde":
        assert run(talks, name, f"x = {name!r}; open('f', 'w').write(x)", files={"f": b""}).ok
    assert run(talks, "c", "x + open('f').read()", files={"f": b""}).outcome.result == "cc"
    forgotten = run(talks, "a", "x")
    assert forgotten.outcome.error.type == "NameError" and "are gone" in forgotten.text


def test_closing_deletes_what_was_saved_to_make_room(settings):
    settings = settings | {"limits": {"sessions": 1}}
    talks = Conversations(Runner(**settings))
    assert all(run(talks, name, "x = 1").ok for name in "ab")
    snapshot = talks._known["a"].snapshot
    with Runner(**settings) as other:
        with other.session(snapshot=snapshot) as session:
            assert session.run("x").result == 1
        talks.close()
        assert not other.delete_snapshot(snapshot)


def test_a_paused_run_keeps_its_session_and_the_next_conversation_runs_alone(talks):
    tools = [Tool(lambda: "sent", name="send", requires_approval=True)]
    paused = [run(talks, name, "await send()", tools=tools, pause=True).outcome for name in "ab"]
    alone = run(talks, "c", "6 * 7")
    assert alone.outcome.result == 42 and "ran alone" in alone.text
    for name, outcome in zip("ab", paused, strict=True):
        answers = [{"id": outcome.pending[0].id, "approved": True}]
        assert (
            talks.resume(name, outcome.paused, answers, {"tools": tools}).outcome.result == "sent"
        )


def test_a_run_resumes_on_a_runner_whose_sessions_are_all_taken(settings, talks):
    tools, state = [Tool(lambda: "sent", name="send", requires_approval=True)], {}
    with Runner(**settings) as first:
        earlier = Conversations(first)
        assert run(earlier, "a", "x = 21", state=state).ok
        paused = run(earlier, "a", "await send(); x", state=state, tools=tools, pause=True).outcome
    assert all(run(talks, name, "x = 0").ok for name in "bc")
    answers = [{"id": paused.pending[0].id, "approved": True}]
    resumed = talks.resume("a", paused.paused, answers, {"tools": tools}, state=state)
    assert resumed.ok and resumed.outcome.result == 21
    assert run(talks, "a", "x * 2").outcome.result == 42


def test_cancelling_the_task_stops_the_code_and_keeps_the_session(talks):
    async def talk():
        began = asyncio.Event()

        async def begin():
            began.set()

        def spin(loop, cancel):
            code = "x = 42\nawait begin()\nwhile True: pass"
            replies.append(talks.run("a", 1, code, {"tools": [begin], "cancel": cancel}, loop))
            loop.call_soon_threadsafe(ended.set)

        ended, task = asyncio.Event(), asyncio.create_task(off_loop(spin))
        await began.wait()
        task.cancel()
        await ended.wait()

    replies = []
    asyncio.run(asyncio.wait_for(talk(), 120))
    assert replies[0].outcome.status == "cancelled"
    assert run(talks, "a", "x").outcome.result == 42
