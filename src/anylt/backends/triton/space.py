"""Enumerates the ways in which our kernels can run a problem."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.base import Algorithm, Knob, Rejection
from anylt.backends.triton import hopper, portable, portable_tiles, small
from anylt.backends.triton.arguments import Launch, Stored
from anylt.backends.triton.packing import Packing
from anylt.backends.triton.tiling import Tile, Tiling, ceil_div
from anylt.device import Device
from anylt.dtypes import COMPLEXES, HALVES
from anylt.probe.capabilities import lanes_in
from anylt.problem import Problem
from anylt.request import UNCONSTRAINED, Constraints
from anylt.schedule import Schedule, schedules

#: HIP counts a launch's threads in 32 bits.
_MOST_BLOCKS = 1 << 23


class Point(NamedTuple):
    #: "hopper", "portable", "portable_tma" or "small"
    kernel: str
    tiling: Tiling
    packings: tuple[Packing, ...]
    #: The kernel computes out.T = b.T @ a.T.
    transposed: bool
    routes: hopper.Routes | None = None
    share: small.Share | None = None

    def algorithm(self) -> Algorithm:
        """No knob depends on the number of rows, so a tuned algorithm can serve other token counts."""
        tiling, schedule = self.tiling, self.tiling.schedule
        knobs: dict[str, Knob] = {"tile": str(tiling.tile), "transposed": self.transposed}
        if not self.share:
            knobs["packed"] = "".join(sorted("ab"[p.original.source] for p in self.packings)) or "none"
            knobs["schedule"] = schedule.kind
        if self.routes:
            knobs |= {"load": self.routes.a, "store": self.routes.out, "stages": self.routes.stages}
        rare = {"split": schedule.split, "xcc_mapping": tiling.chiplets > 1, "atomic": tiling.atomic}
        return Algorithm("triton", self.kernel, (*knobs.items(), *(x for x in rare.items() if x[1])))

    def launches(self, device: Device, features: frozenset[str]) -> list[Launch]:
        early_start = "dependent_launch" in features
        if self.share:
            return [small.launch(self.tiling, self.share, lanes_in(features), early_start)]
        before = [packing.launch(early_start) for packing in self.packings]
        if self.tiling.atomic:
            before.append(self.tiling.clearing(early_start))
        if self.routes:
            return [*before, hopper.launch(self.tiling, self.routes, device)]
        return [*before, portable.launch(self.tiling, device, features, self.kernel == "portable_tma")]


class _Oriented:
    """A problem as it is or transposed, with some of its operands packed."""

    def __init__(self, problem: Problem, transposed: bool, pack: tuple[bool, bool], most_blocks: int) -> None:
        stored = [Stored(operand, *problem.shape_of(i), i) for i, operand in enumerate(problem.operands)]
        self.packings: tuple[Packing, ...] = ()
        self.packed_bytes = 0
        for index in itertools.compress(range(2), pack):
            packing = Packing.of(stored[index], problem.batch, self.packed_bytes, most_blocks)
            stored[index] = packing.packed
            self.packings += (packing,)
            self.packed_bytes += packing.nbytes
        if transposed:
            stored = [x.transposed() for x in (stored[1], stored[0], *stored[2:])]
        self.problem = problem.transposed() if transposed else problem
        self.stored, self.transposed = tuple(stored), transposed


def _fitting(tiles: tuple[Tile, ...], m: int, n: int) -> list[Tile]:
    """The smallest tiles, and the others of which more than half is used."""
    return [tile for tile in tiles if tile[:2] == tiles[0][:2] or (2 * m > tile.m and 2 * n > tile.n)]


class _Space:
    def __init__(
        self, problem: Problem, device: Device, features: frozenset[str], constraints: Constraints
    ) -> None:
        self.problem, self.device, self.features, self.constraints = problem, device, features, constraints
        self.a, self.b = (Stored(problem.operands[i], *problem.shape_of(i), i) for i in range(2))
        # Blocks spread over every compute unit, so only their number can leave some free.
        self.most_blocks = constraints.compute_units or _MOST_BLOCKS

    def _scheduled(
        self, oriented: _Oriented, kernel: str, tile: Tile, resident: int, routes: hopper.Routes | None = None
    ) -> Iterator[Point]:
        problem = oriented.problem
        tiles = problem.batch_size * ceil_div(problem.m, tile.m) * ceil_div(problem.n, tile.n)
        capacity = min(self.device.compute_units * resident, self.most_blocks)
        for schedule in schedules(tiles, max(ceil_div(problem.k, tile.k), 1), capacity):
            if schedule.shared and self.constraints.batch_invariant:
                return
            atomics = (False, True) if schedule.shared and self.constraints.atomic else (False,)
            for chiplets, atomic in itertools.product(dict.fromkeys((self.device.chiplets, 1)), atomics):
                tiling = Tiling(
                    problem, oriented.stored, tile, schedule, oriented.packed_bytes, chiplets, atomic
                )
                if kernel == "portable" or not tiling.wide:
                    yield Point(kernel, tiling, oriented.packings, oriented.transposed, routes)

    def why_not_hopper(self) -> str:
        if missing := hopper.NEEDS - self.features:
            return f"{self.device.arch} lacks {', '.join(sorted(missing))}"
        if self.problem.a.dtype not in HALVES or self.problem.epilogue_dtype != "float32":
            return "takes float16 and bfloat16, with a result no wider than float32"
        return "" if self.problem.k else "there is nothing to multiply"

    def hopper(self) -> Iterator[Point]:
        problem, a, b = self.problem, self.a, self.b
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
            oriented = _Oriented(problem, transposed, pack, self.most_blocks)
            for tile in _fitting(tiles, max(oriented.problem.m, 64), oriented.problem.n):
                for routes in hopper.routes(oriented.stored[0], oriented.stored[-1], tile, self.device):
                    yield from self._scheduled(oriented, "hopper", tile, 1, routes)

    def why_not_portable(self) -> str:
        if self.problem.epilogue_dtype in COMPLEXES:
            return "it takes no complex numbers"
        if self.constraints.batch_invariant and not self.why_not_hopper():
            return "batch_invariant=True keeps to one kernel at every size, and that is triton/hopper"
        return ""

    def portable(self) -> Iterator[Point]:
        problem, a, b = self.problem, self.a, self.b
        tiles = portable_tiles.tiles(a.operand.dtype, problem.sum_dtype, self.device, self.features)
        ways = {("portable", (False, False))}
        if problem.k and a.operand.itemsize <= 2:
            ways.add(("portable", (not a.is_vectorisable, not b.is_vectorisable)))
            if "tma" in self.features and a.operand.dtype in HALVES and not self.constraints.batch_invariant:
                ways.add(("portable_tma", (not a.is_mappable, not b.is_mappable)))
        if self.constraints.batch_invariant:
            # Another tile could take other matrix instructions, which may round differently.
            fitting = _fitting(tiles, 64, 64)[-1:]
        else:
            fitting = [*small.one_step_tiles(problem, self.features), *_fitting(tiles, problem.m, problem.n)]
        for kernel, pack in sorted(ways):
            oriented = _Oriented(problem, False, pack, self.most_blocks)
            for tile in fitting[-1:] if kernel == "portable_tma" else fitting:
                yield from self._scheduled(oriented, kernel, tile, tile.resident)

    def why_not_small(self) -> str:
        problem = self.problem
        if self.constraints.batch_invariant:
            return "batch_invariant=True needs a kernel that takes any number of rows"
        if problem.epilogue_dtype in COMPLEXES and len({x.dtype for x in problem.operands}) > 1:
            return "with complex numbers, every array must have the same dtype"
        if problem.k > small.LARGEST_SIDE or not any(self._as_small_matrices()):
            return f"takes {small.MIN_MATRICES} or more matrices, or rows, with no other side over {small.LARGEST_SIDE}"
        return ""

    def _as_small_matrices(self) -> Iterator[tuple[_Oriented, Problem]]:
        m, n, out = self.problem.m, self.problem.n, self.problem.out
        turned = n > m if max(m, n) > small.LARGEST_SIDE else out.column != 1 and out.row == 1
        for transposed in {turned, turned and n != 1}:
            oriented = _Oriented(self.problem, transposed, (False, False), self.most_blocks)
            if matrices := small.as_small_matrices(oriented.problem):
                yield oriented, matrices

    def small(self) -> Iterator[Point]:
        for oriented, matrices in self._as_small_matrices():
            for share in small.shares(matrices):
                schedule = Schedule.of(small.blocks(matrices, share), 1, self.most_blocks)
                tiling = Tiling(matrices, oriented.stored, share.tile(matrices), schedule, 0)
                yield Point("small", tiling, (), oriented.transposed, share=share)


def points(
    problem: Problem, device: Device, features: frozenset[str], constraints: Constraints = UNCONSTRAINED
) -> tuple[list[Point], list[Rejection]]:
    """For a problem with at most two batch modes, whose a and b have one dtype."""
    space = _Space(problem, device, features, constraints)
    found: list[Point] = []
    rejections = []
    for family, reason in (
        (space.hopper, space.why_not_hopper()),
        (space.portable, space.why_not_portable()),
        (space.small, space.why_not_small()),
    ):
        if reason:
            rejections.append(Rejection(f"triton/{family.__name__}", reason))
        else:
            found += family()
    return found, rejections
