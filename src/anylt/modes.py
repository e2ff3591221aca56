"""The modes of a contraction: its axes, merged where every array allows, and sorted into a problem's groups."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from anylt.dtypes import ITEMSIZE
from anylt.problem import Group, Operand
from anylt.spec import SECTOR_BYTES, Spec

#: An array that is this many times smaller than the largest has no say in the order of the modes.
_NEGLIGIBLE = 8
#: Under this many elements a launch outweighs the work, so problems share kernels by having as many modes.
_SHARES_KERNELS, _SHARED_COUNTS = 1 << 17, (4, 16, 64)


class Extents(NamedTuple):
    """Each factor has all these axes, with length 1 where it is broadcast."""

    kept: tuple[int, ...]
    summed: tuple[int, ...] = ()


class Mode(NamedTuple):
    length: int
    #: For each array of the request.
    strides: tuple[int, ...]
    #: The request's axes that it stands for, fastest first. The summed ones follow the result's.
    axes: tuple[int, ...]
    #: "batch", "m", "n" or "k"; "batch" for all if nothing is multiplied.
    role: str


def size_of(modes: Iterable[Mode]) -> int:
    return math.prod(mode.length for mode in modes)


def modes_of(specs: Sequence[Spec], factors: int, extents: Extents, multiplies: bool) -> list[Mode]:
    """Of a contraction's arrays. Axes of length 1 have none."""
    shape, summed = extents.kept, extents.summed * multiplies
    columns = []
    for index, spec in enumerate(specs):
        strides = [stride * (length != 1) for length, stride in zip(spec.shape, spec.strides, strict=True)]
        if index < factors:
            columns.append(strides if multiplies else [0] * len(shape))
        else:
            columns.append([0] * (len(shape) - len(strides)) + strides + [0] * len(summed))
    modes = []
    for axis, strides_at in enumerate(zip(*columns, strict=True)):
        if axis >= len(shape):
            length, role = summed[axis - len(shape)], "k"
        elif not multiplies or (strides_at[0] and any(strides_at[1:factors])):
            length, role = shape[axis], "batch"
        else:
            length, role = shape[axis], "n" if any(strides_at[1:factors]) else "m"
        if length != 1:
            modes.append(Mode(length, strides_at, (axis,), role))
    return _merged(modes)


def _merged(modes: list[Mode]) -> list[Mode]:
    # A mode can only continue one with smaller strides.
    merged: list[Mode] = []
    ends: dict[tuple[str, tuple[int, ...]], int] = {}
    for mode in sorted(modes, key=lambda mode: (sum(map(abs, mode.strides)), -mode.axes[0])):
        place = ends.pop((mode.role, mode.strides), len(merged))
        if place < len(merged):
            first = merged[place]
            mode = merged[place] = first._replace(
                length=first.length * mode.length, axes=first.axes + mode.axes
            )
        else:
            merged.append(mode)
        ends[mode.role, tuple(stride * mode.length for stride in mode.strides)] = place
    return merged


def in_order_of(modes: Iterable[Mode], array: int) -> list[Mode]:
    """Fastest first; those that the array lacks come last."""
    return sorted(modes, key=lambda mode: abs(mode.strides[array]) or math.inf)


def bytes_in(modes: Iterable[Mode], specs: Sequence[Spec], array: int) -> int:
    return ITEMSIZE[specs[array].dtype] * size_of(mode for mode in modes if mode.strides[array])


def product_groups(modes: list[Mode], specs: Sequence[Spec]) -> dict[str, list[Mode]]:
    """By role. Each starts with the fastest mode of the largest array that has its fastest there."""
    out, groups = len(specs) - 1, {}
    fastest = {x: next((mode.role for mode in in_order_of(modes, x)), "") for x in (0, 1, out)}
    for role, arrays in (("batch", (out, 0, 1)), ("m", (out, 0)), ("n", (out, 1)), ("k", (0, 1))):
        leader = max(arrays, key=lambda x: (fastest[x] == role, bytes_in(modes, specs, x)))
        groups[role] = in_order_of((mode for mode in modes if mode.role == role), leader)
    return groups


