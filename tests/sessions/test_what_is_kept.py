"""What a snapshot keeps, and that it names all that it does not."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from saving import copy, ok, opened, save

_, *PARTS = re.split(r"^=== (.*)\n", Path(__file__).with_name("kept.txt").read_text(), flags=re.M)
CASES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
PYTHON = os.environ.get("CODEWARD_TEST_PYTHON", sys.executable)
if subprocess.run([PYTHON, "-c", "type Alias = int"], capture_output=True).returncode:
    CASES = {title: case for title, case in CASES.items() if not title.endswith("(3.12)")}


# They differ in where the files are.
IN_EACH_TIER = pytest.mark.parametrize("shared", ["kernel", "landlock", "process"], indirect=True)


@pytest.mark.parametrize("title", [title for title in CASES if title != "files"])
def test_a_restored_session_is_like_the_one_that_was_saved(shared, title):
    before, after = CASES[title].split("---\n")
    session = opened(shared, *before.split("+++\n"))
    restored = copy(shared, session)
    for it in session, restored, copy(shared, restored):
        outcome = shared.execute(after, session=it, end_session=True)
        assert (outcome["status"], outcome.get("left_out")) == ("ok", None), outcome["text"]


@IN_EACH_TIER
def test_files_are_kept(shared):
    test_a_restored_session_is_like_the_one_that_was_saved(shared, "files")


LOSSES = """
import asyncio, sqlite3, threading
class Stubborn:
    def __reduce__(self): raise SystemExit
shared = [1]
numbers, file, database = (n for n in shared), open("f", "w"), sqlite3.connect(":memory:")
mixed, stubborn, held = [shared, "first seen here", numbers], Stubborn(), threading.Lock()
after = [shared, "first seen here"]
def uses(stream=numbers): pass
held.acquire()
"""


def test_exactly_what_cannot_be_kept_is_named_and_the_model_is_told_once(shared):
    session = opened(shared, LOSSES)
    lost = ["database", "file", "held", "mixed", "numbers", "stubborn", "uses"]
    restored = copy(shared, session, lost)
    first = shared.execute("[after, after[0] is shared, 'mixed' in globals()]", session=restored)
    assert first["result"] == [[[1], "first seen here"], True, False]
    assert first["left_out"] == lost and ", ".join(lost) in first["text"]
    assert "left_out" not in shared.execute("1", session=restored)
    assert ok(shared, session, "next(numbers)") == 1


def test_a_long_list_of_losses_ends_in_a_count(shared):
    session = opened(
        shared, "globals().update({f'{n:03}' * 99: (_ for _ in ()) for n in range(600)})"
    )
    rest, *names = save(shared, session)["left_out"]
    assert (len(names), names[1], rest) == (500, "001" * 50, "(and 100 more)")


def test_what_is_no_variable_is_named_too(shared):
    code = """
import asyncio, atexit, os, threading
stop = threading.Event()
threading.Thread(target=lambda: stop.wait(), daemon=True).start()
asyncio.get_event_loop().create_task(asyncio.sleep(1000))
atexit.register(lambda: None)
await asyncio.sleep(0)
"""
    left_out = save(shared, opened(shared, code))["left_out"]
    assert left_out == ["(exit handlers)", "(running threads)", "(unfinished tasks)", "stop"]


def test_what_fails_only_as_it_is_loaded_takes_nothing_else_with_it(shared):
    code = """
import numpy as np
class Brittle:
    def __getstate__(self): return "state"
    def __setstate__(self, state): raise OSError
