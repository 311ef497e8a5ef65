"""One runner serves many users, each with their own upload."""

import asyncio
import sys
from pathlib import Path

import codeward as client
import pytest

sys.path.insert(0, str(Path(__file__).parent.parent.parent / "examples/python"))

import spreadsheet_chat  # noqa: E402

USERS = [f"user{n}" for n in range(200)]
# Tries to read each of these folders' sheets, wherever the tier has put them.
SNOOP = """
found = []
for folder in {folders!r}:
    try: found.append(open(folder + '/sheet.csv').read())
    except OSError: pass
found"""


@pytest.mark.parametrize("isolation", ["namespaces", "landlock", "process"])
def test_no_user_can_reach_anothers_upload(isolation, options):
    async def serve_all():
        async with client.AsyncRunner(
            isolation=isolation, limits={"sessions": 200}, **options
        ) as runner:
            backend = spreadsheet_chat.Backend(runner)

            async def everyone(code):
                outcomes = await asyncio.gather(*(backend.run(user, code) for user in USERS))
                return [outcome.result for outcome in outcomes]

            for number, user in enumerate(USERS):
                await backend.upload(user, f"item,amount\n{user},{number}\n".encode())
            totals = await everyone(spreadsheet_chat.TOTAL)
            folders = sorted(set(await everyone("import os\nos.getcwd()")))
            return totals, await everyone(SNOOP.format(folders=folders))

    totals, found = asyncio.run(serve_all())
    assert totals == [f"{user} spent {number}.0" for number, user in enumerate(USERS)]
    own = [[f"item,amount\n{user},{number}\n"] for number, user in enumerate(USERS)]
    if isolation == "process":
        assert {len(sheets) for sheets in found} == {200}
    else:
        assert found == own


def test_the_client_takes_bytes_of_any_size_paths_mounts_and_a_profile(tmp_path, make):
    (tmp_path / "small").write_text("by path")
    files = {"large": bytes(40_000_000), "tiny": b"1", "small": tmp_path / "small"}
    code = f"import os\n[os.path.getsize(f) for f in names], open('{tmp_path}/small').read()"
    given = {"files": files, "inputs": {"names": list(files)}}
    given["mounts"] = [client.Mount(tmp_path, str(tmp_path))]
    profiles = {"strict": {"policies": {"imports": {"settings": {"deny": ["os"]}}}}}
    with make(profiles=profiles) as runner:
        assert runner.run(code, **given).result == [[40_000_000, 1, 7], "by path"]
        assert runner.check(code, profile="strict", **given).status == "denied"
        with runner.session(**given) as session:
            assert session.run("open('tiny', 'w').write('22')").ok
            assert session.run(code).result[0] == [40_000_000, 2, 7]
        with pytest.raises(client.InvalidRequest, match="bytes or a pathlib.Path"):
            runner.run("1", files={"a": "text or a path?"})
