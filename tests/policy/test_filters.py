"""Nothing gets round a filter, on its way to the code or to the caller."""

import base64
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from serve_client import wait_until

CARD, MARK = "4111111111111111", "[redacted]"
REDACT = '[policies.redact]\nsettings = { kinds = ["card"] }\n'
ANSWERS_ONLY = '[policies.redact]\nsettings = { kinds = ["card"], outcome = false }\n'
# The number is not in the code, which the audit log keeps.
MAKE = "card = '4' + '1' * 15\n"
EVERYWHERE = f"""{MAKE}import sys
print(card)
print('on', card, file=sys.stderr)
open(card + '.txt', 'w').write('a ' + card)
"""
TOOLS = [{"name": "fetch"}]


def streamed(client, name="stdout"):
    sent = [it["params"] for it in client.seen if it["method"] == "output"]
    return "".join(it["text"] for it in sent if it["stream"] == name)


def contents(outcome):
    def read(file):
        if "host" in file:
            return Path(file["host"]).read_bytes()
        return base64.b64decode(file["data"]) if "data" in file else file["omitted"]

    return {file["path"]: read(file) for file in outcome["files"]}


@pytest.fixture(params=["returned", "saved"])
def folder(request, tmp_path):
    return {"output_folder": str(tmp_path / "out")} if request.param == "saved" else {}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(CARD.encode())


@pytest.fixture
def every_kind_of_tool(tmp_path):
    """A configuration, and calls whose answers or errors hold the number."""
    site = HTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    url, reply = f"http://127.0.0.1:{site.server_port}/", [{"type": "text", "text": f"a {CARD}"}]
    listed = [
        {"name": name, "inputSchema": {"type": "object"}, "reply": {"content": reply, **more}}
        for name, more in [("says", {}), ("fails", {"isError": True})]
    ]
    (tmp_path / "tools.json").write_text(json.dumps(listed))
    server = Path(__file__).parents[1] / "tools/scripted_server.py"
    programs = {
        "command.prints": ["-c", f"print({CARD})"],
        "command.exits": ["-c", f"exit('no {CARD}')"],
        "mcp.server": [str(server), str(tmp_path / "tools.json")],
    }
    config = f'[[tools.http.site.allow]]\nurl = "{url}"\n'
    for name, arguments in programs.items():
        config += f"[tools.{name}]\nargv = {json.dumps([sys.executable, *arguments])}\n"
    config += 'allow = ["says", "fails"]\n'
    calls = ["fetch()", "fetch(fail=1)", "prints()", "exits()", "says()", "fails()"]
    yield config, [*calls, f"site(url={url!r})"]
    site.shutdown()


def test_the_code_never_sees_what_is_hidden_in_an_answer_or_an_error(serve, every_kind_of_tool):
    config, calls = every_kind_of_tool
    for policy, expected in [("", CARD), (ANSWERS_ONLY, MARK)]:
        client = serve(config + policy)
        client.handlers["fetch"] = lambda fail=0: int(f"bad {CARD}") if fail else CARD
        for call in calls:
            code = f"try:\n seen = await {call}\nexcept Exception as e:\n seen = e\nstr(seen)[::-1]"
            outcome = client.execute(code, tools=TOOLS)
            seen = outcome["result"][::-1]
            assert expected in seen and (CARD in seen) == (not policy), call
            assert [it["line"] for it in outcome["findings"]] == [2] * bool(policy)


def test_only_the_named_tools_are_filtered(serve):
    client = serve(ANSWERS_ONLY.replace("outcome", 'tools = ["f*"], outcome'))
    client.handlers["fetch"] = lambda: CARD
    code = f"[await fetch(), await echo(value='{CARD}')]"
    assert client.execute(code, tools=[*TOOLS, {"name": "echo"}])["result"] == [MARK, CARD]


