"""What a snapshot keeps, and that it names all that it does not."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from saving import copy, opened

_, *PARTS = re.split(r"^=== (.*)\n", Path(__file__).with_name("kept.txt").read_text(), flags=re.M)
CASES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
PYTHON = os.environ.get("CODEWARD_TEST_PYTHON", sys.executable)
if subprocess.run([PYTHON, "-c", "type Alias = int"], capture_output=True).returncode:
    CASES = {title: case for title, case in CASES.items() if not title.endswith("(3.12)")}


@pytest.mark.parametrize("title", CASES)
def test_a_restored_session_is_like_the_one_that_was_saved(shared, title):
    before, after = CASES[title].split("---\n")
    session = opened(shared, *before.split("+++\n"))
    restored = copy(shared, session)
    for it in session, restored, copy(shared, restored):
        outcome = shared.execute(after, session=it, end_session=True)
        assert (outcome["status"], outcome.get("left_out")) == ("ok", None), outcome["text"]
