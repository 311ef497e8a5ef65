"""Short ways to say what the tests of saved sessions do."""

import pytest
from serve_client import RpcError

INVALID, UNKNOWN, BUSY, UNAVAILABLE = -32602, -32001, -32002, -32003


def ok(client, session, code, **params):
    """Runs code that must succeed, and returns its result."""
    outcome = client.execute(code, session=session, **params)
    assert outcome["status"] == "ok", outcome["text"]
    return outcome.get("result")


def opened(client, *calls, tools=(), **params):
    """A new session that has run `calls`."""
    session = client.request("session.open", **params)["session"]
    for code in calls:
        ok(client, session, code, tools=list(tools))
    return session


def save(client, session):
    return client.request("session.save", session=session)


def copy(client, session, left_out=()):
    """A session opened from a new snapshot of `session`."""
    saved = save(client, session)
    assert saved["left_out"] == list(left_out), saved
    return opened(client, snapshot=saved["snapshot"])


def refusal(request, *values, **params):
    """The code and message of the error that a request must end in."""
    with pytest.raises(RpcError) as raised:
        request(*values, **params)
    return raised.value.code, str(raised.value)