def _split(mode: Mode, first: int) -> list[Mode]:
    if mode.length <= first or mode.length % first:
        return [mode]
    rest = mode._replace(length=mode.length // first, strides=tuple(x * first for x in mode.strides))
    return [mode._replace(length=first), rest]


def pass_groups(modes: list[Mode], specs: Sequence[Spec], reduced: range) -> list[list[Mode]]:
    """For an element-wise pass: any batch groups, the rows and the columns.

    The columns follow the largest array, and the rows one that is ordered otherwise, so that a tile has long runs of
    both. Each result in `reduced` keeps all of a group or none of it.
    """

    def fate(mode: Mode) -> tuple[bool, ...]:
        return tuple(mode.strides[array] == 0 for array in reduced)

    sizes = {array: bytes_in(modes, specs, array) for array in reversed(range(len(specs)))}
    large = [
        x for x in sorted(sizes, key=lambda x: -sizes[x]) if sizes[x] * _NEGLIGIBLE > max(sizes.values())
    ]
    lead, *others = [in_order_of(modes, array) for array in large] or [modes]
    if not lead:
        return [[], []]
    crossing = list({order[0]: order for order in reversed(others) if order[0] != lead[0]}.values())
    other = next(itertools.chain(crossing, (order for order in others if order != lead)), None)
    columns, free = lead[:1], lead[1:]
    if other is None:
        other = sorted(lead, key=lambda mode: fate(mode) == fate(lead[0]) and bool(reduced))
    rows = [mode for mode in other if mode in free][:1]
    free = [mode for mode in free if mode not in rows]
    if len(crossing) > 1 and fate(third := crossing[1][0]) == fate(rows[0]):
        # A sector of each of the two is then within a tile.
        free.remove(third)
        run = SECTOR_BYTES // min(ITEMSIZE[specs[array].dtype] for array in large)
        rows = [
            x for pair in itertools.zip_longest(_split(rows[0], run), _split(third, run)) for x in pair if x
        ]
    is_plain = other == lead and not reduced
    while choices := [
        (size_of(group), group, mode)
        for group, order in ((rows, other), (columns, lead))[: 2 - is_plain]
        for mode in [mode for mode in order if mode in free and fate(mode) == fate(group[0])][:1]
    ]:
        _, group, mode = min(choices, key=lambda choice: choice[0])
        group.append(mode)
        free.remove(mode)
    batches = {kind: [mode for mode in free if fate(mode) == kind] for kind in map(fate, free)}
    return [*batches.values(), rows, columns]


def shared_count(groups: Sequence[list[Mode]]) -> int:
    """How many modes every group of a small problem is given; 0 if each keeps its own."""
    most = max(map(len, groups))
    if most < 2 or size_of(itertools.chain(*groups)) >= _SHARES_KERNELS:
        return 0
    return next((count for count in _SHARED_COUNTS if count >= most), 0)


def _group(modes: list[Mode], array: int) -> Group:
    steps: list[tuple[int, int]] = []
    for length, strides, *_ in modes:
        if steps and math.prod(steps[-1]) == strides[array]:
            steps[-1] = steps[-1][0] * length, steps[-1][1]
        else:
            steps.append((length, strides[array]))
    return tuple(steps)


def operand_of(spec: Spec, array: int, groups: Sequence[list[Mode]], count: int = 0) -> Operand:
    """`groups` are the batch's, the rows and the columns. `count` is a `shared_count`."""
    own = [_group(modes, array) for modes in groups]
    if count:
        own = [steps + ((1, 0),) * (count - len(steps)) for steps in own]
    *batch, row, column = (
        # What is not a single stride must pass neither for a broadcast nor for a line.
        2 if count or (len(steps) > 1 and not steps[0][1]) else steps[0][1] if steps else 0
        for steps in own
    )
    kept = tuple(steps if len(steps) > 1 else () for steps in own)
    facts = spec.alignment, spec.conjugated, spec.negated, spec.pieces
    return Operand(spec.dtype, tuple(batch), row, column, *facts, kept if any(kept) else ())
