"""Parts of the caller's arrays, as backends take them."""

from dataclasses import replace
from typing import Any, NamedTuple

from anylt.dtypes import ITEMSIZE
from anylt.spec import Spec, alignment_of


class View(NamedTuple):
    """One of the call's arrays, or half of it."""

    name: str
    #: Which half, and of which axis, counted from the end.
    half: int | None = None
    axis: int = -1
    #: Where axes of length 1 are then put in, as a reduction takes them out.
    inserted: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return self.name if self.half is None else f"{self.name}, {('first', 'second')[self.half]} half"

    def offset(self, spec: Spec) -> int:
        """In bytes."""
        return spec.shape[self.axis] // 2 * spec.strides[self.axis] * ITEMSIZE[spec.dtype] if self.half else 0

    def spec(self, whole: Spec) -> Spec:
        if self.half is None and not self.inserted:
            return whole
        shape, strides = list(whole.shape), list(whole.strides)
        # Both halves claim the lesser alignment, so that one kernel can read either.
        alignment = whole.alignment
        if self.half is not None:
            alignment = alignment_of(alignment, self._replace(half=1).offset(whole))
            shape[self.axis] //= 2
        for axis in self.inserted:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return replace(whole, shape=tuple(shape), strides=tuple(strides), alignment=alignment, pieces=0)

    def of(self, array: Any) -> Any:
        if self.half is not None:
            length = array.shape[self.axis] // 2
            part = slice(self.half * length, (self.half + 1) * length)
            array = array[(..., part, *[slice(None)] * (-1 - self.axis))]
        if self.inserted:
            axes = range(array.ndim + len(self.inserted))
            array = array[tuple(None if axis in self.inserted else slice(None) for axis in axes)]
        return array
