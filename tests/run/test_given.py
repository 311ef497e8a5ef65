"""A request's own files, inputs and mounts, in both tiers."""

import base64
import json
from pathlib import Path

import pytest
from serve_client import VALIDATORS_OFF, RpcError


@pytest.fixture(params=["namespaces", "landlock"])
def start(request, serve):
    return lambda config="": serve(f'isolation = "{request.param}"\n{config}')


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    (folder / "sub").mkdir(parents=True)
    (folder / "a.txt").write_text("old")
    (folder / "sub/b.txt").write_text("deep")
    return folder


def file(path, content):
    return {"path": path, "data": base64.b64encode(content).decode()}


def mount(host, access="read-only"):
    """At its own path, which is the same in every tier."""
    return {"host": str(host), "path": str(host), "access": access}


def contents(outcome):
    return {file["path"]: base64.b64decode(file["data"]) for file in outcome["files"]}


def test_files_are_there_at_the_start_and_come_back_only_if_changed(start, data):
    files = [file("in/kept.bin", b"\0\xff"), file("same size", b"old")]
    files.append({"path": "a.txt", "host": str(data / "a.txt")})
    code = """
open('same size', 'r+').write('new')
open('a.txt', 'a').write('er')
open('in/kept.bin', 'rb').read().hex()"""
    client = start()
    outcome = client.execute(code, files=files)
    assert outcome["result"] == "00ff"
    assert contents(outcome) == {"a.txt": b"older", "same size": b"new"}
    assert (data / "a.txt").read_text() == "old"
    assert client.execute("import os\nos.listdir()")["result"] == []