@pytest.mark.parametrize(
    "last", ["{card: int(card)}", "raise type('E' + card, (KeyError,), {})(card)"]
)
def test_no_part_of_the_outcome_or_the_log_holds_it(serve, tmp_path, folder, last):
    log = tmp_path / "audit.jsonl"
    client = serve(f"{REDACT}[audit]\npath = {json.dumps(str(log))}\n")
    outcome = client.execute(EVERYWHERE + last, stream=True, **folder)
    assert (outcome["stdout"], outcome["stderr"]) == (f"{MARK}\n", f"on {MARK}\n")
    assert (streamed(client), streamed(client, "stderr")) == (f"{MARK}\n", f"on {MARK}\n")
    assert contents(outcome) == {f"{MARK}.txt": f"a {MARK}".encode()}
    assert outcome["files"][0]["size"] == len(f"a {MARK}")
    if "raise" in last:
        assert outcome["error"]["traceback"].endswith(f"E{MARK}: '{MARK}'\n")
    else:
        assert (outcome["status"], outcome["result"]) == ("ok", {MARK: MARK})
    assert CARD not in json.dumps(outcome) + log.read_text() + client.log()
    assert "changed stdout: it held a card number [redact/card]" in outcome["text"]
    assert json.loads(log.read_text())["findings"] == outcome["findings"]
    assert len(outcome["findings"]) == 5
    assert json.dumps(serve().execute(EVERYWHERE + last)).count(CARD) >= 8


def test_monitor_mode_reports_and_changes_nothing(serve, folder):
    client = serve(REDACT + 'mode = "monitor"\n')
    # The tool is called only once the first line has been streamed.
    code = f"{EVERYWHERE}sys.stdout.flush()\nawait fetch()"
    run = client.start("execute", code=code, tools=TOOLS, stream=True, **folder)
    early = []
    while not any(it["method"] == "output" and it["params"]["stream"] == "stdout" for it in early):
        early.append(client.receive())
    client.handlers["fetch"] = lambda: CARD
    for message in early:
        client.handle(message)
    outcome = client.wait(run)
    assert (outcome["result"], outcome["stdout"], streamed(client)) == (CARD, *[f"{CARD}\n"] * 2)
    assert contents(outcome) == {f"{CARD}.txt": f"a {CARD}".encode()}
    notes = [
        (it["enforced"], it["message"].startswith("would change")) for it in outcome["findings"]
    ]
    assert notes == [(False, True)] * 6


def test_a_number_that_is_written_in_pieces(serve):
    client = serve(REDACT)
    code = f"{MAKE}import time\nfor c in card:\n print(c, end='', flush=True)\n time.sleep(0.005)\n"
    assert client.execute(code, stream=True)["stdout"] == streamed(client) == MARK
    late = client.execute(code + "time.sleep(60)", timeout_seconds=2)
    assert (late["status"], late["stdout"]) == ("timeout", MARK)


@pytest.mark.parametrize(
    "limit, lines", [(100, 50), (1000, 500), (1000, 90_000), (600_000, 200_000)]
)
def test_no_piece_is_left_where_a_stream_is_cut(serve, limit, lines):
    limits = f"[limits]\nstdout_bytes = {limit}\n"
    client, plain, pieces = serve(limits + REDACT), serve(limits), 0
    for shift in range(0, 17, 3):
        code = f"{MAKE}print('x' * {shift} + (card + ',') * {lines} + 'x' * {shift})"
        client.seen.clear()
        outcome = client.execute(code, stream=True)
        kept = outcome["stdout"]
        assert outcome["stdout_truncated"] and kept == streamed(client) and MARK in kept
        assert limit * 0.9 < len(json.dumps(kept)) - 2 <= limit
        assert not any(c.isdigit() for line in kept.split("\n") if "cut" not in line for c in line)
        pieces += "11" in plain.execute(code)["stdout"].replace(CARD, "")
    assert pieces


def test_no_piece_is_left_where_an_error_is_clipped(serve):
    client = serve(REDACT)
    for shift in range(0, 17, 3):
        code = f"{MAKE}edge = 'x' * {4985 + shift}\n"
        code += "raise ValueError(edge + (card + ',') * 9000 + edge)"
        error = client.execute(code)["error"]
        for part in (error["message"], error["traceback"].rpartition("ValueError: ")[2]):
            assert "xxx" in part and " [...] " in part and not any(map(str.isdigit, part))


def test_files_of_each_sort(serve, folder):
    code = f"""{MAKE}
open(card + '.csv', 'w').write('one')
open('5555555555554444.csv', 'w').write('two')
open('data.json', 'w').write('{{"card": %s}}' % card)
open('windows.csv', 'w', encoding='utf-8-sig', newline='').write(card + '\\r\\n')
open('old.csv', 'w', encoding='latin-1').write('é' + card)
open('clean.csv', 'w', encoding='latin-1').write('é')
open('image.png', 'wb').write(b'\\x89PNG\\0' + card.encode() * 1000)
"""
    found = contents(serve(REDACT).execute(code, **folder))
    assert {found.pop(f"{MARK}.csv"), found.pop(f"{MARK}-2.csv")} == {b"one", b"two"}
    assert found == {
        "data.json": b'{"card": "[redacted]"}',
        "windows.csv": b"\xef\xbb\xbf[redacted]\r\n",
        "old.csv": "a filter would change it, which needs it to be UTF-8",
        "clean.csv": b"\xe9",
        "image.png": b"\x89PNG\0" + CARD.encode() * 1000,
    }


