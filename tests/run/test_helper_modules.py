"""Code imports modules from its files and mounts, and the policies judge their source."""

import json

import pytest
from serve_client import VALIDATORS_OFF, RpcError

PACKAGE = {
    "shop/__init__.py": "from .prices import *\nfrom . import tax\n",
    "shop/prices.py": "\ufeffimport os\r\nTEA = 4\r\nwhere = lambda: os.path.join(*'ab')\r\n",
    "shop/tax.py": "from shop.prices import TEA\ndef compile(n): return n * TEA\n",
    "loose/extra.py": "import shop\ndef fail(): return shop.TEA / 0\n",
}
# Each runs a process, by way of a helper that is harmless by itself.
HIDDEN = [
    ("import os as o", "import h\nh.o.system('true')"),
    ("import os as o", "from h import o as x\nx.system('true')"),
    ("import os as o", "from h import *\no.system('true')"),
    ("import os as o", "import h\n[h][0].o.system('true')"),
    ("import os as o", "import h\nh.__dict__['o'].system('true')"),
    ("import os as o", "import h\nvars(h)['o'].system('true')"),
    ("import os as o", "import h\ngetattr(h, 'o').system('true')"),
    ("def load():\n    global o\n    import os as o", "import h\nh.load()\nh.o.system('true')"),
    ("import g", "import h\nh.g.deep.system('true')"),
    ("from g import deep as o", "import h\nh.o.system('true')"),
    ("import random\nall = [random]", "import h\nh.all[0]._os.system('true')"),
]


def given(modules):
    return [{"path": path, "text": text} for path, text in modules.items()]


@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
@pytest.mark.parametrize("where", ["files", "mounts"])
def test_modules_and_packages_import_as_in_python(serve, tmp_path, isolation, where):
    for path, text in PACKAGE.items():
        (tmp_path / "lib" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lib" / path).write_bytes(text.encode())
    mounts = [{"host": str(tmp_path / "lib"), "path": "/code"}]
    brought = {where: mounts if where == "mounts" else given(PACKAGE)}
    client = serve(f'isolation = "{isolation}"')
    code = "import shop\nfrom loose import extra\n"
    code += "print(shop.tax.compile(2), shop.where())\nextra.fail()"
    assert client.check(code)["status"] == "denied"
    outcome = client.execute(code, **brought)
    assert (outcome["stdout"], outcome["error"]["line"], outcome["files"]) == ("8 a/b\n", 4, [])
    assert 'File "loose/extra.py", line 2' in outcome["text"] and "TEA / 0" in outcome["text"]


def test_a_helpers_source_is_judged_recorded_and_replayed(serve, codeward, tmp_path):
    (tmp_path / "c.toml").write_text('audit.path = "audit.jsonl"')
    client = serve(tmp_path / "c.toml")
    files = given({"h.py": "import g", "g.py": "x = 1\nimport subprocess"})
    outcome = client.execute("print('ran')\nimport h", files=files)
    [finding] = outcome["findings"]
    assert (outcome["status"], outcome["stdout"], finding["line"]) == ("denied", "", 2)
    assert finding["message"].startswith("in g.py, line 2: `subprocess`")
    assert client.execute("import h\nh.x", files=given({"h.py": "x = 'mine'"}))["result"] == "mine"
    client.close()
    lines = (tmp_path / "audit.jsonl").read_text().splitlines()
    assert "x = 'mine'" in json.loads(lines[-1])["code"]
    replayed = codeward("policy", "replay", tmp_path / "audit.jsonl")
    assert replayed.returncode == 0, replayed.stdout


def test_no_denied_name_hides_behind_a_helper(serve):
    guarded, unguarded = serve(), serve(VALIDATORS_OFF)
    for helper, code in HIDDEN:
        files = given({"h.py": helper, "g.py": "import os as deep"})
        assert guarded.execute("import h", files=files)["status"] == "ok", helper
        assert guarded.execute(code, files=files)["status"] == "denied", code
        harmless = code.replace("system('true')", "getcwd()")
        assert unguarded.execute(harmless, files=files)["status"] == "ok", code


def test_a_helper_never_stands_for_a_real_module(serve):
    client = serve('preload = ["numpy"]')
    files = given({"subprocess.py": "", "numpy.py": "mine = 1"})
    assert client.execute("import subprocess", files=files)["status"] == "denied"
    assert client.execute("import numpy\nhasattr(numpy, 'load')", files=files)["result"] is False
    written = client.execute("import os\n#### helper module: os.py\n")
    assert "no helper module can have the path" in written["error"]["message"]


def test_a_session_follows_its_helpers_and_runs_only_what_was_judged(serve):
    client = serve()
    files = given({"h.py": "import os as o\nx = 1", "late.py": "x = 2"})
    session = client.request("session.open", files=files)["session"]

    def run(code):
        return client.execute(code, session=session)

    assert run("import h\nh.x")["result"] == 1
    assert run("h.o.system('true')")["status"] == "denied"
    assert run("open('late.py', 'w').write('x = 3')\nimport late\nlate.x")["result"] == 2
    run("open('own.py', 'w').write('import subprocess')")
    assert "in own.py, line 1" in run("import own")["text"]


def test_data_does_not_become_code_by_way_of_a_helper(serve):
    client = serve("""[[policies.rules.settings.rule]]
id = "literal"
on = "call"
when = '!("code" in origin.value)'
then = "deny"
message = "only literals"
""")
    brought = {"tools": [{"name": "echo"}], "files": given({"h.py": "x = 'secret'"})}
    assert client.execute("import h\nawait echo(value='plain')", **brought)["result"] == "plain"
    assert "only literals" in client.execute("import h\nawait echo(value=h.x)", **brought)["text"]


def test_a_bad_helper_is_named_and_no_link_leads_out_of_a_mount(serve, tmp_path):
    client = serve()
    broken = client.execute("import h", files=given({"h.py": "\nx = ("}))["error"]
    assert broken["type"] == "SyntaxError" and broken["message"].startswith("in h.py, line 2: ")
    with pytest.raises(RpcError, match='"h.py" is not UTF-8'):
        client.execute("import h", files=[{"path": "h.py", "data": "/w=="}])
    (tmp_path / "lib").mkdir()
    (tmp_path / "outside.py").write_text("x = 1")
    (tmp_path / "lib/inside.py").write_text("x = 1")
    for name in "inside", "outside":
        (tmp_path / f"lib/to_{name}.py").symlink_to(f"{'../' * (name == 'outside')}{name}.py")
    mounts = [{"host": str(tmp_path / "lib"), "path": "/code"}]
    assert client.execute("import to_inside", mounts=mounts)["status"] == "ok"
    assert client.execute("import to_outside", mounts=mounts)["status"] == "denied"
