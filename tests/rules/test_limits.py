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
        "import os as a\nwhile a:\n" + "".join(f" a = a.b{n} or a\n" for n in range(950)),
        "x\n" * 2_000_000,
        "x = 1\n" * 1_000_000,
    ],
    ids=["brackets", "minuses", "attributes", "bindings", "tokens", "size"],
)
def test_code_past_a_limit_is_refused_in_little_memory(codeward, code):
    done = codeward("check", "--json", "-", input=code, preexec_fn=cap_memory)
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["status"]) == (1, "error")
    assert verdict["error"]["type"] == "LimitExceeded"


def test_text_that_an_error_would_turn_into_code_costs_little_memory(codeward):
    code = "f'''{x'''\n" + "[" * 1_000_000
    done = codeward("check", "--json", "-", input=code, preexec_fn=cap_memory)
    assert json.loads(done.stdout)["error"]["type"] == "SyntaxError"