def test_large_texts_are_filtered_or_refused_by_name(serve, tmp_path):
    client = serve("[limits]\ntimeout_seconds = 120\n" + REDACT)
    client.handlers["fetch"] = lambda: "x" * ((10 << 20) - 100) + CARD
    assert client.execute("(await fetch())[-11:][::-1]", tools=TOOLS)["result"][::-1] == f"x{MARK}"
    write = MAKE + "open('{0}', 'w').write('x' * (({0} << 20) - 16) + card)\n"
    assert contents(client.execute(write.format(16)))["16"].endswith(b"x" + MARK.encode())
    code = write.format(64) + write.format(65)
    saved = contents(client.execute(code, output_folder=str(tmp_path / "out")))
    assert saved["64"].endswith(b"x" + MARK.encode())
    assert saved["65"] == "a filter cannot be shown a text of more than 64 MiB"
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["64"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_command_line_and_a_mount(codeward, tmp_path, flags):
    (shared := tmp_path / "shared").mkdir()
    mount = '[[mounts]]\nhost = "shared"\npath = "/shared"\naccess = "read-write"\n'
    (config := tmp_path / "codeward.toml").write_text(REDACT + mount)
    code = f"{EVERYWHERE}open('/shared/a.txt', 'w').write(card)\ncard"
    done = codeward("run", "-c", code, "--config", config, *flags, cwd=tmp_path)
    assert done.returncode == 0 and MARK in done.stdout and CARD not in done.stdout + done.stderr
    assert "it stays in its mount as it was written" in done.stdout + done.stderr
    assert (shared / "a.txt").read_text() == CARD
    if flags:
        assert contents(json.loads(done.stdout))[f"{MARK}.txt"] == f"a {MARK}".encode()
    else:
        assert (tmp_path / f"codeward-output/{MARK}.txt").read_text() == f"a {MARK}"


@pytest.mark.parametrize("ending", ["session.close", "end_session"])
def test_a_sessions_ending(serve, ending):
    client = serve(REDACT)
    session = client.request("session.open")["session"]
    code = f"{MAKE}import atexit\natexit.register(print, card)\n"
    code += "_ = atexit.register(lambda: open('a', 'w').write(card))"
    assert client.execute(code, session=session)["findings"] == []
    if ending == "session.close":
        outcome = client.request(ending, session=session)["outcome"]
    else:
        outcome = client.execute("(", session=session, end_session=True)
    assert (outcome["stdout"], contents(outcome)) == (f"{MARK}\n", {"a": MARK.encode()})
    assert len(outcome["findings"]) == 2


def test_a_new_filter_holds_for_the_next_call_and_for_a_sessions_ending(serve, tmp_path):
    (config := tmp_path / "codeward.toml").write_text(audit := '[audit]\npath = "audit.jsonl"\n')
    client = serve(config)

    def swap():
        config.with_suffix(".next").write_text(audit + REDACT)
        config.with_suffix(".next").replace(config)
        wait_until(lambda: '"reload"' in (tmp_path / "audit.jsonl").read_text(), seconds=120)

    client.handlers.update(fetch=lambda: CARD, swap=swap)
    session = client.request("session.open")["session"]
    code = "import atexit\natexit.register(print, a := await fetch())\n"
    code += "await swap()\n[a, await fetch()]"
    outcome = client.execute(code, tools=[*TOOLS, {"name": "swap"}], session=session)
    assert outcome["result"] == [CARD, MARK] and len(outcome["findings"]) == 1
    assert client.request("session.close", session=session)["outcome"]["stdout"] == f"{MARK}\n"


def test_the_findings_of_many_texts_are_bounded(serve):
    code = f"{MAKE}for n in range(150):\n open(f'{{n}}.txt', 'w').write(card)"
    outcome = serve(REDACT).execute(code)
    assert set(contents(outcome).values()) == {MARK.encode()}
    assert [it["rule"] for it in outcome["findings"]] == ["card"] * 100 + ["findings-omitted"]
