"""Places an array in a larger poisoned buffer, so that a stray read spoils the result and a stray write shows."""

import math
from dataclasses import dataclass

import numpy as np

from support.libraries import NumpyArrays, host_dtype

#: Elements before and after the array. A multiple of every alignment.
GUARD = 256


@dataclass(frozen=True)
class Layout:
    #: The last two axes are stored swapped.
    transposed: bool = False
    #: All axes, outermost in memory first; instead of `transposed`.
    order: tuple | None = None
    #: Unused elements after each line.
    pad: int = 0
    #: Unused elements before the first.
    offset: int = 0
    #: The innermost stride.
    step: int = 1
    #: An unused slab follows each batch axis, so that no two axes can be merged.
    gaps: bool = False
    #: Axes with stride 0.
    repeated: tuple = ()
    #: Axes with a negative stride.
    reversed: tuple = ()
    #: PyTorch's lazy views.
    conjugated: bool = False
    negated: bool = False

    def exists_in(self, library):
        return not self.reversed if library == "torch" else not (self.conjugated or self.negated)

    def strides(self, shape):
        """In elements, before any axis is reversed."""
        order = list(self.order or range(len(shape)))
        if self.transposed:
            order[-2:] = order[-2:][::-1]
        strides, stride = [0] * len(shape), self.step
        for depth, axis in enumerate(order[::-1]):
            if axis not in self.repeated:
                strides[axis] = stride
                stride *= max(shape[axis], 1) + (self.gaps and depth > 0)
                stride += self.pad * (depth == 0)
        return tuple(strides)

    def representable(self, values):
        """`values`, made constant along the repeated axes."""
        first = tuple(slice(0, 1) if axis in self.repeated else slice(None) for axis in range(values.ndim))
        return np.broadcast_to(values[(*first, ...)], values.shape)


DENSE = Layout()
TRANSPOSED = Layout(transposed=True)


def poison(shape, dtype):
    """NaN, or for integers an unlikely value."""
    dtype = host_dtype(dtype)
    byte = 1 if dtype.kind == "b" else 0x5B if dtype.kind in "iu" else 0xFF
    return np.full(math.prod(shape) * dtype.itemsize, byte, np.uint8).view(dtype).reshape(shape)


class Placed:
    """`.array` is the library's view of `values`, which must be representable in `layout`."""

    def __init__(self, arrays, values, layout=DENSE):
        self._arrays, self._layout, self._shape = arrays, layout, values.shape
        strides = layout.strides(values.shape)
        span = 1 + sum(
            max(length - 1, 0) * stride for length, stride in zip(values.shape, strides, strict=True)
        )
        self._before = poison((GUARD + layout.offset + span + GUARD,), values.dtype.name)
        stored = np.conj(values) if layout.conjugated else values
        self._view(NumpyArrays("cpu"), self._before)[...] = -stored if layout.negated else stored
        self._buffer = arrays.upload(self._before)
        self.array = self._view(arrays, self._buffer)
        if layout.conjugated:
            self.array = self.array.conj()
        if layout.negated:
            self.array = arrays.torch._neg_view(self.array)

    def _view(self, arrays, flat):
        layout, shape = self._layout, self._shape
        view = arrays.view(flat, GUARD + layout.offset, shape, layout.strides(shape))
        if layout.reversed:
            view = view[
                tuple(slice(None, None, -1 if i in layout.reversed else 1) for i in range(len(shape)))
            ]
        return view

    def is_untouched(self):
        return self._arrays.download(self._buffer).tobytes() == self._before.tobytes()

    def read(self):
        """The values now, having checked that nothing around them has changed."""
        host, after = NumpyArrays("cpu"), self._arrays.download(self._buffer)
        values = self._view(host, after).copy()
        self._view(host, after)[...] = self._view(host, self._before)
        changed = np.flatnonzero(after.view(np.uint8) != self._before.view(np.uint8)) // after.itemsize
        assert not changed.size, f"written outside the array, first at element {changed[0] - GUARD}"
        return values
