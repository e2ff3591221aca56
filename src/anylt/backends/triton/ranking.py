"""A problem's points, best estimate first. Only those that are asked for are worked out."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from anylt.backends.triton import elementwise, estimate, estimate_small
from anylt.backends.triton.designs import designs_for
from anylt.backends.triton.kinds import Design, Kind
from anylt.backends.triton.space import Point, Space
from anylt.cost import Rates
from anylt.schedule import Schedule


@lru_cache(1024)
def _paces(kind: Kind) -> tuple[Rates, list[tuple[Design, estimate.Pace]]]:
    rates = Rates.of(kind.device, kind.features)
    return rates, [(design, estimate.pace_of(design, kind, rates)) for design in designs_for(kind)[0]]


def ranked(space: Space) -> Iterator[tuple[float, Point]]:
    """With their seconds. Schedules are weighed only once a lower bound on them is the least figure left."""
    if not space.designs:
        yield from ((elementwise.seconds(x.tiling, space.device), x) for x in space.elementwise_points())
    rates, paces = _paces(space.kind) if space.designs else (Rates.of(space.device), [])
    sizes, arrivals = estimate.Sizes.of(space.problem), itertools.count()
    heap: list[tuple[Any, ...]] = [
        (estimate.floor(pace, sizes), next(arrivals), x, pace) for x, pace in paces
    ]
    heap += ((estimate_small.microseconds(x, rates), next(arrivals), x) for x in space.small_points())
    heapq.heapify(heap)

    def weigh(design: Design, pace: estimate.Pace, schedules: Iterable[tuple[Schedule, bool]]) -> None:
        for how in schedules:
            heapq.heappush(heap, (estimate.microseconds(pace, sizes, *how), next(arrivals), design, *how))

    while heap:
        microseconds, _, *entry = heapq.heappop(heap)
        match entry:
            case [point]:
                yield microseconds * 1e-6, point
            case [design, pace]:
                schedules = space.schedules(design)
                weigh(design, pace, [next(schedules)])
                heapq.heappush(
                    heap, (microseconds + pace.least_join, next(arrivals), design, pace, schedules)
                )
            case [design, estimate.Pace() as pace, schedules]:
                weigh(design, pace, schedules)
            case _:
                yield from ((microseconds * 1e-6, point) for point in space.points_of(*entry))
