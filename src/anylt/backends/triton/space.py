"""Enumerates the ways in which our kernels can run a problem."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.base import Algorithm, Rejection
from anylt.backends.triton import hopper, portable, portable_tiles
from anylt.backends.triton.arguments import Launch, Stored
from anylt.backends.triton.packing import Packing
from anylt.backends.triton.tiling import Tile, Tiling, ceil_div
from anylt.device import Device
from anylt.dtypes import HALVES
from anylt.problem import Problem
from anylt.schedule import Schedule

#: A worker's share of a tile must be worth the partial sums that it stores.
_MIN_SHARED_STEPS = 2


class Point(NamedTuple):
    #: "hopper", "portable" or "portable_tma"
    kernel: str
    tiling: Tiling
    packings: tuple[Packing, ...]
    #: The kernel computes out.T = b.T @ a.T.
    transposed: bool
    routes: hopper.Routes | None = None

    def algorithm(self) -> Algorithm:
        schedule = self.tiling.schedule
        knobs = {
            "tile": str(self.tiling.tile),
            "transposed": self.transposed,
            "packed": "".join(sorted("ab"[packing.original.source] for packing in self.packings)) or "none",
            "shared_tiles": schedule.shared_tiles,
            "workers": schedule.workers,
            "sharers": schedule.sharers if schedule.shared else 0,
        }
        if self.routes:
            knobs |= {"load": self.routes.a, "store": self.routes.out}
        return Algorithm("triton", self.kernel, tuple(knobs.items()))

    def launches(self, device: Device, features: frozenset[str]) -> list[Launch]:
        packs = [packing.launch("dependent_launch" in features) for packing in self.packings]
        if self.routes:
            return [*packs, hopper.launch(self.tiling, self.routes, device)]
        return [*packs, portable.launch(self.tiling, device, features, self.kernel == "portable_tma")]


def schedules(problem: Problem, tile: Tile, capacity: int) -> Iterator[Schedule]:
    """Whole tiles only; then ways to share the tiles of a last wave that would leave workers idle."""
    tiles = problem.batch_size * ceil_div(problem.m, tile.m) * ceil_div(problem.n, tile.n)
    depth = max(ceil_div(problem.k, tile.k), 1)
    yield Schedule.of(tiles, depth, capacity)
    rest = tiles % capacity
    if not rest or tiles > 8 * capacity:
        return
    most = min(capacity // rest, depth // _MIN_SHARED_STEPS)
    for split in sorted({most, most // 2, most // 4, min(most, 2)} - {0, 1}):
        yield Schedule.of(tiles, depth, capacity, rest, rest * split)
    if capacity % rest and rest * depth >= 4 * _MIN_SHARED_STEPS * capacity:
        yield Schedule.of(tiles, depth, capacity, rest, capacity)


class _Oriented:
    """A problem as it is or transposed, with some of its operands packed."""

    def __init__(self, problem: Problem, transposed: bool, pack: tuple[bool, bool]) -> None:
        stored = [Stored(operand, *problem.shape_of(i), i) for i, operand in enumerate(problem.operands)]
        self.packings: tuple[Packing, ...] = ()
        self.packed_bytes = 0
        for index in itertools.compress(range(2), pack):
            packing = Packing.of(stored[index], problem.batch, self.packed_bytes)
            stored[index] = packing.packed
            self.packings += (packing,)
            self.packed_bytes += packing.nbytes
        if transposed:
            stored = [x.transposed() for x in (stored[1], stored[0], *stored[2:])]
        self.problem = problem.transposed() if transposed else problem
        self.stored, self.transposed = tuple(stored), transposed

    def points(
        self, kernel: str, tile: Tile, capacity: int, routes: hopper.Routes | None = None
    ) -> Iterator[Point]:
        for schedule in schedules(self.problem, tile, capacity):
            tiling = Tiling(self.problem, self.stored, tile, schedule, self.packed_bytes)
            if kernel == "portable" or not tiling.wide:
                yield Point(kernel, tiling, self.packings, self.transposed, routes)


def _fitting(tiles: tuple[Tile, ...], m: int, n: int) -> list[Tile]:
    """The smallest tile, and the others of which more than half is used."""
    return [tiles[0], *(tile for tile in tiles[1:] if 2 * m > tile.m and 2 * n > tile.n)]


def _hopper_points(problem: Problem, a: Stored, b: Stored, device: Device) -> Iterator[Point]:
    unmapped = (not a.is_mappable, not b.is_mappable)
    turned = problem.n > problem.m
    ways = [
        (turned, unmapped, hopper.NARROW_TILES),
        (turned and problem.m <= 128, unmapped, hopper.WIDE_TILES),
    ]
    # The kernel's left operand needs no copy at any alignment.
    if unmapped[0] and a.has_contiguous_lines:
        ways.append((False, (False, unmapped[1]), hopper.NARROW_TILES + hopper.WIDE_TILES))
    if unmapped[1] and b.has_contiguous_lines:
        ways.append((True, (unmapped[0], False), hopper.NARROW_TILES + hopper.WIDE_TILES))
    for transposed, pack, tiles in ways:
        oriented = _Oriented(problem, transposed, pack)
        for tile in _fitting(tiles, max(oriented.problem.m, 64), oriented.problem.n):
            for routes in hopper.routes(oriented.stored[0], oriented.stored[-1], tile, device):
                yield from oriented.points("hopper", tile, device.compute_units, routes)


def _portable_points(
    problem: Problem, a: Stored, b: Stored, device: Device, features: frozenset[str]
) -> Iterator[Point]:
    ways = {("portable", (False, False))}
    if problem.k and a.operand.itemsize <= 2:
        ways.add(("portable", (not a.is_vectorisable, not b.is_vectorisable)))
        if "tma" in features and a.operand.dtype in HALVES:
            ways.add(("portable_tma", (not a.is_mappable, not b.is_mappable)))
    tiles = portable_tiles.tiles(a.operand.dtype, problem.sum_dtype, device, features)
    fitting = _fitting(tiles, problem.m, problem.n)
    for kernel, pack in sorted(ways):
        oriented = _Oriented(problem, False, pack)
        for tile in fitting[-1:] if kernel == "portable_tma" else fitting:
            yield from oriented.points(kernel, tile, device.compute_units * tile.resident)


def points(problem: Problem, device: Device, features: frozenset[str]) -> tuple[list[Point], list[Rejection]]:
    """For a problem with at most two batch modes, whose a and b have one dtype."""
    a, b = (Stored(problem.operands[i], *problem.shape_of(i), i) for i in range(2))
    found = list(_portable_points(problem, a, b, device, features))
    if missing := hopper.NEEDS - features:
        reason = f"{device.arch} lacks {', '.join(sorted(missing))}"
    elif problem.a.dtype not in HALVES or problem.epilogue_dtype != "float32":
        reason = "takes float16 and bfloat16, with a result no wider than float32"
    elif not problem.k:
        reason = "there is nothing to multiply"
    else:
        return [*_hopper_points(problem, a, b, device), *found], []
    return found, [Rejection("triton/hopper", reason)]
