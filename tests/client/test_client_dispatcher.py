"""The client's core, which needs no process: bytes in, events and bytes out."""

import ast
import graphlib
import json
import random
import sys
from pathlib import Path

import codeward
import pytest
from codeward._dispatcher import (
    Ask,
    Broken,
    Dispatcher,
    Exchange,
    Output,
    Response,
    Send,
    Withdrawn,
)
from codeward._host import Host
from codeward._tools import Toolbox


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def call(run, number):
    return line(id=number, method="tool.call", params={"run": run, "name": "f", "arguments": {}})


def withdraw(run, number):
    return line(method="withdraw", params={"run": run, "id": number})


def output(run, text):
    return line(method="output", params={"run": run, "stream": "stdout", "text": text})


@pytest.fixture
def core():
    return Dispatcher()


@pytest.fixture
def run(core):
    exchange = Exchange()
    sent = json.loads(core.open(exchange, "execute", '"code":"1"'))
    assert sent == {"jsonrpc": "2.0", "id": 1, "method": "execute", "params": {"code": "1"}}
    return exchange


def test_a_run_prints_calls_and_ends(core, run):
    printed, ask = core.feed(output(1, "hi") + call(1, 7))
    assert printed == Output(run, "stdout", "hi")
    assert json.loads(ask.answer([2.0])) == {"jsonrpc": "2.0", "id": 7, "result": [2.0]}
    assert core.feed(line(id=1, result=3)) == [Response(run, json.loads(line(id=1, result=3)))]
    assert core.pending == {} and core.cancel(run) == []


def test_a_call_withdrawn_in_the_same_read_is_answered_and_never_starts(core, run):
    started = []
    host = Host(Toolbox().holding({"f": lambda: started.append(1)}))
    kept, dropped, _ = core.feed(call(1, 7) + call(1, 8) + withdraw(1, 8))
    assert "withdrawn" in json.loads(host.answer(dropped))["error"]["message"] and started == []
    assert json.loads(host.answer(kept))["result"] is None and started == [1]


def test_a_yes_after_the_question_has_expired_is_not_sent(core, run):
    question = line(id=4, method="approval.request", params={"run": 1, "reason": "", "code": ""})
    [ask] = core.feed(question)
    assert core.feed(withdraw(1, 4)) == [Withdrawn(ask)]
    assert "result" not in json.loads(ask.answer({"approved": True}))


def test_an_abandoned_run_is_cancelled_and_its_calls_are_refused(core, run):
    [ask] = core.feed(call(1, 7))
    cancellation, withdrawn = core.abandon(run)
    assert json.loads(cancellation.line)["params"] == {"run": 1} and withdrawn == Withdrawn(ask)
    [refusal] = core.feed(output(1, "late") + call(1, 8))
    assert json.loads(refusal.line).keys() == {"jsonrpc", "id", "error"}


def test_the_runner_s_end_leaves_nothing_open(core, run):
    [ask] = core.feed(call(1, 7))
    assert core.end() == ([run], [Withdrawn(ask)]) and core.pending == {}


@pytest.mark.parametrize(
    "garbage",
    [b"", b"{", b"\xff", b"[]", b"{}", b'{"id":[]}', b'{"method":"output","params":1}']
    + [pytest.param(b"[" * 200_000, id="deep")],
)
def test_nothing_after_a_broken_message_is_believed(core, run, garbage):
    before, broken = core.feed(output(1, "kept") + garbage + b"\n" + line(id=1, result=1))
    assert before.text == "kept" and type(broken) is Broken
    assert core.feed(line(id=1, result=1)) == [] and core.end()[0] == [run]


def test_a_notification_of_a_newer_runner_is_passed_over(core, run):
    assert core.feed(line(method="progress", params={"run": 1})) == []


def test_an_integer_is_exact_up_to_4300_digits_and_text_beyond(core, run):
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(640)
    try:
        [response] = core.feed(b'{"id":1,"result":[-1%s,1%s]}\n' % (b"0" * 4299, b"0" * 4300))
    finally:
        sys.set_int_max_str_digits(limit)
    assert response.message["result"] == [-(10**4299), "1" + "0" * 4300]


@pytest.mark.parametrize("seed", range(40))
def test_any_interleaving_answers_each_request_once_and_keeps_runs_apart(core, seed):
    chance = random.Random(seed)
    runs = [Exchange() for _ in range(4)]
    for run in runs:
        core.open(run, "execute", "")
    stream, asked, printed = b"", {}, {run.id: [] for run in runs}
    live = [run.id for run in runs]
    for number in range(100, 220):
        run, kind = chance.choice(live), chance.randrange(30)
        if kind < 12:
            asked[number] = chance.choice([run, run, run, 99])
            stream += call(asked[number], number)
        elif kind < 20 and asked:
            old = chance.choice(list(asked))
            stream += withdraw(asked[old], old)
        elif kind == 20 and len(live) > 1:
            live.remove(run)
            stream += line(id=run, result=run)
        else:
            printed[run].append(f"é\n{number}")
            stream += output(run, printed[run][-1])
    stream += b"".join(line(id=run, result=run) for run in live)

    working, stopped, written, ended = [], [], [], []
    shown = {run.id: [] for run in runs}
    while stream:
        cut = chance.choice([1, 20, 90, 900])
        events, stream = core.feed(stream[:cut]), stream[cut:]
        if chance.random() < 0.01:
            events += core.abandon(chance.choice(runs))
        for event in events:
            if type(event) is Ask:
                assert asked[event.id] == event.exchange.id
                working.append(event)
            elif type(event) is Withdrawn:
                assert event.ask in working and event.ask not in stopped
                stopped.append(event.ask)
            elif type(event) is Send:
                written.append(json.loads(event.line))
            elif type(event) is Output:
                shown[event.exchange.id].append(event.text)
            else:
                assert event.message["result"] == event.exchange.id
                ended.append(event.exchange.id)
        if working and chance.random() < 0.3:
            ask = working.pop(chance.randrange(len(working)))
            written.append(json.loads(ask.answer(True)))
            assert ("error" in written[-1]) == (ask in stopped)

    assert set(working) <= set(stopped)
    written += [json.loads(ask.fail()) for ask in working]
    assert sorted(each["id"] for each in written if "id" in each) == sorted(asked) != []
    assert sorted(ended) == [1, 2, 3, 4] and core.pending == {}
    for run in runs:
        kept = len(shown[run.id]) if run.abandoned else None
        assert shown[run.id] == printed[run.id][:kept] and run.asks == {}


def test_the_package_has_no_import_cycle():
    root = Path(codeward.__file__).parent

    def imported(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                for name in [node.module] if node.module else [each.name for each in node.names]:
                    yield file.parents[node.level - 1] / f"{name}.py"

    graph = {file: set(imported(file)) for file in root.rglob("*.py")}
    assert graph[root / "_dispatcher.py"] == {root / "_protocol.py", root / "_values.py"}
    graphlib.TopologicalSorter(graph).prepare()