class Plain: pass
child, good = Plain(), np.ones(2)
parent = [child, good, {"deep": (Brittle(),)}]
child.parent = parent
holder, after = {"parent": parent}, [good, Plain(), np.zeros(2), "deep"]
"""
    restored = copy(shared, opened(shared, code))
    outcome = shared.execute("after[0] is good, after[2].sum(), after[3]", session=restored)
    assert outcome["left_out"] == ["child", "holder", "parent"]
    assert outcome["result"] == [True, 0, "deep"]


def test_tools_are_those_of_each_call(shared):
    echo = [{"name": "echo"}]
    code = "say, any_tool = echo, call_tool\nasync def twice(x): return 2 * await echo(value=x)"
    restored = copy(shared, opened(shared, code, tools=echo))
    calls = "[await say(value=1), await any_tool('echo', value=2), await twice(3)]"
    assert ok(shared, restored, calls, tools=echo) == [1, 2, 6]
    assert shared.execute("await say(value=1)", session=restored)["error"]["type"] == "ToolError"


def test_a_helper_module_keeps_its_state_and_does_not_run_again(shared):
    helper = "open('runs', 'a').write('x')\nseen = []\nclass Row: pass\nlazy = (n for n in ())\n"
    helper += "def note(x):\n    seen.append(x)\n    return 1 / x\n"
    files = [{"path": "kit/__init__.py", "text": ""}, {"path": "kit/notes.py", "text": helper}]
    code = "import kit.notes\nfrom kit.notes import note, Row\nrow = Row()\nnote(1)"
    restored = copy(shared, opened(shared, code, files=files), ["kit.notes.lazy"])
    code = "from kit import notes\nnote(2)\nnotes.seen, type(row) is notes.Row, open('runs').read()"
    assert ok(shared, restored, code) == [[1, 2], True, "x"]
    assert "return 1 / x" in shared.execute("note(0)", session=restored)["error"]["traceback"]


def test_tracebacks_show_the_earlier_calls(shared):
    restored = copy(shared, opened(shared, "1", "def fail():\n    return 1 / 0"))
    traceback = shared.execute("fail()", session=restored)["error"]["traceback"]
    assert '"<code 3>", line 1' in traceback and '"<code 2>", line 2' in traceback
    assert "return 1 / 0" in traceback


def test_a_session_that_has_run_nothing_keeps_what_it_was_given(shared):
    for files in [], [{"path": "a", "text": "old"}]:
        snapshot = save(shared, opened(shared, files=files, inputs={"x": 1, "y": 2}))["snapshot"]
        more = {"files": [{"path": "b", "text": "new"}], "inputs": {"y": 3}}
        code = "import os\nx, y, len(os.listdir())"
        outcome = shared.execute(code, session=opened(shared, snapshot=snapshot, **more))
        assert (outcome["result"], outcome["files"]) == ([1, 3, 1 + len(files)], [])


@IN_EACH_TIER
def test_an_overlay_keeps_its_changes_and_a_mount_is_not_copied(shared, tmp_path):
    for name in "overlay/same", "overlay/changed", "overlay/gone/inner", "output/old":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("host")
    mounts = [
        {"host": str(tmp_path / "overlay"), "path": "/data", "access": "overlay"},
        {"host": str(tmp_path / "output"), "path": "/tmp/shared", "access": "read-write"},
    ]
    code = """
import pathlib, shutil
data, mount = pathlib.Path("../data"), pathlib.Path("../tmp/shared")
(data / "changed").write_text("code"), (data / "new").write_text("code")
shutil.rmtree(data / "gone")
"""
    snapshot = save(shared, opened(shared, code, mounts=mounts))["snapshot"]
    (tmp_path / "output/old").write_text("later")
    code = "{it.name: it.read_text() for it in [*data.iterdir(), *mount.iterdir()]}"
    outcome = shared.execute(code, session=opened(shared, snapshot=snapshot))
    assert outcome["result"] == {"same": "host", "changed": "code", "new": "code", "old": "later"}
    assert outcome["files"] == [] and (tmp_path / "overlay/changed").read_text() == "host"
    without = opened(shared, snapshot=snapshot, mounts=mounts[1:])
    assert shared.execute("1", session=without)["left_out"] == ["(the file /data)"]


GRAPH = """
import random
class Node: pass
def shape(*roots):
    numbers, pending, found = {}, list(roots), []
    while pending:
        it = pending.pop()
        found.append((type(it).__name__, numbers.get(id(it))))
        if id(it) not in numbers:
            numbers[id(it)] = len(numbers)
            pending += parts(it)
    return found
def parts(it):
    if isinstance(it, dict): return list(it.values())
    return it if isinstance(it, list) else list(getattr(it, "__dict__", {}).values())
def build(seed):
    chance = random.Random(seed)
    nodes = [chance.choice([list, dict, Node])() for _ in range(30)]
    for key in range(30):
        holder, part = chance.choice(nodes), chance.choice(nodes + [(n for n in ())] * 2)
        if isinstance(holder, list): holder.append(part)
        else: getattr(holder, "__dict__", holder)[f"k{key}"] = part
    globals().update({f"v{at}": node for at, node in enumerate(nodes)})
    return [f"v{at}" for at, node in enumerate(nodes) if "generator" in dict(shape(node))]
"""


def test_any_graph_keeps_its_shape_but_for_the_variables_that_lead_to_a_generator(shared):
    session = opened(shared, GRAPH)
    for seed in random.Random(1).sample(range(1000), 12):
        lost = sorted(ok(shared, session, f"build({seed})"))
        kept = ", ".join(f"v{at}" for at in range(30) if f"v{at}" not in lost)
        restored = copy(shared, session, lost)
        again = ok(shared, restored, f"shape({kept})", end_session=True)
        assert again == ok(shared, session, f"shape({kept})") != []
