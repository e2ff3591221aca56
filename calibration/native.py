"""Times every way to run random contractions on NumPy arrays, and prints the constants of native's estimate."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from scipy.optimize import nnls

import anylt as lt
from anylt.backends.native import backend, estimate

_CONTRACTIONS, _ROUNDS = 160, 3
_MOST_ELEMENTS, _MOST_MULTIPLICATIONS = 8e6, 6e8


def contractions(rng: random.Random) -> Iterator[tuple[str, list[Any]]]:
    while True:
        labels = iter("abcdefghijk")
        batch, m, n, k = (
            [next(labels) for _ in range(rng.choice(counts))]
            for counts in ((0, 0, 0, 1), (0, 1, 1, 2, 2, 3, 4), (0, 1, 1, 1, 2, 3), (0, 1, 1, 1, 1, 2, 2))
        )
        scale = 2 ** rng.uniform(2, 9)
        extents = {label: max(2, round(scale * 2 ** rng.uniform(-2, 1))) for label in batch + m + n + k}
        a, b, out = ("".join(rng.sample(x, len(x))) for x in (batch + m + k, batch + n + k, batch + m + n))
        shapes = [[extents[label] for label in term] for term in (a, b, out)]
        largest, work = max(map(math.prod, shapes)), math.prod(extents.values())
        is_wanted = largest > 3e5 or rng.random() < 0.1
        if a and b and is_wanted and largest < _MOST_ELEMENTS and work < _MOST_MULTIPLICATIONS:
            yield f"{a},{b}->{out}", [np.full(shape, 0.5, "float32") for shape in shapes[:2]]


def _counts(run: Callable[[], Any]) -> list[int]:
    launch = backend._Launcher.__call__
    with mock.patch.object(backend._Launcher, "__call__", autospec=True, side_effect=launch) as spy:
        run()
    found: Counter[str] = Counter()
    for call in spy.call_args_list:
        found.update(estimate.counts(call.args[0].request.problem))
    return [found[name] for name in estimate.NANOSECONDS]


def _nanoseconds(run: Callable[[], Any]) -> int:
    start = time.process_time_ns()
    run()
    return time.process_time_ns() - start


def measure(equation: str, operands: list[Any]) -> tuple[Any, Any]:
    """The counts and the time of each way."""
    plan = lt.plan(equation, *operands)
    runs = [
        partial(plan.with_algorithm(algorithm), *operands) for algorithm in dict.fromkeys(plan.algorithms())
    ]
    counts = np.array([*map(_counts, runs)], "float64")
    return counts, np.min([[*map(_nanoseconds, runs)] for _ in range(_ROUNDS)], axis=0)


def fit(measured: list[tuple[Any, Any]]) -> Any:
    """To relative errors, and most of all to those between the ways of one contraction that are worth choosing."""
    rows, wanted = [], []
    for counts, times in measured:
        relative, weights = counts / times[:, None], times.min() / times
        rows += [0.3 * relative, weights[:, None] * (relative - np.average(relative, 0, weights))]
        wanted += [np.full(len(times), 0.3), np.zeros(len(times))]
    matrix = np.concatenate(rows)
    scales = np.abs(matrix).max(axis=0) + 1e-30
    return nnls(matrix / scales, np.concatenate(wanted))[0] / scales


def main() -> None:
    cases = contractions(random.Random(0))
    measured = [measure(*next(cases)) for _ in range(_CONTRACTIONS)]
    constants = fit(measured)
    for name, constant in zip(estimate.NANOSECONDS, constants, strict=True):
        print(f'    "{name}": {float(f"{constant:.3g}")},')
    losses = [times[np.argmin(counts @ constants)] / times.min() for counts, times in measured]
    print(
        f"The choice takes {np.exp(np.log(losses).mean()):.3f} of the fastest's time, and {max(losses):.2f} at worst."
    )


if __name__ == "__main__":
    main()
