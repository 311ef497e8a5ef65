"""Runs, checks, output and options."""

import json
import random
import threading

import pytest
from codeward import InvalidRequest, Mount, Runner, StartError


def test_an_outcome_has_the_result_and_both_streams(runner):
    outcome = runner.run("import sys\nprint('é ☃')\nprint('oh', file=sys.stderr)\n6 * 7")
    assert (outcome.status, outcome.ok, outcome.result) == ("ok", True, 42)
    assert (outcome.stdout, outcome.stderr, outcome.error) == ("é ☃\n", "oh\n", None)
    assert json.loads(json.dumps(outcome.to_dict()))["result"] == 42


def test_a_failure_is_an_outcome(runner):
    outcome = runner.run("print('before')\n1 / 0")
    assert (outcome.status, outcome.stdout) == ("error", "before\n")
    assert (outcome.error.type, outcome.error.line) == ("ZeroDivisionError", 2)


def test_run_and_check_give_the_same_findings(runner):
    code = "x = 1\nimport subprocess"
    outcome, verdict = runner.run(code), runner.check(code)
    assert outcome.status == verdict.status == "denied"
    assert outcome.findings == verdict.findings
    assert (verdict.findings[0].policy, verdict.findings[0].line) == ("imports", 2)
    assert runner.check("1 +").error.type == "SyntaxError"


def test_files_come_back_as_bytes_or_with_a_reason(start):
    code = "open('a.png', 'wb').write(bytes([0, 255]))\nopen('big.txt', 'w').write('x' * 99)"
    files = {file.path: file for file in start(limits={"file_bytes": 10}).run(code).files}
    assert (files["a.png"].data, files["a.png"].media_type) == (b"\0\xff", "image/png")
    assert (files["big.txt"].data, files["big.txt"].size) == (None, 99)
    assert files["big.txt"].omitted


def test_an_outcome_has_its_id_in_the_audit_log_and_text_for_a_model(start, tmp_path):
    runner = start(audit={"path": tmp_path / "audit.jsonl"}, limits={"text_chars": 2000})
    outcome = runner.run("print('x' * 9000)\n1 / 0")
    assert "ZeroDivisionError" in outcome.text and len(outcome.text) <= 2000
    assert outcome.id and f'"{outcome.id}"' in (tmp_path / "audit.jsonl").read_text()


def test_an_output_folder_takes_files_of_any_size(start, tmp_path, monkeypatch):
    runner = start(limits={"file_bytes": 10})
    monkeypatch.chdir(tmp_path)
    [file] = runner.run("open('big.txt', 'w').write('x' * 99)", output_folder="out").files
    assert (file.data, file.omitted, file.host) == (None, None, str(tmp_path / "out/big.txt"))
    assert (tmp_path / "out/big.txt").read_text() == "x" * 99


def test_output_arrives_while_the_code_runs(runner):
    chunks, arrived = [], threading.Event()

    def on_output(stream, text):
        chunks.append((stream, text))
        arrived.set()

    def seen() -> bool:
        return arrived.wait(20)

    code = "print('first')\nok = await seen()\nfor n in range(500): print(n)\nok"
    outcome = runner.run(code, tools=[seen], on_output=on_output)
    assert outcome.result is True
    assert {stream for stream, _ in chunks} == {"stdout"}
    assert "".join(text for _, text in chunks) == outcome.stdout


def test_a_faulty_output_callback_raises_and_ends_the_run(start):
    runner = start(limits={"concurrent_runs": 1, "timeout_seconds": 600})
    with pytest.raises(ZeroDivisionError):
        runner.run("print(1, flush=True)\nwhile True: pass", on_output=lambda *_: 1 / 0)
    assert runner.run("2").result == 2


def test_messages_larger_than_a_pipe_cross_both_ways(runner):
    def shout(text: str) -> str:
        return text.upper()

    outcome = runner.run("await shout(text='é' * 1_500_000)", tools=[shout])
    assert outcome.result == "É" * 1_500_000


@pytest.mark.parametrize("code", [b"1", None, "'\ud800'"])
def test_code_that_is_not_text_is_refused(runner, code):
    with pytest.raises(InvalidRequest):
        runner.run(code)
    assert runner.run("1").ok


def test_a_misspelt_keyword_is_refused(runner):
    with pytest.raises(TypeError, match="timeout"):
        runner.run("1", timeout=1)
    with pytest.raises(TypeError, match="'preloads'.*preload"):
        Runner(preloads=["json"])


def test_options_stand_in_for_the_file(start, tmp_path, monkeypatch):
    (tmp_path / "dätä set").mkdir()
    (tmp_path / "dätä set" / "in.txt").write_text("mounted")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOWN", "yes")
    monkeypatch.setenv("HIDDEN", "no")
    runner = start(
        env={"pass": ["SHOWN"]},
        mounts=[Mount("dätä set", "/input")],
        working_directory="/input",
        limits={"stdout_bytes": 3},
        policies={"imports": {"settings": {"deny": ["random"]}}},
        audit={"path": "audit.jsonl"},
        configured_tools={"command": {"same": {"argv": ["cat"]}}},
    )
    code = """
import os
print("too long")
[open("in.txt").read(), os.getenv("SHOWN"), os.getenv("HIDDEN"), await same(a=1)]
"""
    outcome = runner.run(code, labels={"team": "billing"})
    assert outcome.result == ["mounted", "yes", None, {"a": 1}]
    assert (outcome.stdout, outcome.stdout_truncated) == ("too", True)
    assert runner.run("import random").status == "denied"
    assert "billing" in (tmp_path / "audit.jsonl").read_text()


def test_any_text_survives_as_an_option(start):
    chance = random.Random(6)
    alphabet = "\"'\\\n\r\t\x01\x1b\x7f\x85 =#{}[]$é\u2028\ufeff😀"
    values = {f"V{n}": "".join(chance.choices(alphabet, k=40)) for n in range(50)}
    outcome = start(env={"set": values}).run("import os\ndict(os.environ)")
    assert values.items() <= outcome.result.items()


def test_a_file_and_mounts_combine(start, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "in.txt").write_text("mounted")
    config = tmp_path / "codeward.toml"
    config.write_text('working_directory = "/input"\n[env]\nset = { A = "b" }\n')
    runner = start(config=config, mounts=[Mount(tmp_path / "data", "/input")])
    assert runner.run("import os\nos.getenv('A') + open('in.txt').read()").result == "bmounted"
    with pytest.raises(ValueError, match="limits"):
        start(config=config, limits={"timeout_seconds": 1})
    monkeypatch.setenv("CODEWARD_CONFIG", str(config))
    with pytest.raises(ValueError, match="CODEWARD_CONFIG"):
        start(limits={"timeout_seconds": 1})


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"limits": {"timeout_secs": 1}}, "timeout_seconds"),
        ({"limits": {"timeout_seconds": -1}}, "timeout_seconds"),
        ({"python": "/no/such/python"}, "/no/such/python"),
        ({"binary": "/no/such/codeward"}, "/no/such/codeward"),
        ({"preload": ["no_such_module"]}, "no_such_module"),
        ({"mounts": [Mount("/no/such/folder", "/input")]}, "/no/such/folder"),
    ],
)
def test_a_bad_option_is_named_at_the_start(start, given, named):
    with pytest.raises(StartError, match=named):
        start(**given)
