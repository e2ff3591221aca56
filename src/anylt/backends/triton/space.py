"""The ways in which our kernels can run one problem: each design with each schedule, and the small-matrix kernel."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.base import Algorithm, Knob, Rejection
from anylt.backends.triton import elementwise, hopper, hopper_split, portable, small
from anylt.backends.triton.arguments import WORKSPACE, Launch
from anylt.backends.triton.designs import designs_for
from anylt.backends.triton.kinds import Design, Kind
from anylt.backends.triton.packing import Packing
from anylt.backends.triton.planes import Planes
from anylt.backends.triton.stored import Form, Stored
from anylt.backends.triton.tiling import MOST_BLOCKS, Tiling, ceil_div, needs_wide_indices
from anylt.device import Device
from anylt.dtypes import COMPLEXES
from anylt.probe.capabilities import lanes_in
from anylt.problem import Problem
from anylt.request import UNCONSTRAINED, Constraints
from anylt.schedule import Schedule, schedules


class Point(NamedTuple):
    #: A `Design.kernel`, "small" or "elementwise".
    kernel: str
    tiling: Tiling
    packings: tuple[Packing, ...]
    #: The kernel computes out.T = b.T @ a.T.
    transposed: bool
    routes: hopper.Routes | None = None
    share: small.Share | None = None
    planes: tuple[Planes, ...] = ()
    constraints: Constraints = UNCONSTRAINED

    @property
    def fresh_planes(self) -> list[Planes]:
        """Those that are made at each call."""
        return [planes for planes in self.planes if planes.packed.source == WORKSPACE]

    @property
    def passes(self) -> list[Packing | Planes]:
        return [*self.packings, *self.fresh_planes]

    def algorithm(self) -> Algorithm:
        """No knob depends on the number of rows, so a tuned algorithm can serve other token counts."""
        tiling, schedule = self.tiling, self.tiling.schedule
        knobs: dict[str, Knob] = {"tile": str(tiling.tile), "transposed": self.transposed}
        if self.kernel not in ("small", "elementwise"):
            packed = {"ab"[bool(packing.original.source)] for packing in self.packings}
            knobs["packed"] = "".join(sorted(packed)) or "none"
            knobs["schedule"] = schedule.kind
        if self.routes:
            knobs |= {"load": self.routes.a, "store": self.routes.out, "stages": self.routes.stages}
        rare: dict[str, Knob] = {
            "split": schedule.split,
            "xcc_mapping": tiling.chiplets > 1,
            "atomic": tiling.atomic,
            "boxed_inputs": bool(self.routes and self.routes.boxes_inputs),
            "planes": "+".join(str(x.pieces) for x in self.planes),
        }
        return Algorithm("triton", self.kernel, (*knobs.items(), *(x for x in rare.items() if x[1])))

    def launches(self, device: Device, features: frozenset[str]) -> list[Launch]:
        tiling, early_start = self.tiling, "dependent_launch" in features
        return [
            *(packing.launch(early_start) for packing in self.packings),
            *([tiling.clearing(early_start)] if tiling.atomic else ()),
            *(planes.launch(tiling.signs) for planes in self.fresh_planes),
            self._product(device, features, early_start),
            *(
                x.launch(self.constraints.compute_units or MOST_BLOCKS, early_start)
                for x in tiling.reductions
                if not x.is_direct
            ),
        ]

    def _product(self, device: Device, features: frozenset[str], early_start: bool) -> Launch:
        if self.share:
            return small.launch(self.tiling, self.share, lanes_in(features), early_start)
        if self.kernel == "elementwise":
            return elementwise.launch(self.tiling, early_start)
        if not self.routes:
            return portable.launch(self.tiling, device, features, self.kernel)
        if self.kernel == "hopper":
            return hopper.launch(self.tiling, self.routes, device)
        invariant = self.constraints.batch_invariant
        return hopper_split.launch(self.tiling, self.routes, self.planes, self.transposed, invariant, device)


class Space:
    """For a problem with at most two batch modes, whose a and b have one dtype."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        features: frozenset[str],
        constraints: Constraints = UNCONSTRAINED,
    ) -> None:
        self.problem, self.device, self.constraints = problem, device, constraints
        self._stored = []
        for index, operand in enumerate(problem.operands):
            shape = problem.shape_of(index)
            self._stored.append(Stored(operand, *shape, Form.of(operand, problem.batch, *shape), index))
        forms = [stored.form for stored in self._stored]
        self.kind = Kind.of(problem, forms, device, features, constraints)
        # Blocks spread over every compute unit, so only their number can leave some free.
        self._most_blocks = constraints.compute_units or MOST_BLOCKS

    def schedules(self, design: Design) -> Iterator[tuple[Schedule, bool]]:
        """Each with whether its fix-up is atomic. The first has whole tiles only."""
        problem, tile = self.problem, design.tile
        m, n = problem.spans[::-1] if design.transposed else problem.spans
        tiles = problem.batch_size * ceil_div(m, tile.m) * ceil_div(n, tile.n)
        capacity = min(self.device.compute_units * design.blocks_per_unit, self._most_blocks)
        for schedule in schedules(tiles, ceil_div(problem.k, tile.k), capacity):
            yield schedule, False
            if self.constraints.batch_invariant:
                return
            if schedule.shared and self.constraints.atomic:
                yield schedule, True

    def _oriented(self, transposed: bool, stored: list[Stored]) -> tuple[Problem, tuple[Stored, ...]]:
        if not transposed:
            return self.problem, tuple(stored)
        a, b, *rest = map(Stored.transposed, stored)
        return self.problem.transposed(), (b, a, *rest)

    def points_of(self, design: Design, schedule: Schedule, atomic: bool) -> Iterator[Point]:
        stored, packed_bytes = self._stored.copy(), 0
        packings: tuple[Packing, ...] = ()
        for index in itertools.compress(range(self.problem.factors), (*design.pack, design.pack[1])):
            packing = Packing.of(stored[index], self.problem.batch, packed_bytes, self._most_blocks)
            stored[index] = packing.packed
            packings += (packing,)
            packed_bytes += packing.nbytes
        oriented = self._oriented(design.transposed, stored)
        planes: tuple[Planes, ...] = ()
        a, b = oriented[1][:2]
        for x in (b, a.transposed())[: bool(design.planes) + design.both_planes]:
            if self.kind.presplit[x.source] == design.planes:
                planes += (Planes.after(x, self.problem.batch, design.planes),)
            else:
                place = WORKSPACE, packed_bytes
                planes += (Planes.of(x, self.problem.batch, design.planes, place, self._most_blocks),)
                packed_bytes += planes[-1].nbytes
            if needs_wide_indices(planes[-1].packed.rows):
                return
        piece = (
            (16 * design.tile.warps, design.routes.run)
            if design.kernel == "hopper" and design.routes
            else None
        )
        for chiplets in dict.fromkeys((self.device.chiplets, 1)):
            tiling = Tiling(*oriented, design.tile, schedule, packed_bytes, chiplets, atomic, piece)
            if design.kernel in ("portable", "portable_split") or not tiling.wide:
                routing = design.transposed, design.routes
                yield Point(design.kernel, tiling, packings, *routing, None, planes, self.constraints)

    def refusal(self) -> str:
        """Why none of our kernels takes the problem; empty if that is for each to say."""
        problem = self.problem
        complexes = {x.dtype in COMPLEXES for x in problem.operands[0 if problem.k else problem.factors :]}
        if len(complexes) > 1 or (True in complexes and problem.epilogue.lanes > 1):
            return "its arrays must be all real, or all complex with no halves taken"
        if problem.epilogue.reductions and problem.epilogue_dtype in COMPLEXES:
            return "it does not reduce complex numbers"
        reduced = problem.operands[-len(problem.epilogue.results) :][: problem.epilogue.reductions]
        if any(stride == 0 for x in reduced for group in x.groups for _, stride in group):
            return "a reduction must keep all of a group of modes, or none"
        if problem.epilogue.reductions and self.constraints.batch_invariant:
            return "the order of a reduction depends on the tile, which batch_invariant=True forbids"
        return ""

    @property
    def designs(self) -> tuple[Design, ...]:
        return designs_for(self.kind)[0] if self.problem.k and not self.refusal() else ()

    def elementwise_points(self) -> Iterator[Point]:
        if self.problem.k or self.refusal():
            return
        # Along the lines of the last array that is not broadcast.
        along = (
            x for x in reversed(self._stored[self.problem.factors :]) if x.operand.row and x.operand.column
        )
        transposed = not next(along, self._stored[-1]).by_rows
        problem, stored = self._oriented(transposed, self._stored)
        tiling = elementwise.tiling_for(problem, stored, self.device, self._most_blocks)
        yield Point("elementwise", tiling, (), transposed, constraints=self.constraints)

    def _why_not_small(self) -> str:
        problem = self.problem
        if problem.is_grouped:
            return "takes no groups of modes"
        if self.constraints.batch_invariant:
            return "batch_invariant=True needs a kernel that takes any number of rows"
        if problem.factors + len(problem.epilogue.results) > 3 or problem.epilogue.reductions:
            return "takes one product, and stores one result"
        if problem.epilogue_dtype in COMPLEXES and len({x.dtype for x in problem.operands}) > 1:
            return "with complex numbers, every array must have the same dtype"
        return ""

    def small_points(self) -> Iterator[Point]:
        m, n, out = self.problem.m, self.problem.n, self.problem.out
        if max(self.problem.k, min(m, n)) > small.LARGEST_SIDE or self._why_not_small():
            return
        turned = n > m if max(m, n) > small.LARGEST_SIDE else out.column != 1 and out.row == 1
        for transposed in {turned, turned and n != 1}:
            problem, stored = self._oriented(transposed, self._stored)
            if matrices := small.as_small_matrices(problem):
                for share in small.shares(matrices):
                    schedule = Schedule.of(small.blocks(matrices, share), 1, self._most_blocks)
                    tiling = Tiling(matrices, stored, share.tile(matrices), schedule, 0)
                    yield Point("small", tiling, (), transposed, share=share)

    def points(self) -> Iterator[Point]:
        for design in self.designs:
            for schedule, atomic in self.schedules(design):
                yield from self.points_of(design, schedule, atomic)
        yield from self.small_points()
        yield from self.elementwise_points()

    def rejections(self) -> Iterator[Rejection]:
        if reason := self.refusal() or ("" if self.problem.k else "there is nothing to multiply"):
            yield Rejection("triton's products", reason)
            return
        yield from designs_for(self.kind)[1]
        if not any(self.small_points()):
            sizes = f"{small.MIN_MATRICES} or more matrices, or rows, with no other side over {small.LARGEST_SIDE}"
            yield Rejection("triton/small", self._why_not_small() or f"takes {sizes}")
