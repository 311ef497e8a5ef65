"""The private names of CPython that the shim relies on, where no public one serves.

Other tests show the behaviour that each gives. These name the cause when a new CPython drops one.
"""

import subprocess

import pytest

USES = {
    # `json`, `signal`, `socket` and `weakref` would each add milliseconds to a cold start.
    "_json": """
import _json, json
assert _json.make_scanner(json.JSONDecoder())('[1]', 0) == ([1], 3)
write = _json.make_encoder(None, str, _json.encode_basestring, None, ':', ',', False, False, False)
assert ''.join(write({'a': [1]}, 0)) == '{"a":[1]}'""",
    "_signal": """
import _signal, signal
assert _signal.SIGINT == signal.SIGINT and _signal.signal and _signal.pthread_sigmask""",
    "_collections_abc": """
import os, sys
loaded = sys.modules['_collections_abc']
import collections.abc
assert loaded.Mapping is collections.abc.Mapping""",
    "_socket": "import _socket, socket\nassert issubclass(socket.socket, _socket.socket)",
    "_weakref": """
import _weakref, weakref
for name in 'ReferenceType', 'ProxyType', 'CallableProxyType':
    assert getattr(_weakref, name) is getattr(weakref, name)""",
    "counting and dropping exit handlers": """
import atexit
atexit._clear()
atexit.register(print)
assert atexit._ncallbacks() == 1
atexit._clear()
assert atexit._ncallbacks() == 0""",
    "making weakref.finalize register its handler again": """
import atexit, weakref
weakref.finalize(atexit, int)
atexit._clear()
weakref.finalize._registered_with_atexit = False
weakref.finalize(atexit, int)
assert atexit._ncallbacks() == 1""",
    "whether an event loop is idle": """
import asyncio
loop = asyncio.new_event_loop()
assert not loop._ready and not loop._scheduled
loop.call_soon(int), loop.call_later(1, int)
assert loop._ready and loop._scheduled""",
    "hearing of a coroutine that was never awaited": """
import warnings
heard = []
warnings._warn_unawaited_coroutine = lambda coroutine: heard.append(coroutine.__name__)
async def forgotten(): pass
forgotten()
assert heard == ['forgotten']""",
}


@pytest.mark.parametrize("use", USES)
def test_cpython_still_has_it(python, use):
    done = subprocess.run([python, "-c", USES[use]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
