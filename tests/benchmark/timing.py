"""Timing things in turns, so that whatever else the machine does falls on all of them alike."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Sample = Callable[[], tuple[float, Any]]
"""Does the work once, and returns the seconds that it took and its answer."""

Key = TypeVar("Key")

# Agents do not run code back to back: caches cool, and pools refill, in between.
PAUSE_SECONDS = 0.003


class WrongAnswer(Exception):
    """A time means nothing if the work was not done."""


@dataclass(frozen=True)
class Times:
    """Seconds, sorted."""

    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def p99(self) -> float:
        return self.samples[math.ceil(0.99 * len(self.samples)) - 1]


@dataclass(frozen=True)
class Pace:
    """Each contender gets `rounds` turns, each of `turn_seconds` or one sample."""

    rounds: int
    turn_seconds: float


def timed(work: Callable[[], Any]) -> Sample:
    def sample() -> tuple[float, Any]:
        start = time.perf_counter()
        answer = work()
        return time.perf_counter() - start, answer

    return sample


def interleave(
    contenders: Mapping[Key, Sample], expected: Callable[[Key], Any], pace: Pace
) -> dict[Key, Times]:
    """Time every contender, checking each answer. The first sample of each only warms it up."""

    def take(key: Key) -> float:
        time.sleep(PAUSE_SECONDS)
        seconds, answer = contenders[key]()
        if answer != expected(key):
            raise WrongAnswer(f"{key} answered {answer!r:.500}, not {expected(key)!r:.500}")
        return seconds

    order = list(contenders)
    samples: dict[Key, list[float]] = {key: [] for key in order}
    for key in order:
        take(key)
    for turn in range(pace.rounds):
        first = turn % len(order)
        for key in order[first:] + order[:first]:
            end = time.perf_counter() + pace.turn_seconds
            samples[key].append(take(key))
            while time.perf_counter() < end:
                samples[key].append(take(key))
    return {key: Times(sorted(taken)) for key, taken in samples.items()}
