"""Designs that go element by element: passes, reductions, and products too small or too thin for tiles."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from anylt.backends.opencl.launches import (
    Axis,
    Design,
    Launch,
    Machine,
    axes_of,
    ceil_div,
    layout_of,
    size_of,
    variant_of,
)
from anylt.backends.opencl.source import Variant
from anylt.dtypes import ITEMSIZE, parts_of
from anylt.epilogue import COPY, DOT, Result
from anylt.problem import Problem

#: No work-item is started to reduce fewer elements.
_LEAST_SHARE = 32
#: A sum that is this deep is also offered as a reduction, which cuts it into parts.
_DEEP = 256


class _Habits(NamedTuple):
    group: int
    #: Steps of work in a run, and how far apart its elements are.
    run: int
    spacing: int
    #: Work-items that keep a compute unit busy, and how many of them advance at once.
    occupancy: int
    lanes: int
    #: In cycles: one step of a work-item, and a launch.
    step: float
    launch: float


_HABITS = {"cpu": _Habits(1, 1024, 1, 4, 1, 4, 3e4), "gpu": _Habits(128, 8, 32, 1024, 1024, 200, 6e3)}


class Sweep(NamedTuple):
    """A kernel over every place along some axes."""

    variant: Variant
    places: tuple[int, ...]
    #: The first is the depth.
    axes: Sequence[Axis]

    def of_results(self, wanted: Sequence[int]) -> "Sweep":
        """Without the other results, or the factors if nothing is multiplied."""
        variant, first = self.variant, len(self.places) - len(self.variant.results)
        unread = 0 if self.axes[0].length else variant.factors
        arrays = [*range(unread, first), *(first + index for index in wanted)]
        variant = variant._replace(
            dtypes=tuple(variant.dtypes[at] for at in arrays),
            factors=variant.factors - unread,
            results=tuple(variant.results[index] for index in wanted),
        )
        axes = [Axis(length, tuple(strides[at] for at in arrays)) for length, strides in self.axes]
        return Sweep(variant, tuple(self.places[at] for at in arrays), axes)


def _in_order(axes: Iterable[Axis], array: int) -> list[Axis]:
    """The array's fastest first, and merged where every array allows."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[array]) or math.inf):
        if merged and axis.strides == tuple(stride * merged[-1].length for stride in merged[-1].strides):
            merged[-1] = merged[-1]._replace(length=merged[-1].length * axis.length)
        elif axis.length > 1:
            merged.append(axis)
    return merged


def _into_scratch(axes: Iterable[Axis], stride: int) -> list[Axis]:
    """With a dense array in the last one's place, whose elements are `stride` apart."""
    dense = []
    for axis in axes:
        dense.append(Axis(axis.length, (*axis.strides[:-1], stride)))
        stride *= axis.length
    return dense


