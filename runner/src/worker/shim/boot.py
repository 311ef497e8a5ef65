"""The interpreter's entry point. The rest is a package, so that its bytecode is cached."""

import os
import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("CPython 3.10 or later is needed; this is " + sys.version.split()[0])

folder = __file__[: -len("/boot.py")]
if sys.path[0] != folder:
    sys.path.insert(0, folder)

# The runner's own variables, which have done their work once the interpreter has started.
for name in sys.argv[2:]:
    del os.environ[name]

from _codeward import bytecode  # noqa: E402

del sys.path[0]
bytecode.install()
if sys.argv[1] == "template":
    from _codeward import entry

    briefing = entry.enter()
    from _codeward import template

    sys.dont_write_bytecode = True
    template.main(*briefing)
elif sys.argv[1] == "compiler":
    bytecode.serve()
else:
    from _codeward import spawned

    sys.dont_write_bytecode = True
    spawned.main()
