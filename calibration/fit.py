"""Fits `anylt/cost.json` to timings: `python -m calibration.fit timings.jsonl ...`. It needs SciPy, and no GPU."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from anylt import cost
from anylt.backends.base import NotFused
from anylt.backends.blaslt import estimate as vendor_estimate
from anylt.backends.blaslt.backend import vendor_rates
from anylt.backends.blaslt.gemm import Gemm
from anylt.backends.blaslt.lowering import lower
from anylt.backends.blaslt.vendors import VENDORS
from anylt.backends.triton import estimate, estimate_small
from anylt.bench.results import is_behind
from calibration import timings
from calibration.timings import Record, Timed

Entry = tuple[Record, Timed]
#: Holds a constant that the timings say little about near its last value.
_INERTIA = 0.4
#: Falling behind the vendor once costs as much as this much time, on a logarithmic scale, lost elsewhere.
_BEHIND = 5.0
_LONG_MICROSECONDS = 40


def estimates(entries: Sequence[Entry]) -> Callable[[], Any]:
    """A function that gives their microseconds under the present constants."""
    designs: dict[Any, int] = {}
    calls = []
    for record, (_, point, design) in entries:
        kind = record.space.kind._replace(m=0, n=0, is_wide=False, one_step_tiles=())
        place = designs.setdefault((design, kind, cost.Rates.of(kind.device, kind.features)), len(designs))
        calls.append((place, estimate.Sizes.of(record.space.problem), point))

    def evaluate() -> Any:
        paces: list[Any] = [estimate.pace_of(*key) if key[0] else key[2] for key in designs]
        return np.array(
            [
                estimate_small.microseconds(point, paces[place])
                if point.share
                else estimate.microseconds(paces[place], sizes, point.tiling.schedule, False)
                for place, sizes, point in calls
            ]
        )

    return evaluate


def adjust(family: str, residuals: Callable[[], Any], loss: str = "soft_l1", steps: int = 25) -> None:
    constants = cost.CONSTANTS[family]
    start = np.log(list(constants.values()))

    def residuals_at(change: Any) -> Any:
        constants.update(zip(constants, np.exp(start + change).tolist(), strict=True))
        return np.concatenate([residuals(), _INERTIA * change])

    residuals_at(least_squares(residuals_at, 0 * start, loss=loss, f_scale=0.05, max_nfev=steps).x)
    constants.update({name: float(f"{value:.3g}") for name, value in constants.items()})


def ranking_residuals(evaluate: Callable[[], Any], measured: Any, weights: Any, cases: Any) -> Any:
    """The differences within a case count more than their level."""
    errors, (_, places) = np.log(evaluate() / measured), np.unique(cases, return_inverse=True)
    level = np.bincount(places, weights * errors) / np.bincount(places, weights)
    # The lowest estimate wins, so one that is too low does more harm than one that is too high.
    return np.where(errors < 0, 1.4, 1) * weights * (2 * errors - level[places])


def fit_family(family: str, entries: Sequence[Entry]) -> None:
    """A case's fastest algorithms count most."""
    evaluate, measured = estimates(entries), np.array([timed.microseconds for _, timed in entries])
    best = np.array([min(timed.microseconds for timed in record.ours) for record, _ in entries])
    weights = (best / measured) ** 2 * (1 + (best > _LONG_MICROSECONDS))
    cases = np.array([id(record) for record, _ in entries])
    adjust(family, partial(ranking_residuals, evaluate, measured, weights, cases))
    errors = np.abs(np.log(evaluate() / measured))
    print(f"{family}: {len(entries)} times, with a mean error of {np.average(errors, weights=weights):.1%}")


def by_family(records: Sequence[Record]) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for record in records:
        for timed in record.ours:
            family = estimate.family_of(timed.design, record.space.kind) if timed.design else "small"
            found[family].append((record, timed))
    return found


def choices(records: Sequence[Record]) -> list[tuple[float, Timed]]:
    """For each, the lowest estimate among our timed algorithms, and that algorithm."""
    estimated = iter(estimates([(record, timed) for record in records for timed in record.ours])())
    return [min(((next(estimated), x) for x in record.ours), key=lambda pair: pair[0]) for record in records]


def fused_product(record: Record) -> Gemm | None:
    try:
        return lower(record.request, VENDORS[0]).gemm if record.library else None
    except NotFused:
        return None


def fit_vendor(family: str, entries: Sequence[tuple[Record, Gemm]]) -> None:
    """First to the library's times; then to choosing well between it and our kernels."""
    records = [record for record, _ in entries]
    library = np.array([record.library for record in records])
    ours_estimated, ours = np.array([(x, timed.microseconds) for x, timed in choices(records)]).T
    # A little stricter than "behind", since these times have noise and other cards differ.
    behind = expit((ours - np.maximum(1.01 * library, library + 0.15)) / (0.01 * library))
    loss_if_ours = np.maximum(np.log(ours / library), 0) + _BEHIND * behind
    loss_if_vendor = np.maximum(np.log(library / ours), 0)

    def estimated() -> Any:
        return np.array(
            [vendor_estimate.microseconds(gemm, vendor_rates(x.space.device)) for x, gemm in entries]
        )

    def losses(doubt: float) -> Any:
        theirs = estimated()
        choosing_ours = expit(np.log(theirs / ours_estimated) / doubt)
        lost = choosing_ours * loss_if_ours + (1 - choosing_ours) * loss_if_vendor
        return 3 * np.sqrt(lost + 0.03 * np.log(theirs / library) ** 2)

    adjust(family, lambda: np.log(estimated() / library), steps=40)
    for doubt in (0.04, 0.015):
        adjust(family, partial(losses, doubt), "linear", 60)
    chosen = np.where(ours_estimated < estimated(), ours, library)
    gain, late = np.exp(np.log(library / chosen).mean()), sum(map(is_behind, chosen * 1e-6, library * 1e-6))
    print(f"{family}: {len(entries)} shapes, {gain:.3f}x the library, behind it on {late}")


def fit_vendors(records: Sequence[Record]) -> None:
    found = defaultdict(list)
    for record in records:
        if gemm := fused_product(record):
            found[vendor_estimate.family_of(gemm)].append((record, gemm))
    for family, entries in found.items():
        fit_vendor(family, entries)


def save() -> None:
    with open(cost.CONSTANTS_PATH, "w") as file:
        print(json.dumps(cost.CONSTANTS, indent=1), file=file)


if __name__ == "__main__":
    records = [record for record in timings.read(sys.argv[1:]) if record.ours]
    for family, entries in by_family(records).items():
        fit_family(family, entries)
    fit_vendors(records)
    save()
