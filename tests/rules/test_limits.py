import json
import resource

import pytest


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))


@pytest.mark.parametrize(
    "code",
    [
        "(" * 100_000 + ")" * 100_000,
        "-" * 100_000 + "1",
        "x" + ".a" * 100_000,
        "f'''{x'''\n" + "[" * 1_000_000,
        "x = 1\n" * 1_000_000,
    ],
    ids=["brackets", "minuses", "attributes", "hidden-by-an-error", "size"],
)
def test_code_past_a_limit_is_refused_in_little_memory(codeward, code):
    done = codeward("check", "--json", "-", input=code, preexec_fn=cap_memory)
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["status"]) == (1, "error")
    assert verdict["error"]["type"] == "LimitExceeded"
