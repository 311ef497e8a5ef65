"""Splitting a program across the calls of a session changes no verdict."""

import random

from alias_chains import ESCAPING, FOLLOWED, HARMFUL, HARMLESS, compose


def statuses(client, calls):
    """Runs the calls in one session, up to the first that is denied."""
    session = client.request("session.open")["session"]
    found = []
    for code in calls:
        found.append(client.execute(code, session=session)["status"])
        if found[-1] == "denied":
            break
    client.request("session.close", session=session)
    return found


def test_random_chains_keep_their_verdict(serve):
    client = serve()
    rng = random.Random(6)
    for _ in range(150):
        is_harmful = rng.random() < 0.6
        forms = FOLLOWED + ESCAPING if is_harmful and rng.random() < 0.3 else FOLLOWED
        calls = compose(rng, HARMFUL if is_harmful else HARMLESS, forms)
        *earlier, last = statuses(client, calls)
        assert set(earlier) <= {"ok"}, calls
        assert last == ("denied" if is_harmful else "ok"), calls


def test_a_shadowed_builtin_stays_shadowed_only_if_the_call_got_that_far(serve):
    client = serve()
    assert statuses(client, ["vars = [1]", "print(vars)"]) == ["ok", "ok"]
    assert statuses(client, ["1 / 0\nvars = [1]", "print(vars)"]) == ["error", "denied"]
    assert statuses(client, ["exit()\nvars = [1]", "print(vars)"]) == ["ok", "denied"]
