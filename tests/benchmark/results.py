"""What the benchmark finds."""

from dataclasses import dataclass, field

from .timing import Times

# Ten times the input may cost ten times as much; the rest allows for noise and for caches.
FASTEST_GROWTH = 13.0


@dataclass(frozen=True)
class Target:
    """A figure beside its bound."""

    work: str
    measure: str
    value: float
    unit: str
    bound: float | None = None
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.bound is None:
            return True
        return self.value >= self.bound if self.at_least else self.value <= self.bound


@dataclass(frozen=True)
class Race:
    """The same work, done by several contenders. The first is the one that ratios refer to."""

    work: str
    times: dict[str, Times]
    charted: bool = False


@dataclass(frozen=True)
class Growth:
    """One interface's time at the usual size of one input, and at ten times that."""

    dimension: str
    size: int
    interface: str
    usual: float
    tenfold: float

    @property
    def factor(self) -> float:
        return self.tenfold / self.usual

    @property
    def too_fast(self) -> bool:
        return self.factor > FASTEST_GROWTH


@dataclass
class Results:
    targets: list[Target] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)

    def extend(self, more: "Results") -> None:
        self.targets += more.targets
        self.races += more.races
        self.growth += more.growth
