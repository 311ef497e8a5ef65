"""Policies change under a running server."""

import hashlib
import itertools
import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serve_client import wait_until

BUILT = Path(__file__).parent.parent.parent / "runner/src/policy/builtin"
TEAM = '[policies.team]\ncomponent = "team.wasm"\n'


def denying(module):
    return f'[policies.imports]\nsettings = {{ deny = ["{module}"] }}\n'


def denies(client, code):
    return client.check(code)["status"] == "denied"


def logged(client, text):
    return [json.loads(line) for line in client.log().splitlines() if text in line]


def rename_over(path, data):
    path.with_suffix(".next").write_bytes(data)
    path.with_suffix(".next").replace(path)


@pytest.mark.parametrize("write", [Path.write_bytes, rename_over])
def test_a_changed_configuration_applies_and_a_broken_one_does_not(serve, tmp_path, write):
    config = tmp_path / "codeward.toml"
    config.write_text(denying("math"))
    client = serve(config)
    assert not denies(client, "import random")
    write(config, denying("random").encode())
    wait_until(lambda: denies(client, "import random"))
    write(config, b"[policies.imports]\nsetings = {}\n")
    [report] = wait_until(lambda: logged(client, "reload failed"))
    assert "line 2" in report["error"] and "`settings`" in report["error"]
    assert denies(client, "import random")


