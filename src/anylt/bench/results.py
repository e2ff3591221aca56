"""What a run found: plain data, and the figures derived from it."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from anylt.bench.contenders import OURS
from anylt.bench.contraction import AnyCase
from anylt.measuring.reference import Accuracy

_BEHIND_RATIO, _BEHIND_SECONDS = 1.03, 0.3e-6


def is_behind(seconds: float, vendor_seconds: float) -> bool:
    return seconds > max(vendor_seconds * _BEHIND_RATIO, vendor_seconds + _BEHIND_SECONDS)


def failure_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0][:400]


@dataclass
class Result:
    """One case. The dictionaries are by contender."""

    case: AnyCase
    vendor: str
    backend: str | None = None
    algorithm: str | None = None
    roofline: float | None = None
    #: For a permutation, the time of a plain copy of the same tensor.
    copy_seconds: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    accuracy: dict[str, Accuracy] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    retimed: bool = False

    @property
    def ok(self) -> bool:
        return OURS not in self.failures

    def _over_ours(self, seconds: float | None) -> float | None:
        return seconds / self.seconds[OURS] if seconds and self.ok and OURS in self.seconds else None

    @property
    def vs_vendor(self) -> float | None:
        return self._over_ours(self.seconds.get(self.vendor))

    @property
    def vs_best(self) -> float | None:
        return self._over_ours(min((s for name, s in self.seconds.items() if name != OURS), default=None))

    @property
    def roofline_share(self) -> float | None:
        return self._over_ours(self.roofline)

    @property
    def copy_share(self) -> float | None:
        return self._over_ours(self.copy_seconds)

    @property
    def behind(self) -> bool:
        return self.vs_vendor is not None and is_behind(self.seconds[OURS], self.seconds[self.vendor])


@dataclass
class Overhead:
    """A cost on the host, with the peer's if there is one to compare."""

    name: str
    seconds: float | None = None
    backend: str | None = None
    peer: str | None = None
    peer_seconds: float | None = None
    failure: str | None = None

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def fraction_of_peer(self) -> float | None:
        return self.seconds / self.peer_seconds if self.seconds and self.peer_seconds else None


@dataclass
class Unusable:
    """The lines of a log that name a product which cannot be run, for one reason."""

    reason: str
    #: The numbers of the first few.
    lines: list[int] = field(default_factory=list)
    count: int = 0

    def __str__(self) -> str:
        more = f" and {self.count - len(self.lines):,} more" * (self.count > len(self.lines))
        return f"line{'s' * (self.count > 1)} {', '.join(map(str, self.lines))}{more}: {self.reason}"


class Total(NamedTuple):
    """The time of a program's calls, before and after."""

    calls: int
    before: float
    after: float

    @classmethod
    def of(cls, timed: Iterable[tuple[int | None, float | None, float | None]]) -> "Total | None":
        """From each case's count and its seconds a call. A case that lacks one of them is left out."""
        known = [(count, count * old, count * new) for count, old, new in timed if count and old and new]
        calls, before, after = map(sum, zip(*known, (0, 0, 0), strict=True))
        return cls(calls, before, after) if known else None

    def as_data(self) -> dict[str, float]:
        saved = {"saved_seconds": self.before - self.after, "speedup": self.before / self.after}
        return {"calls": self.calls, "before_seconds": self.before, "after_seconds": self.after, **saved}

    def sentence(self, before: str, after: str) -> str:
        outcome = "saved" if self.after <= self.before else "lost"
        return (
            f"Total time {outcome}: {_duration(abs(self.before - self.after))} over {self.calls:,} calls "
            f"({_duration(self.before)} {before}, {_duration(self.after)} {after}, {self.before / self.after:.2f}x)"
        )


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:,.2f} {unit}"


def total_of(results: Iterable[Result]) -> Total | None:
    """The vendor's time against ours."""
    return Total.of((x.case.count, x.seconds.get(x.vendor), x.seconds.get(OURS)) for x in results if x.ok)


@dataclass
class Section:
    """One suite or file."""

    name: str
    cases: list[AnyCase] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unusable: list[Unusable] = field(default_factory=list)
    #: The cases that the device has no room for, and why.
    too_large: dict[AnyCase, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    overheads: list[Overhead] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results) and all(cost.ok for cost in self.overheads)

    def omissions(self) -> list[str]:
        """What was listed and is not run."""
        too_large = (f"{case.name} {case}: {why}".strip() for case, why in self.too_large.items())
        return [*(f"Not used, {lines}" for lines in self.unusable), *too_large]

    def geometric_mean(self, figure: str) -> float | None:
        values = [value for result in self.results if (value := getattr(result, figure))]
        return statistics.geometric_mean(values) if values else None
