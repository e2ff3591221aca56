"""Copies and sums of NumPy arrays, where NumPy's own loops would waste the cache or the vector units."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

_CACHE_LINE, _PAGE = 64, 4096
#: A call of NumPy's is worth making for this many elements.
_LEAST_BLOCK = 1 << 13
#: How many lines of the source a block reads in turn. Those that are whole pages apart compete for few cache sets.
_LINES, _COMPETING_LINES = 256, 32
#: NumPy's loop over an axis this short costs more than its elements do.
_SHORT_AXIS = 4
#: The bytes that NumPy moves as one element.
_WORDS = (2, 4, 8, 16)
#: Longer sums are made in parts, which also keeps their rounding errors from piling up.
_LONGEST_SUM = 1 << 12
#: Summing these is bound by memory, so BLAS gains nothing; and each lane of a vector takes a part of the sum.
_LONG_LINES = range(256, 8 * _LONGEST_SUM)
_EINSUM_LABELS = 52
_Block = tuple[Any, ...]


def _slowest_first(strides: Sequence[int], shape: Sequence[int]) -> list[int]:
    return sorted((axis for axis, n in enumerate(shape) if n > 1), key=lambda axis: -abs(strides[axis]))


def _cut(shape: tuple[int, ...], axes: Sequence[int], most: int) -> Iterator[dict[int, slice]]:
    """The `axes`, slowest first, into pieces of up to `most` elements."""
    parts = {}
    for axis in reversed(axes):
        count = -(-shape[axis] // max(most, 1))
        parts[axis] = [slice(shape[axis] * i // count, shape[axis] * (i + 1) // count) for i in range(count)]
        most //= shape[axis]
    return (
        dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*map(parts.__getitem__, axes))
    )


@lru_cache(256)
def _blocks(shape: tuple[int, ...], written: tuple[int, ...], read: tuple[int, ...]) -> list[_Block]:
    """NumPy goes in the order of the `written` strides, and comes back to a line it has read only much later."""
    order, size = _slowest_first(written, shape), math.prod(shape)
    fastest = min(order, key=lambda axis: abs(read[axis]) or math.inf)
    inner = order[order.index(fastest) + 1 :]
    lines = math.prod(shape[axis] for axis in inner if abs(read[axis]) >= _CACHE_LINE)
    competes = inner and read[inner[-1]] % _PAGE == 0 and shape[inner[-1]] > 2 * _COMPETING_LINES
    most = _COMPETING_LINES if competes else _LINES
    if 1 < lines <= _SHORT_AXIS and len(inner) == 1:
        most = 1
    elif lines <= 2 * most or shape[inner[-1]] <= _SHORT_AXIS:
        return [(...,)]
    most = max(most, _LEAST_BLOCK * math.prod(shape[axis] for axis in inner) // size)
    return [
        tuple(cut.get(axis, slice(None)) for axis in range(len(shape))) for cut in _cut(shape, inner, most)
    ]


def copy(destination: Any, source: Any) -> None:
    """The two do not overlap, unless they are the same elements."""
    if destination.size < 8 * _LEAST_BLOCK or destination.shape != source.shape:
        np.copyto(destination, source, "unsafe")
        return
    line = destination.shape[-1] * destination.itemsize
    is_lined = destination.strides[-1] == source.strides[-1] == source.itemsize
    if is_lined and line in _WORDS and destination.dtype == source.dtype:
        destination, source = destination.view(f"V{line}"), source.view(f"V{line}")
    for block in _blocks(destination.shape, destination.strides, source.strides):
        np.copyto(destination[block], source[block], "unsafe")


@cache
def _ones(dtype: np.dtype[Any]) -> Any:
    return np.ones(_LONGEST_SUM, dtype)


def _summed_middle(x: Any) -> Any:
    """[..., summed, after] to [..., after]. BLAS has wider vectors than NumPy's sums."""
    *before, length, after = x.shape
    if after == 1 and length in _LONG_LINES:
        return np.einsum("...i->...", x[..., 0])[..., None]
    if length > _LONGEST_SUM:
        whole = length - length % _LONGEST_SUM
        parts = _summed_middle(x[..., :whole, :].reshape(*before, -1, _LONGEST_SUM, after))
        return _summed_middle(parts) + _summed_middle(x[..., whole:, :])
    ones = _ones(x.dtype)[:length]
    return np.matmul(x[..., 0], ones)[..., None] if after == 1 else np.matmul(ones, x)


def summed(array: Any, axes: tuple[int, ...]) -> Any:
    """Keeping the axes."""
    if array.size < _LEAST_BLOCK:
        return np.add.reduce(array, axes, array.dtype, keepdims=True)
    order = _slowest_first(array.strides, array.shape)
    order += [axis for axis in range(array.ndim) if axis not in order]
    x = array.transpose(order)
    if array.dtype.char not in "fd" or not x.flags.c_contiguous:
        if _suits_einsum(array.shape, array.dtype, axes):
            return _sum_of_products((array,), axes)
        return np.add.reduce(array, axes, array.dtype, keepdims=True)
    shape = [*x.shape]
    runs = [
        [*run]
        for is_summed, run in itertools.groupby(range(x.ndim), lambda at: order[at] in axes)
        if is_summed
    ]
    # The longest first, which leaves the least for the others.
    for run in sorted(runs, key=lambda run: -math.prod([shape[at] for at in run])):
        first, last = run[0], run[-1] + 1
        if math.prod(shape[first:last]) > 1:
            x = _summed_middle(x.reshape(math.prod(shape[:first]), -1, math.prod(shape[last:])))
            shape[first:last] = [1] * len(run)
    return x.reshape(shape).transpose(sorted(range(array.ndim), key=order.__getitem__))


def dot(a: Any, b: Any, axes: tuple[int, ...]) -> Any | None:
    """See `Library.dot`."""
    suits = _suits_einsum(tuple(map(max, a.shape, b.shape)), a.dtype, axes)
    return _sum_of_products((a, b), axes) if suits else None


def _suits_einsum(shape: tuple[int, ...], dtype: np.dtype[Any], axes: tuple[int, ...]) -> bool:
    """NumPy's `einsum` is faster than its `sum`, but adds one term after another."""
    is_accurate = dtype.kind in "iu" or math.prod([shape[axis] for axis in axes]) <= _LONGEST_SUM
    return is_accurate and len(shape) <= _EINSUM_LABELS


def _sum_of_products(arrays: Sequence[Any], axes: tuple[int, ...]) -> Any:
    """Of arrays of one rank and dtype, keeping the axes."""
    labels = range(arrays[0].ndim)
    interleaved = [x for array in arrays for x in (array, labels)]
    sums = np.einsum(*interleaved, [axis for axis in labels if axis not in axes])
    return np.asarray(sums)[tuple([None if axis in axes else slice(None) for axis in labels])]
