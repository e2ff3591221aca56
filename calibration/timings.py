"""Reads what `measure` wrote, and finds the point of the design space behind each time."""

import json
import lzma
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from anylt.backends.triton.kinds import Design
from anylt.backends.triton.space import Point, Space
from anylt.bench.case import Case
from anylt.device import Device, Location
from anylt.planning.arguments import describe, gather
from anylt.planning.options import parse_options
from anylt.planning.plan import bound_to
from anylt.probe import capabilities
from anylt.request import Request


class Timed(NamedTuple):
    microseconds: float
    point: Point
    #: None for the small-matrix kernel.
    design: Design | None


class Record(NamedTuple):
    case: Case
    request: Request
    space: Space
    #: Of eager PyTorch, and of the Lt library's first choice if it had one.
    vendor: float
    library: float | None
    ours: list[Timed]


def _record(data: dict[str, Any]) -> Record:
    case, times = Case(**data["case"]), data["times"]
    device = Device(**data["device"] | {"location": Location(*data["device"]["location"])})
    arguments = gather(False, **case.arguments())
    described = describe(arguments.arrays, specs_allowed=True)
    request = bound_to(arguments, described, parse_options(arguments.options)).request
    space = Space(request.problem, device, capabilities.device_features(device), request.constraints)
    points: list[tuple[Point, Design | None]] = [
        (point, design)
        for design in space.designs
        for how in space.schedules(design)
        for point in space.points_of(design, *how)
    ]
    points += ((point, None) for point in space.small_points())
    ours = [Timed(times[name], *x) for x in points if (name := str(x[0].algorithm())) in times]
    library = next((time for name, time in times.items() if "blaslt/" in name), None)
    return Record(case, request, space, times["vendor"], library, ours)


def read(paths: Sequence[str]) -> Iterator[Record]:
    for path in paths:
        with (lzma.open if path.endswith(".xz") else open)(path, "rt") as file:
            yield from (_record(json.loads(line)) for line in file)
