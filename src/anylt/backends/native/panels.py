"""Cuts a product into panels whose temporaries stay small. Only views are made here."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from anylt.request import Request

#: The most that a panel's converted operands and sums may take. The epilogue's temporaries come on top.
PANEL_BYTES = 32 << 20
#: BLAS slows down on products shallower than this, so the result is cut before K is cut further.
_EFFICIENT_DEPTH = 256


class Panel(NamedTuple):
    """Views of equal rank: a [..., m, k], a b [..., k, n] for each lane, and the epilogue's arrays [..., m, n]."""

    a: Any
    bs: tuple[Any, ...]
    others: tuple[Any, ...]

    @classmethod
    def whole(cls, arrays: Sequence[Any], request: Request) -> "Panel":
        """From a request's arrays, putting back the axes that vectors and broadcasting leave out."""
        a, *bs = arrays[: request.factors]
        others = [_with_rank(array, len(request.shape)) for array in arrays[request.factors :]]
        if bs[0].ndim == 1:
            bs, others = [bs[0][:, None]], [array[..., None] for array in others]
        elif request.linear:
            bs = [b.swapaxes(-1, -2) for b in bs]
        if a.ndim == 1:
            a, others = a[None], [array[..., None, :] for array in others]
        rank = others[-1].ndim
        return cls(_with_rank(a, rank), tuple(_with_rank(b, rank) for b in bs), tuple(others))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the sums."""
        a, b = self.a.shape, self.bs[0].shape
        return (*map(max, a[:-2], b[:-2]), a[-2], b[-1])

    def halves(self, axis: int) -> Iterator["Panel"]:
        """Split the sums along `axis`, and each operand that runs along it."""
        length, rows, columns = self.shape[axis], self.a.ndim - 2, self.a.ndim - 1
        for part in (slice(0, length // 2), slice(length // 2, length)):
            yield Panel(
                self.a if axis == columns else _cut(self.a, axis, part),
                self.bs if axis == rows else tuple(_cut(b, axis, part) for b in self.bs),
                tuple(_cut(array, axis, part) for array in self.others),
            )

    def rows(self) -> Iterator[tuple[tuple[int, ...], "Panel"]]:
        """Each row of the result as a panel of matrices, with the batch index of the b that it takes."""

        def clamped(array: Any, index: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(i * (length > 1) for i, length in zip(index, array.shape, strict=False))

        for index in itertools.product(*map(range, self.shape[:-1])):
            a, *others = (x[clamped(x, index)][None] for x in (self.a, *self.others))
            place = clamped(self.bs[0], index[:-1])
            yield place, Panel(a, tuple(b[place] for b in self.bs), tuple(others))


def slices_of_k(a: Any, b: Any, step: int) -> Iterator[tuple[Any, Any]]:
    if step >= a.shape[-1]:
        yield a, b
        return
    for start in range(0, a.shape[-1], step):
        yield a[..., start : start + step], b[..., start : start + step, :]


def _with_rank(array: Any, rank: int) -> Any:
    return array if array.ndim == rank else array[(None,) * (rank - array.ndim)]


def _cut(array: Any, axis: int, part: slice) -> Any:
    return array if array.shape[axis] == 1 else array[(slice(None),) * axis + (part,)]


def cut_to_fit(
    panel: Panel, itemsize: int, copies_a: bool = False, copies_b: bool = False
) -> Iterator[tuple[Panel, int]]:
    """Panels, each with a step along K, such that its sums and the copies of one step fit PANEL_BYTES."""
    # Half is for the sums and half for the operands.
    room = PANEL_BYTES // 2 // itemsize
    *batch, m, n = panel.shape
    depth = panel.a.shape[-1]
    a_per_step = copies_a * math.prod(panel.a.shape[:-1])
    b_per_step = copies_b * math.prod(panel.bs[0].shape[:-2]) * n
    step = room // (a_per_step + b_per_step) if copies_a or copies_b else depth
    sums_fit = math.prod(panel.shape) <= room
    if sums_fit and step >= min(depth, _EFFICIENT_DEPTH):
        yield panel, step
        return
    rows_first = a_per_step >= b_per_step if sums_fit else m >= n
    batch_axes = (axis for axis, length in enumerate(batch) if length > 1)
    for half in panel.halves(next(batch_axes, len(batch) + (not rows_first))):
        yield from cut_to_fit(half, itemsize, copies_a, copies_b)
