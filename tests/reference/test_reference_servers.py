"""The official reference servers, as the tools of code."""

import base64
import contextlib


def value_of(runner, code):
    outcome = runner.execute(code)
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


@contextlib.contextmanager
def everything_on_http(reference, port=0):
    command = [reference.node, "--import=./loopback.js", reference.script("everything")]
    with reference.start(*command, "streamableHttp", PORT=str(port)) as server:
        try:
            yield int(next(line for line in server.stdout if line.startswith("port ")).split()[1])
        finally:
            server.kill()


def test_everything(serve, reference):
    runner = serve(reference.table("all", reference.node, reference.script("everything"), N="7"))
    assert value_of(runner, "await echo('hi')") == "Echo: hi"
    assert value_of(runner, "(await call_tool('get-env'))['N']") == "7"
    weather = value_of(runner, "await call_tool('get-structured-content', location='Chicago')")
    assert weather.keys() == {"temperature", "conditions", "humidity"}
    [picture] = runner.execute("await call_tool('get-tiny-image')")["files"]
    assert base64.b64decode(picture["data"]).startswith(b"\x89PNG")
    wrong = runner.execute("await echo('a')\nawait call_tool('get-sum', a=1, b='2')")
    assert wrong["tool_calls"] == [] and 'b: "2" is not of type "number"' in wrong["text"]
    assert "has a fault" not in runner.log()


def test_everything_is_called_again_after_a_restart(serve, reference):
    with everything_on_http(reference) as port:
        runner = serve(f'[tools.mcp.all]\nurl = "http://127.0.0.1:{port}/mcp"')
        assert value_of(runner, "await echo('before')") == "Echo: before"
    with everything_on_http(reference, port):
        assert value_of(runner, "await echo('after')") == "Echo: after"


def test_filesystem(serve, reference):
    folder = reference.folder()
    runner = serve(reference.table("files", reference.node, reference.script("filesystem"), folder))
    code = f"await write_file(path='{folder}/a.json', content='[1]')\n"
    code += f"await read_text_file(path='{folder}/a.json')"
    assert value_of(runner, code) == {"content": "[1]"}
    assert (folder / "a.json").stat().st_uid == folder.stat().st_uid != 0
    assert "ENOENT" in runner.execute(f"await read_text_file(path='{folder}/b')")["text"]
    found = runner.request("find_tools", query="rename a file")["text"]
    assert "async def move_file(*, source: str, destination: str)" in found


def test_git(serve, reference):
    folder = reference.folder()
    reference.run("git", "init", "--quiet", folder)
    (folder / "a.txt").write_text("a")
    command = [reference.python, "-m", "mcp_server_git", "--repository", folder]
    runner = serve(reference.table("git", *command, PYTHONPATH=reference.programs / ".python"))
    code = f"""
repo = {str(folder)!r}
await git_add(repo_path=repo, files=['a.txt'])
await git_commit(repo_path=repo, message='First one')
await git_log(repo_path=repo, max_count=1)"""
    wrong = runner.execute(code.replace("message=", "mesage="))
    assert 'did you mean "message"' in wrong["text"]
    assert reference.run("git", "-C", folder, "status", "--short") == "?? a.txt\n"
    assert "First one" in str(value_of(runner, code))
    assert reference.run("git", "-C", folder, "log", "--format=%s") == "First one\n"
