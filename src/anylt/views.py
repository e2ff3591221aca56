"""Parts of the caller's arrays, as backends take them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from anylt.dtypes import ITEMSIZE
from anylt.spec import Spec, alignment_of

#: For each new axis: its length, and the old axes whose strides add up to its own.
Axes = tuple[tuple[int, tuple[int, ...]], ...]


def shape_and_strides(axes: Axes, strides: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple([length for length, _ in axes]), tuple([sum([strides[i] for i in old]) for _, old in axes])


def restrided(spec: Spec, axes: Axes) -> Spec:
    shape, strides = shape_and_strides(axes, spec.strides)
    return replace(spec, shape=shape, strides=strides, pieces=0)


class View(NamedTuple):
    """One of the call's arrays, or half of it."""

    name: str
    #: Which half, and of which axis, counted from the end.
    half: int | None = None
    axis: int = -1
    #: Where axes of length 1 are then put in, as a reduction takes them out.
    inserted: tuple[int, ...] = ()
    #: What the array is given before all that.
    axes: Axes | None = None

    @property
    def label(self) -> str:
        return self.name if self.half is None else f"{self.name}, {('first', 'second')[self.half]} half"

    def _ordered(self, whole: Spec) -> Spec:
        return whole if self.axes is None else restrided(whole, self.axes)

    def offset(self, whole: Spec) -> int:
        """In bytes."""
        if not self.half:
            return 0
        spec = self._ordered(whole)
        return spec.shape[self.axis] // 2 * spec.strides[self.axis] * ITEMSIZE[spec.dtype]

    def spec(self, whole: Spec) -> Spec:
        spec = self._ordered(whole)
        if self.half is None and not self.inserted:
            return spec
        shape, strides = list(spec.shape), list(spec.strides)
        # Both halves claim the lesser alignment, so that one kernel can read either.
        alignment = spec.alignment
        if self.half is not None:
            alignment = alignment_of(alignment, self._replace(half=1).offset(whole))
            shape[self.axis] //= 2
        for axis in self.inserted:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return replace(spec, shape=tuple(shape), strides=tuple(strides), alignment=alignment, pieces=0)

    def of(self, array: Any, restride: Callable[[Any, Axes], Any] | None = None) -> Any:
        """`restride` is the array's `Library.restrided`, which only `axes` need."""
        if self.axes is not None:
            assert restride is not None
            array = restride(array, self.axes)
        if self.half is not None:
            length = array.shape[self.axis] // 2
            part = slice(self.half * length, (self.half + 1) * length)
            array = array[(..., part, *[slice(None)] * (-1 - self.axis))]
        if self.inserted:
            axes = range(array.ndim + len(self.inserted))
            array = array[tuple(None if axis in self.inserted else slice(None) for axis in axes)]
        return array
