"""The same crashes, with this folder's store."""

from test_never_twice import *  # noqa: F403
