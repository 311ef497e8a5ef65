"""A run that began on a warm template goes on where it has to import for itself."""

from desk import asked
from serve_client import VALIDATORS_OFF, wait_until

CODE = """\
import numpy as np, pandas as pd
import os, random, tempfile, uuid
x = [np.random.rand(), np.random.default_rng().random(), random.random(), random.Random().random()]
x += [str(pd.Timestamp.now()), pd.Series(range(99)).sample(9).tolist(), str(uuid.uuid4())]
x += [os.path.basename(tempfile.mkdtemp()), list({f'name {n}' for n in range(9)})]
await refund(x=x)
[x, any(it is vars(pd) for it in __import__('gc').get_objects())]
"""


def test_chance_and_clocks_are_the_same_on_a_cold_runner(desk, ledger):
    first = desk(VALIDATORS_OFF, env={"CODEWARD_LOG": "debug"})
    first.run("import pandas")
    wait_until(lambda: "a warm template has started" in first.client.log(), 120)
    assert first.resume(first.run(CODE))["result"][1] is False, "it imported pandas itself"
    paused = first.run(CODE)
    [arguments] = asked(paused)
    first.kill()
    outcome = desk(VALIDATORS_OFF).resume(paused)
    assert outcome["result"] == [arguments["x"], True], outcome
    assert ledger[1:] == [("refund", arguments)]
