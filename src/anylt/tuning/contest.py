"""Builds, verifies and times a few candidates, and says which has won."""

import os
import time
from collections.abc import Collection, Sequence
from concurrent import futures

from anylt import timing
from anylt.backends.base import LAST_RESORT, Algorithm, Candidate, Launcher
from anylt.errors import Error
from anylt.planning.selection import Choice, Selection
from anylt.tuning.results import Trial, Tuning
from anylt.tuning.workload import Workload

#: Estimates rank one backend's candidates better than they rank backends, so each enters this many at least.
_FROM_EACH_BACKEND = 4
#: A challenger must be faster than the untuned choice by this factor, and again when the two are timed anew.
_BEYOND_NOISE = 1.02
_SAMPLING_SECONDS = 0.04
_RETIMING_FACTOR = 2
_MAX_COMPILERS = 16
_LATE = "not reached within the time budget"


def compiling_pool() -> futures.ThreadPoolExecutor:
    """Kernels compile in subprocesses, so threads build them side by side."""
    return futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_COMPILERS))


def shortlist(ranked: Sequence[Candidate], count: int, earlier: Collection[Algorithm]) -> list[Candidate]:
    """Earlier winners, the best `count` by estimate, and each backend's first few; the likeliest first."""
    # A name stands for the first candidate that has it.
    serious: dict[Algorithm, Candidate] = {}
    for candidate in ranked:
        if candidate.seconds < LAST_RESORT:
            serious.setdefault(candidate.algorithm, candidate)
    places: dict[str, int] = {}
    entrants = []
    for rank, candidate in enumerate(serious.values()):
        backend = candidate.algorithm.backend
        place = places[backend] = places.get(backend, -1) + 1
        if candidate.algorithm in earlier:
            entrants.append((-1, candidate))
        elif rank < count or place < _FROM_EACH_BACKEND:
            entrants.append((place, candidate))
    return [candidate for _, candidate in sorted(entrants, key=lambda entrant: entrant[0])]


class Contest:
    def __init__(self, selection: Selection, count: int, deadline: float) -> None:
        """Builds the entrants. A quarter of the time is kept for measuring."""
        self._deadline = deadline
        self._failures: dict[Algorithm, str] = {}
        # Running out of time must not displace an earlier winner.
        self._earlier = [entry.algorithm for entry in selection.tunings()[:1]]
        stop = time.monotonic() + 0.75 * self._seconds_left()
        ranked = selection.candidates()
        others = [c for c in shortlist(ranked, count, self._earlier) if c is not ranked[0]]
        pool = compiling_pool()
        try:
            builds = [(candidate, pool.submit(candidate.build)) for candidate in others]
            self.untuned = selection.choose_untuned()
            self._untuned = self.untuned.candidate.algorithm
            self.entrants = {self._untuned: self.untuned}
            if ranked[0].algorithm != self._untuned:
                builds.append((ranked[0], pool.submit(ranked[0].build)))
            for candidate, build in builds:
                if candidate.algorithm not in self.entrants:
                    self._enter(candidate, build, stop)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _enter(self, candidate: Candidate, build: futures.Future[Launcher], stop: float) -> None:
        patience = None if candidate.algorithm in self._earlier else max(stop - time.monotonic(), 0)
        try:
            self.entrants[candidate.algorithm] = Choice(candidate, build.result(patience))
        except TimeoutError:
            self._failures[candidate.algorithm] = _LATE
        except Error as error:
            self._reject(candidate.algorithm, error)

    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _reject(self, algorithm: Algorithm, error: Exception) -> None:
        # Anything else, such as a lack of memory or a fault of the device, would make the whole contest unfair.
        if not isinstance(error, Error):
            raise error
        self._failures[algorithm] = str(error)

    def run(self, workload: Workload, timer: timing.Timer) -> Tuning:
        samplers: dict[Algorithm, timing.Sampler] = {}
        for algorithm, (_, launch, _) in self.entrants.items():
            try:
                if samplers and algorithm not in self._earlier and not self._seconds_left():
                    self._failures[algorithm] = _LATE
                elif mistake := workload.mistake(launch):
                    self._failures[algorithm] = mistake
                else:
                    samplers[algorithm] = timer.sampler(workload.calls(launch))
            except Error as error:
                self._reject(algorithm, error)
        seconds = self._time(samplers, _SAMPLING_SECONDS)
        if (winner := self._winner(seconds)) != self._untuned and self._untuned in seconds:
            # The least of many noisy times is biased, so only a second timing counts.
            pair = {algorithm: samplers[algorithm] for algorithm in (self._untuned, winner)}
            again = self._time(pair, _RETIMING_FACTOR * _SAMPLING_SECONDS)
            seconds, winner = seconds | again, self._winner(again)
        trials = {name: Trial(name, seconds[name]) for name in sorted(seconds, key=seconds.__getitem__)}
        trials |= {name: Trial(name, None, failure) for name, failure in self._failures.items()}
        return Tuning(trials[winner], trials[self._untuned], tuple(trials.values()))

    def _time(self, samplers: dict[Algorithm, timing.Sampler], each: float) -> dict[Algorithm, float]:
        return timing.interleave(samplers, min(each * len(samplers), self._seconds_left()), self._reject)

    def _winner(self, seconds: dict[Algorithm, float]) -> Algorithm:
        if not seconds:
            reasons = "; ".join(f"{name}: {failure}" for name, failure in [*self._failures.items()][:4])
            raise Error(f"no candidate passed its check, so nothing was stored. {reasons}")
        best = min(seconds, key=seconds.__getitem__)
        return (
            best if seconds[best] * _BEYOND_NOISE < seconds.get(self._untuned, LAST_RESORT) else self._untuned
        )
