"""What tuning one product found."""

from typing import Any, NamedTuple

from anylt.backends.base import Algorithm
from anylt.planning.einsum_plan import EinsumPlan
from anylt.planning.plan import Plan
from anylt.timing import microseconds


class Trial(NamedTuple):
    algorithm: Algorithm
    #: The median time of a call; None if it was rejected.
    seconds: float | None
    #: Why it was rejected.
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.to_json(),
            "us": microseconds(self.seconds),
            "failure": self.failure,
        }


class Tuning(NamedTuple):
    winner: Trial
    #: The choice that the cost model makes.
    untuned: Trial
    #: Fastest first, then those that were rejected. Empty if the product has no work to time.
    trials: tuple[Trial, ...] = ()
    #: Why the winner serves this process only.
    storage_failure: str | None = None

    @property
    def speedup(self) -> float | None:
        """The untuned choice's time over the winner's."""
        before, after = self.untuned.seconds, self.winner.seconds
        return before / after if before and after else None

    def to_json(self) -> dict[str, Any]:
        return {
            "untuned_us": microseconds(self.untuned.seconds),
            "tuned_us": microseconds(self.winner.seconds),
            "speedup": self.speedup and round(self.speedup, 4),
            "untuned": self.untuned.algorithm.to_json(),
            "winner": self.winner.algorithm.to_json(),
            "trials": [trial.to_json() for trial in self.trials],
            "storage_failure": self.storage_failure,
        }


class TunedPlan(Plan):
    """A plan that runs the winner, with the measurements that chose it."""

    tuning: Tuning


class TunedEinsumPlan(EinsumPlan):
    """Each of its `steps` is a `TunedPlan`. Its own `tuning` is that of the measured step with the most work."""

    tuning: Tuning


Tuned = TunedPlan | TunedEinsumPlan