def test_a_config_map_is_followed_through_its_links(serve, tmp_path):
    def publish(version, component):
        (tmp_path / version).mkdir()
        (tmp_path / version / "codeward.toml").write_text(
            TEAM + '[policies.reflection]\nmode = "off"\n'
        )
        shutil.copy(BUILT / component, tmp_path / version / "team.wasm")
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("..1", "environ.wasm")
    for name in ("codeward.toml", "team.wasm"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    client = serve(tmp_path / "codeward.toml")
    assert not denies(client, "eval('1')")
    publish("..2", "reflection.wasm")
    shutil.rmtree(tmp_path / "..1")
    wait_until(lambda: denies(client, "eval('1')"))


def test_a_pinned_component_is_not_replaced(serve, tmp_path):
    shutil.copy(BUILT / "environ.wasm", tmp_path / "team.wasm")
    pin = hashlib.sha256((tmp_path / "team.wasm").read_bytes()).hexdigest()
    (tmp_path / "codeward.toml").write_text(f'{TEAM}sha256 = "{pin}"\n')
    client = serve(tmp_path / "codeward.toml")
    assert not denies(client, "1")
    shutil.copy(BUILT / "reflection.wasm", tmp_path / "team.wasm")
    wait_until(lambda: logged(client, "pin"))
    assert [found["policy"] for found in client.check("eval('1')")["findings"]] == ["reflection"]


def as_vim_does(path, data):
    path.rename(path.with_suffix(".toml~"))
    path.write_bytes(data)
    path.with_suffix(".toml~").unlink()


@pytest.mark.parametrize("write", [Path.write_bytes, as_vim_does])
@pytest.mark.parametrize("head", ["", "[limits]\ntimeout_seconds = 20\n"])
def test_deleting_the_last_policy_applies(serve, tmp_path, write, head):
    config = tmp_path / "codeward.toml"
    config.write_text(head + denying("random"))
    client = serve(config)
    assert denies(client, "import random")
    write(config, head.encode())
    wait_until(lambda: not denies(client, "import random"))


def test_a_file_does_not_apply_until_its_writer_has_closed_it(serve, tmp_path):
    config = tmp_path / "codeward.toml"
    config.write_text(denying("random"))
    client = serve(config)
    assert denies(client, "import random")
    with config.open("w") as writer:
        print("[limits]", file=writer, flush=True)
        client.process.send_signal(signal.SIGHUP)
        wait_until(lambda: logged(client, "still open for writing"))
        assert denies(client, "import random")
        writer.write(denying("math"))
    wait_until(lambda: denies(client, "import math"))


def test_a_key_that_needs_a_restart_is_reported_and_flags_are_not(serve, tmp_path):
    config = tmp_path / "codeward.toml"
    config.write_text("")
    client = serve(config, "--env", "A=1")
    assert not denies(client, "import random")
    config.write_text("[limits]\ntimeout_seconds = 1\n" + denying("random"))
    [report] = wait_until(lambda: logged(client, "restart"))
    assert report["keys"] == "limits.timeout_seconds"
    wait_until(lambda: denies(client, "import random"))


def test_a_reload_cannot_take_a_policy_from_where_code_writes(serve, tmp_path):
    (tmp_path / "work").mkdir()
    shutil.copy(BUILT / "environ.wasm", tmp_path / "work/team.wasm")
    config = tmp_path / "codeward.toml"
    config.write_text("")
    client = serve(config, "--mount", f"{tmp_path / 'work'}:/output:rw")
    assert not denies(client, "1")
    config.write_text(TEAM.replace("team.wasm", "work/team.wasm"))
    [report] = wait_until(lambda: logged(client, "reload failed"))
    assert "read-write" in report["error"]


def test_a_piped_configuration_survives_a_hangup(serve):
    reader, writer = os.pipe()
    os.write(writer, denying("random").encode())
    os.close(writer)
    client = serve(Path(f"/dev/fd/{reader}"), pass_fds=[reader])
    os.close(reader)
    assert denies(client, "import random")
    client.process.send_signal(signal.SIGHUP)
    wait_until(lambda: logged(client, "reloaded"))
    assert denies(client, "import random")


def test_200_swaps_under_load_lose_no_run_and_each_decision_sees_one_set(audited, tmp_path):
    # Each set has a generation, in the names of two validators and in what the approver asks.
    def policies(generation):
        monitor = f'component = {json.dumps(str(BUILT / "reflection.wasm"))}\nmode = "monitor"\n'
        return (
            '[policies.reflection]\nmode = "off"\n'
            f"[policies.first-{generation}]\n{monitor}[policies.last-{generation}]\n{monitor}"
            f'[policies.approval]\nsettings = {{ per_call = ["tool_{generation % 2}"] }}\n'
        )

    def swap():
        for generation in range(1, 201):
            text = f'[audit]\npath = "audit.jsonl"\n{policies(generation)}'
            rename_over(client.config, text.encode())
            client.process.send_signal(signal.SIGHUP)
            wait_until(lambda wanted=generation: wanted in generations or done, seconds=60)

    client = audited(policies(0))
    client.handlers = {"tool_0": time.time, "tool_1": time.time}
    client.approve = lambda request: True
    tools = [{"name": name} for name in client.handlers]
    code = "await tool_0()\nawait tool_1()\neval('{}')"
    generations, numbers, done = set(), itertools.count(), False

    questions = {}

    def start():
        number = next(numbers)
        return number, client.start("execute", code=code.format(number), tools=tools)

    running = [start() for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        swapping = pool.submit(swap)
        try:
            while running:
                number, run = running.pop(0)
                outcome = client.wait(run)
                assert (outcome["status"], outcome["result"]) == ("ok", number)
                first, last = sorted(found["policy"] for found in outcome["findings"])
                generation = int(first.removeprefix("first-"))
                assert last == f"last-{generation}"
                asked = [
                    message["params"]["tool"]
                    for message in client.seen
                    if message["method"] == "approval.request" and message["params"]["run"] == run
                ]
                questions[outcome["id"]] = generation, asked
                client.seen = [seen for seen in client.seen if seen["params"]["run"] != run]
                generations.add(generation)
                if not swapping.done():
                    running.append(start())
        finally:
            done = True
        swapping.result()

    assert generations == set(range(201))
    runs = [record for record in client.records() if record["kind"] == "run"]
    assert len(runs) == next(numbers)
    for record in runs:
        judges = {policy["name"] for policy in record["policies"]}
        assert {found["policy"] for found in record["findings"]} < judges
        generation, asked = questions[record["id"]]
        later = [call["policies"] for call in record["tool_calls"] if "policies" in call]
        assert later or asked == [f"tool_{generation % 2}"]
        for swapped in later:
            first, last = (int(policy["name"].split("-")[1]) for policy in swapped[-2:])
            assert first == last >= generation
