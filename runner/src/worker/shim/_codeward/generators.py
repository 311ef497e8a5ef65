"""Random generators that a template's imports made. Left alone, each would give every worker the
same numbers. One that was given a seed keeps it, and `random` seeds its own at each fork."""

from __future__ import annotations

import functools
import gc
import random
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# numpy draws 128 bits for a generator that is given no seed.
_BITS_OF_A_GIVEN_SEED = 96

_seed = random.Random.seed
_unseeded: dict[int, random.Random] = {}


def watch() -> None:
    """A `Random` does not remember how it was seeded."""

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        _unseeded.pop(id(self), None)
        if a is None:
            _unseeded[id(self)] = self
        _seed(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]


def seeders() -> list[Callable[[], object]]:
    """Ends the watch. Each of these seeds one generator anew."""
    random.Random.seed = _seed  # type: ignore[method-assign]
    found: list[Callable[[], object]] = [it.seed for it in _unseeded.values()]
    if numpy := sys.modules.get("numpy.random"):
        found.append(numpy.seed)
        shared = numpy.mtrand._rand._bit_generator
        for it in gc.get_objects():
            if issubclass(type(it), numpy.BitGenerator) and it is not shared:
                entropy = getattr(it._seed_seq, "entropy", None)
                if type(entropy) is int and entropy >> _BITS_OF_A_GIVEN_SEED:
                    found.append(functools.partial(_renew, it))
    return found


def _renew(bits: Any) -> None:
    bits.state = type(bits)().state
