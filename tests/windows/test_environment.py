"""What code inherits on Windows, and what the runner says of that system."""

import json

from serve_client import VALIDATORS_OFF

PROBE = "import os; print(os.environ.get('FAKE_OPENAI_API_KEY', 'NOT_FOUND'))"
SECRET = {"FAKE_OPENAI_API_KEY": "secret"}
BACK_FILLED = ["SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "TEMP", "TMP"]
ENVIRONMENT = "import os; dict(os.environ)"


def wines_own(variables):
    """Wine gives these to every process, whatever its parent asks for."""
    return [name for name in variables if name.startswith("WINE")]


def test_a_secret_of_the_host_is_not_found_unless_it_is_passed(windows):
    assert windows.start("python", "-c", PROBE, env=SECRET).stdout == "secret\n"
    ran = windows.codeward("run", "-c", PROBE, env=SECRET)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "NOT_FOUND\n", "")
    passing = 'env.pass = ["FAKE_OPENAI_API_KEY"]'
    assert windows.codeward("run", "-c", PROBE, config=passing, env=SECRET).stdout == "secret\n"


def test_only_what_python_needs_is_back_filled(windows):
    printed = windows.start("python", "-c", "import os, json; print(json.dumps({**os.environ}))")
    host = json.loads(printed.stdout)
    seen = windows.run(ENVIRONMENT, config=VALIDATORS_OFF)["result"]
    assert {"PATH", "USERNAME", "APPDATA", "USERPROFILE"} <= host.keys()
    inherited = {name for name in seen if seen[name] == host.get(name)}
    assert inherited - set(wines_own(seen)) == set(BACK_FILLED)


def test_a_configured_value_wins_over_the_back_fill_whatever_its_case(windows):
    seen = windows.run(ENVIRONMENT, "--env", r"Temp=C:\mine", config=VALIDATORS_OFF)["result"]
    assert seen["TEMP"] == r"C:\mine"


def test_the_back_fill_is_enough_for_the_standard_library(windows):
    code = """
import asyncio, os, sqlite3, ssl, sys
await asyncio.sleep(0.01)
sys.platform, len(os.urandom(8)), sqlite3.connect(":memory:").execute("select 2").fetchone()"""
    assert windows.run(code, config=VALIDATORS_OFF)["result"] == ["win32", 8, [2]]


def test_each_run_has_its_own_home_and_temporary_folder(windows):
    client = windows.serve(VALIDATORS_OFF)
    code = """
import os, pathlib, tempfile
found = os.listdir(pathlib.Path.home())
open(os.path.expanduser("~/left.txt"), "w").close()
found, os.listdir(tempfile.gettempdir())"""
    assert [client.execute(code)["result"] for _ in range(2)] == [[[], ["left.txt"]]] * 2


def test_unconfined_runs_must_be_asked_for(windows):
    ran = windows.start("codeward", "run", "-c", "print('ran')")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert (
        'only Linux can confine code; to run it unconfined, set isolation = "process"' in ran.stderr
    )


def test_doctor_claims_only_the_layers_that_hold(windows):
    seen = windows.run(ENVIRONMENT, config=VALIDATORS_OFF)["result"]
    config = f"env.pass = {json.dumps(wines_own(seen))}"
    report = json.loads(windows.codeward("doctor", "--json", config=config).stdout)
    assert report["interpreter"]["version"][:2] == [3, 13]
    active = {layer["name"] for layer in report["layers"] if layer["active"]}
    assert active == {"environment", "descriptors"}
    # Wine accepts a job's memory limit and does not enforce it, which the probe finds out.
    assert report["problems"] == ["the layer `limits` does not hold"]


def test_the_python_client_works_with_its_own_interpreter(windows):
    windows.write(
        "host.py",
        """
import asyncio, codeward

def double(n: int) -> int:
    return 2 * n

async def main():
    async with codeward.AsyncRunner(isolation="process") as runner:
        print((await runner.run("await double(n=4)", tools=[double])).result)

with codeward.Runner(isolation="process") as runner:
    print(runner.run("await double(n=21)", tools=[double]).result)
asyncio.run(main())
""",
    )
    python, runner_alone = r"C:\Program Files\Python\python.exe", {"WINEPATH": r"C:\codeward"}
    ran = windows.start(python, "host.py", env=runner_alone)
    assert (ran.stdout, ran.stderr) == ("42\n8\n", "")
