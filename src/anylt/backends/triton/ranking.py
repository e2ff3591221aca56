"""A problem's points, best estimate first. Only those that are asked for are worked out."""

import heapq
import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from anylt.backends.triton import estimate, estimate_small
from anylt.backends.triton.designs import Design, Kind, designs_for
from anylt.backends.triton.space import Point, Space
from anylt.cost import Rates


@lru_cache(1024)
def _paces(kind: Kind) -> tuple[Rates, list[tuple[Design, estimate.Pace]]]:
    rates = Rates.of(kind.device, kind.features)
    return rates, [(design, estimate.pace_of(design, kind, rates)) for design in designs_for(kind)[0]]


def ranked(space: Space) -> Iterator[tuple[float, Point]]:
    """With their seconds. A design's schedules are weighed only once its lower bound is the least figure left."""
    rates, paces = _paces(space.kind)
    sizes, arrivals = estimate.Sizes.of(space.problem), itertools.count()
    heap: list[tuple[Any, ...]] = [
        (estimate.floor(pace, sizes), next(arrivals), x, pace) for x, pace in paces
    ]
    heap += (
        (estimate_small.microseconds(point, rates), next(arrivals), point) for point in space.small_points()
    )
    heapq.heapify(heap)
    while heap:
        microseconds, _, *entry = heapq.heappop(heap)
        match entry:
            case [point]:
                yield microseconds * 1e-6, point
            case [design, pace]:
                for how in space.schedules(design):
                    microseconds = estimate.microseconds(pace, sizes, *how)
                    heapq.heappush(heap, (microseconds, next(arrivals), design, *how))
            case _:
                yield from ((microseconds * 1e-6, point) for point in space.points_of(*entry))