class Sweeps:
    """Collects the launches of one design."""

    def __init__(self, machine: Machine, arrays: int, workspace_limit: int) -> None:
        self._machine, self._habits = machine, _HABITS[machine.target.kind]
        self._arrays, self._limit = arrays, workspace_limit
        self._launches: list[Launch] = []
        self._scratch: list[int] = []
        self._cycles = 0.0

    def design(self, kernel: str) -> Design:
        return Design(kernel, {}, self._cycles, tuple(self._launches), tuple(self._scratch))

    def new_scratch(self, nbytes: int) -> int:
        self._scratch.append(nbytes)
        return self._arrays + len(self._scratch) - 1

    def add(self, sweep: Sweep) -> "Sweeps":
        """Each reduction takes launches of its own, and the other results share one."""
        reductions = [result.reduction for result in sweep.variant.results]
        for index, reduction in enumerate(reductions):
            if reduction:
                self._reduce(sweep.of_results([index]))
        if stored := [index for index, reduction in enumerate(reductions) if not reduction]:
            variant, places, (depth, *axes) = sweep.of_results(stored)
            axes = _in_order(axes, -1) or [depth._replace(length=1)]
            run, spacing, runs = self._runs(axes[0], depth, True)
            items = runs * size_of(axes[1:])
            self._launch(Sweep(variant, places, (depth, *axes)), (items, 1, 1, runs, run, spacing, 0), items)
        return self

    def _runs(self, axis: Axis, depth: Axis, is_fastest: bool) -> tuple[int, int, int]:
        """Their length, the spacing of their elements, and how many the axis has."""
        run = max(self._habits.run // max(depth.length, 1), 1)
        spacing = min(self._habits.spacing, ceil_div(axis.length, run)) if is_fastest else 1
        return run, spacing, ceil_div(axis.length, run * spacing) * spacing

    def _reduce(self, sweep: Sweep) -> None:
        variant, places, (depth, *axes) = sweep
        largest = max(range(len(places)), key=lambda at: size_of(x for x in axes if x.strides[at]))
        axes = _in_order(axes, largest)
        kept, folded = ([x for x in axes if bool(x.strides[-1]) == keeps] for keeps in (True, False))
        folded = folded or [Axis(1, (0,) * len(places))]
        folds_fastest = not (axes and axes[0].strides[-1])
        run, spacing, runs = self._runs(folded[0], depth, folds_fastest)
        results, terms, pieces = size_of(kept), size_of(folded), runs * size_of(folded[1:])
        # Enough to fill the device, and to keep each part's sum short, since rounding errors grow with that.
        wanted = max(self._machine.units * self._habits.occupancy // results, math.isqrt(terms) // 8)
        size = results * ITEMSIZE[variant.epilogue_dtype]
        parts = max(min(wanted, pieces, terms // _LEAST_SHARE, (self._limit - sum(self._scratch)) // size), 1)
        header = results, pieces, parts, runs, run, spacing, folds_fastest
        if parts == 1:
            self._launch(Sweep(variant, places, (depth, *folded, *kept)), header, results)
            return
        partials, dense, dtype = (
            self.new_scratch(parts * size),
            _into_scratch(kept, parts),
            variant.epilogue_dtype,
        )
        first = variant._replace(dtypes=(*variant.dtypes[:-1], dtype))
        self._launch(
            Sweep(first, (*places[:-1], partials), (depth, *folded, *dense)), header, results * parts
        )
        joining = joining_variant(dtype, variant.dtypes[-1], dtype, variant.results[0].reduction)
        both = (Axis(x.length, (x.strides[-1], y.strides[-1])) for x, y in zip(dense, kept, strict=True))
        self._reduce(Sweep(joining, (partials, places[-1]), (Axis(0, (0, 0)), Axis(parts, (1, 0)), *both)))

    def _launch(self, sweep: Sweep, header: tuple[int, ...], items: int) -> None:
        habits, (variant, places, axes) = self._habits, sweep
        group = min(habits.group, self._machine.target.work_group)
        self._launches.append(Launch(variant, places, layout_of(header, axes), ceil_div(items, group), group))
        steps = size_of(axes[1:]) * (axes[0].length * parts_of(variant.sum_dtype) + 1) + 8 * items
        self._cycles += habits.launch + habits.step * steps / min(items, self._machine.units * habits.lanes)


def joining_variant(source: str, destination: str, through: str, reduction: str | None) -> Variant:
    """Of a copy, or of a reduction with nothing before it."""
    return Variant("direct", (source, destination), 0, COPY.nodes, (Result(0, reduction),), through, through)


def designs(problem: Problem, machine: Machine, workspace_limit: int, may_split: bool) -> Iterator[Design]:
    count = len(problem.operands)
    whole = Sweep(variant_of("direct", problem), tuple(range(count)), axes_of(problem))
    yield Sweeps(machine, count, workspace_limit).add(whole).design("direct")
    if may_split and problem.k >= _DEEP:
        yield _as_dots(problem, whole, Sweeps(machine, count, workspace_limit))


def _as_dots(problem: Problem, whole: Sweep, sweeps: Sweeps) -> Design:
    """Each lane's sums are a reduction of products, and a pass finishes them."""
    (depth, *axes), dtype, factors = whole.axes, problem.sum_dtype, problem.factors
    dense = [axis.strides[-1] for axis in _into_scratch(axes, 1)]
    lanes = [sweeps.new_scratch(size_of(axes) * ITEMSIZE[dtype]) for _ in range(1, factors)]
    for b, sums in enumerate(lanes, 1):
        dtypes = problem.a.dtype, problem.operands[b].dtype, dtype
        own = [
            Axis(length, (strides[0], strides[b], stride))
            for (length, strides), stride in zip(whole.axes, (0, *dense), strict=True)
        ]
        dot = Variant("direct", dtypes, 0, DOT.nodes, DOT.results, dtype, dtype)
        sweeps.add(Sweep(dot, (0, b, sums), (Axis(0, (0, 0, 0)), *own)))
    epilogue = problem.epilogue.after_products()
    dtypes_after = (*[dtype] * len(lanes), *whole.variant.dtypes[factors:])
    finishing = whole.variant._replace(dtypes=dtypes_after, factors=0, nodes=epilogue.nodes)
    after = [
        Axis(length, (*[stride] * len(lanes), *strides[factors:]))
        for (length, strides), stride in zip((depth._replace(length=0), *axes), (0, *dense), strict=True)
    ]
    return sweeps.add(Sweep(finishing, (*lanes, *whole.places[factors:]), after)).design("dots")
