"""Cuts a product into panels whose temporaries stay small. Only views are made here."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

#: The most that a panel's converted operands and sums may take. The epilogue's temporaries come on top.
PANEL_BYTES = 32 << 20
#: BLAS slows down on products shallower than this, so the result is cut before K is cut further.
_EFFICIENT_DEPTH = 256


class Panel(NamedTuple):
    """Views of equal rank: a [..., m, k], b [..., k, n], and the epilogue's inputs and out [..., m, n]."""

    a: Any
    b: Any
    inputs: tuple[Any, ...]
    out: Any

    @classmethod
    def whole(cls, arrays: Sequence[Any], linear: bool) -> "Panel":
        """From a request's arrays, putting back the axes that vectors and broadcasting leave out."""
        a, b, *rest = arrays
        rest = [_with_rank(array, rest[-1].ndim) for array in rest]
        if b.ndim == 1:
            b, rest = b[:, None], [array[..., None] for array in rest]
        elif linear:
            b = b.swapaxes(-1, -2)
        if a.ndim == 1:
            a, rest = a[None], [array[..., None, :] for array in rest]
        *inputs, out = rest
        return cls(_with_rank(a, out.ndim), _with_rank(b, out.ndim), tuple(inputs), out)

    def halves(self, axis: int) -> Iterator["Panel"]:
        """Split the result along `axis`, and each operand that runs along it."""
        length = self.out.shape[axis]
        rows, columns = self.out.ndim - 2, self.out.ndim - 1
        for part in (slice(0, length // 2), slice(length // 2, length)):
            yield Panel(
                self.a if axis == columns else _cut(self.a, axis, part),
                self.b if axis == rows else _cut(self.b, axis, part),
                tuple(_cut(array, axis, part) for array in self.inputs),
                _cut(self.out, axis, part),
            )

    def rows(self) -> Iterator[tuple[tuple[int, ...], "Panel"]]:
        """Each row of the result as a panel of matrices, with the batch index of the b that it takes."""

        def clamped(array: Any, index: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(i * (length > 1) for i, length in zip(index, array.shape, strict=False))

        for index in itertools.product(*map(range, self.out.shape[:-1])):
            a, *inputs, out = (x[clamped(x, index)][None] for x in (self.a, *self.inputs, self.out))
            place = clamped(self.b, index[:-1])
            yield place, Panel(a, self.b[place], tuple(inputs), out)

    def slices_of_k(self, step: int) -> Iterator[tuple[Any, Any]]:
        depth = self.a.shape[-1]
        if step >= depth:
            yield self.a, self.b
            return
        for start in range(0, depth, step):
            yield self.a[..., start : start + step], self.b[..., start : start + step, :]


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
    *batch, m, n = panel.out.shape
    depth = panel.a.shape[-1]
    a_per_step = copies_a * math.prod(panel.a.shape[:-1])
    b_per_step = copies_b * math.prod(panel.b.shape[:-2]) * n
    step = room // (a_per_step + b_per_step) if copies_a or copies_b else depth
    sums_fit = math.prod(panel.out.shape) <= room
    if sums_fit and step >= min(depth, _EFFICIENT_DEPTH):
        yield panel, step
        return
    rows_first = a_per_step >= b_per_step if sums_fit else m >= n
    batch_axes = (axis for axis, length in enumerate(batch) if length > 1)
    for half in panel.halves(next(batch_axes, len(batch) + (not rows_first))):
        yield from cut_to_fit(half, itemsize, copies_a, copies_b)