def test_a_large_file_passes_by_the_runners_memory_both_ways(start, tmp_path):
    (tmp_path / "large").write_bytes(b"x" * 100_000_000)
    client = start()
    client.execute("1")

    def peak():
        status = Path(f"/proc/{client.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    before, files = peak(), [{"path": "in", "host": str(tmp_path / "large")}]
    code = "import shutil\nshutil.copy('in', 'out')"
    [saved] = client.execute(code, files=files, output_folder=str(tmp_path / "to"))["files"]
    assert Path(saved["host"]) == tmp_path / "to/out"
    assert Path(saved["host"]).read_bytes() == b"x" * 100_000_000
    assert peak() - before < 30_000_000


def test_inputs_are_variables(start):
    inputs = {"rows": [{"n": 2**80}], "result": "not the result", "größe": 2.0}
    outcome = start().execute("print(rows[0]['n'], größe)", inputs=inputs)
    assert outcome["stdout"] == f"{2**80} 2.0\n" and "result" not in outcome


def test_a_session_keeps_what_it_was_opened_with_and_takes_more(start, data):
    client, upload = start(), data.parent / "upload"
    upload.write_text("mine")
    given = {"files": [{"path": "u", "host": str(upload)}], "inputs": {"n": 1}}
    session = client.request("session.open", mounts=[mount(data)], **given)["session"]
    upload.unlink()
    assert client.execute("import subprocess", session=session)["status"] == "denied"
    first = client.execute(
        f"n += 1\nopen('u').read(), open('{data}/a.txt').read()", session=session
    )
    assert (first["result"], first["files"]) == (["mine", "old"], [])
    more = {"files": [file("u", b"newer")], "inputs": {"m": 40}}
    second = client.execute("n + m, open('u').read()", session=session, **more)
    assert (second["result"], second["files"]) == ([42, "newer"], [])
    assert str(data) in client.request("describe", session=session)["instructions"]
    with pytest.raises(RpcError, match="when it is opened"):
        client.execute("1", session=session, mounts=[mount(data)])


def test_no_other_run_reaches_a_requests_mount(start, data):
    client = start()
    read = f"open('{data}/a.txt').read()"
    waiting = client.start(
        "execute",
        code=f"await echo(value=1)\n{read}",
        tools=[{"name": "echo"}],
        mounts=[mount(data)],
    )
    call = client.receive()
    for _ in range(6):
        assert client.execute(read)["error"]["type"] in ("FileNotFoundError", "PermissionError")
    client.handle(call)
    assert client.wait(waiting)["result"] == "old"


@pytest.mark.parametrize(("access", "on_host"), [("read-write", "new"), ("overlay", "old")])
def test_changes_come_back_and_an_overlay_leaves_the_host_alone(start, data, access, on_host):
    code = """
from pathlib import Path
top = Path(WHERE)
(top / 'a.txt').write_text('new')
(top / 'made').write_text((top / 'sub/b.txt').read_text())
(top / 'sub/b.txt').unlink()""".replace("WHERE", "'../data'")
    given = {"host": str(data), "path": "/data", "access": access}
    outcome = start().execute(code, mounts=[given])
    assert contents(outcome) == {"/data/a.txt": b"new", "/data/made": b"deep"}, outcome["text"]
    assert (data / "a.txt").read_text() == on_host
    assert (data / "sub/b.txt").exists() == (access == "overlay") != (data / "made").exists()


def test_each_run_gets_a_configured_overlay_afresh(start, data):
    client = start(f'mounts = [{{ host = "{data}", path = "/output", access = "overlay" }}]')
    for _ in range(2):
        outcome = client.execute("open('a.txt', 'a').write('er')")
        assert contents(outcome) == {"/output/a.txt": b"older"}
    with pytest.raises(RpcError, match="private working directory"):
        client.execute("1", files=[file("x", b"")])


def test_a_read_only_mount_cannot_be_written(start, data):
    outcome = start().execute(f"open('{data}/a.txt', 'w')", mounts=[mount(data)])
    assert outcome["error"]["type"] in ("OSError", "PermissionError")
    assert "read-only" in outcome["error"]["message"] and (data / "a.txt").read_text() == "old"


def test_a_requests_mounts_pass_the_checks_of_configured_ones(serve, data, python):
    (data / "c.toml").write_text(f'mounts = [{{ host = "{data}/sub", path = "/sub" }}]')
    client = serve(data / "c.toml")
    for given, complaint in [
        (mount("/proc"), "the host's processes"),
        (mount(data / "none"), "No such file"),
        (mount(data / "sub"), "overlaps mount"),
        ({**mount(data / "a.txt"), "path": "/usr/lib/a"}, "which workers need"),
        (mount(data / "c.toml", "read-write"), "would let code change the configuration"),
        (mount(Path(python).parent.parent, "read-write"), "would let code change"),
    ]:
        for method in "execute", "check", "describe", "session.open":
            code = {"code": "1"} if method in ("execute", "check") else {}
            with pytest.raises(RpcError, match=complaint) as refused:
                client.request(method, mounts=[given], **code)
            assert refused.value.code == -32602


def test_bad_files_and_inputs_are_refused_by_name_before_anything_runs(serve, data):
    client = serve("limits.scratch_bytes = 5000\nlimits.result_bytes = 1000")
    for given, complaint in [
        ({"files": [file("/etc/x", b"")]}, '"/etc/x" has an absolute path'),
        ({"files": [file("a/../../x", b"")]}, '"a/../../x" climbs out'),
        ({"files": [file("a", b""), file("./a", b"")]}, '"./a" collides with "a"'),
        ({"files": [file("a/b", b""), file("a", b"")]}, '"a" collides with "a/b"'),
        ({"files": [file("a", bytes(3000)), file("b", bytes(3000))]}, '"b" takes the files past'),
        ({"files": [{"path": "a", "host": str(data)}]}, "not a regular file"),
        ({"files": [{"path": "a", "data": "%"}]}, '"a" is not base64'),
        ({"files": [{"path": "a"}]}, '"a" needs one of'),
        ({"inputs": {"a-b": 1}}, '"a-b" has a name that no variable'),
        ({"inputs": {"class": 1}}, '"class" has a name that no variable'),
        ({"inputs": {"echo": 1}}, '"echo" would hide the tool'),
        ({"inputs": {"call_tool": 1}}, '"call_tool" would hide'),
        ({"inputs": {"big": "x" * 1000}}, '"big" takes the inputs past'),
    ]:
        with pytest.raises(RpcError, match=complaint):
            client.execute("await echo(value=1)", tools=[{"name": "echo"}], **given)
    assert client.seen == []


def test_describe_and_the_policies_hear_of_what_is_given(serve, data, tmp_path):
    (tmp_path / "c.toml").write_text('audit.path = "audit.jsonl"')
    client = serve(tmp_path / "c.toml")
    given = {"files": [file("sales.csv", b"abc")], "inputs": {"rows": [1]}}
    given["mounts"] = [mount(data, "overlay")]
    told = client.request("describe", **given)["instructions"]
    assert '"sales.csv"' in told and "`rows`" in told and "starts empty" not in told
    client.execute("1", **given)
    context = json.loads((tmp_path / "audit.jsonl").read_text())["context"]
    assert context["mounts"] == [{"path": str(data), "writable": True}]


def test_the_command_line_takes_files_and_inputs(codeward, data):
    code = "print(open('a.txt').read(), open('x/c').read(), n + 1)"
    given = ["--file", data / "a.txt", "--file", f"x/c={data}/sub/b.txt", "--input", "n=41"]
    assert codeward("run", "-c", code, *given).stdout == "old deep 42\n"
    assert "not JSON" in codeward("run", "-c", "1", "--input", "n=text").stderr


def test_files_in_the_temporary_folder_and_home_come_back_but_not_caches(start):
    code = """
import os, pathlib, tempfile
pathlib.Path(tempfile.gettempdir(), 'trend.txt').write_text('up')
pathlib.Path('~/notes.txt').expanduser().write_text('home')
os.mkdir(os.path.expanduser('~/.cache'))
pathlib.Path('~/.cache/x').expanduser().write_text('cached')"""
    outcome = start(VALIDATORS_OFF).execute(code)
    assert contents(outcome) == {"/tmp/notes.txt": b"home", "/tmp/trend.txt": b"up"}


def test_an_input_is_an_origin(serve):
    client = serve("""[[policies.rules.settings.rule]]
id = "given"
on = "call"
when = '!("input" in origin.value)'
then = "deny"
message = "only what the caller gave"
""")
    given = {"tools": [{"name": "echo"}], "inputs": {"to": ["ann@example.com"]}}
    assert client.execute("await echo(value=to[0])", **given)["result"] == "ann@example.com"
    refused = client.execute("await echo(value=to[0].upper())", **given)
    assert "only what the caller gave" in refused["error"]["message"]


def test_describe_lists_the_packages_that_are_installed_and_allowed(serve):
    def listed(config=""):
        told = serve(config).request("describe")["instructions"]
        return set(told.partition("Packages: ")[2].partition(". ")[0].split(", "))

    usual = listed()
    assert {"numpy", "pandas", "PIL"} <= usual and not {"pip", "httpx", "torch"} & usual
    changed = listed('policies.imports.settings = { deny = ["pandas"], allow = ["pip", "absent"] }')
    assert changed == usual - {"pandas"} | {"pip"}
