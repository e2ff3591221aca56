"""Picks matrices out of a tensor, where an index of their batch, rows or columns runs over many of its axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anylt.measuring.scratch import Scratch


class Span(NamedTuple):
    """Some axes of a tensor taken as one, the last varying fastest."""

    lengths: tuple[int, ...]
    #: The positions along it that are wanted.
    chosen: np.ndarray[Any, Any]

    @classmethod
    def whole(cls, lengths: tuple[int, ...]) -> "Span":
        return cls(lengths, np.arange(math.prod(lengths)))

    @property
    def size(self) -> int:
        return len(self.chosen)

    def offsets(self, scratch: Scratch, strides: Sequence[int]) -> Any:
        # There can be many millions, so they are worked out on the device.
        positions = scratch.indices(self.chosen)
        offsets = positions * 0
        for length, stride in zip(self.lengths[::-1], strides[::-1], strict=True):
            if stride:
                offsets += positions % length * stride
            positions = positions // length
        return offsets


def gathered(
    scratch: Scratch, memory: Any, first: int, spans: Sequence[Span], strides: Sequence[Sequence[int]]
) -> Any:
    """A new array with an axis for each span, from the tensor that starts at `memory[first]`.

    `memory` has one axis, because libraries index with far fewer axes than a tensor may have.
    """
    offsets = scratch.indices(np.array(first, np.int64))
    for span, own in zip(spans, strides, strict=True):
        offsets = offsets[..., None] + span.offsets(scratch, own)
    return memory[offsets]
