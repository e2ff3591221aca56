"""The description of an array without its memory."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from anylt import dtypes
from anylt.errors import InvalidInput

#: No kernel gains from addresses aligned to more bytes than this.
FULL_ALIGNMENT = 16
#: What a GPU's memory moves at a time, and a line of its caches.
SECTOR_BYTES, LINE_BYTES = 32, 128
MAX_RANK = 64


def alignment_of(*byte_offsets: int) -> int:
    """The largest power of two, up to FULL_ALIGNMENT, that divides every offset."""
    return math.gcd(FULL_ALIGNMENT, *byte_offsets)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def _integers(values: Iterable[int], argument: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InvalidInput(f"{argument} must be a sequence of integers, not {values!r}") from None


@dataclass(frozen=True, init=False, slots=True)
class Spec:
    """An array's shape, dtype, strides (in elements; C-contiguous by default) and address alignment in bytes.

    `conjugated` and `negated` describe PyTorch's lazy views. `pieces` is a `Presplit`'s: that many planes of
    16-bit pieces follow the values in memory. Strides that address nothing (of an axis of length 1, or of an
    empty array) are made canonical, so that equivalent arrays have equal specs.
    """

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    alignment: int
    conjugated: bool
    negated: bool
    pieces: int

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        strides: Iterable[int] | None = None,
        alignment: int = FULL_ALIGNMENT,
        conjugated: bool = False,
        negated: bool = False,
        pieces: int = 0,
    ) -> None:
        shape = _integers(shape, "shape")
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(shape) >= 2**63:
            raise InvalidInput(
                f"shape must have at most {MAX_RANK} axes, no negative length and under 2^63 elements, "
                f"not {shape[: MAX_RANK + 1]}"
            )
        dense = dense_strides(shape)
        strides = dense if strides is None else _integers(strides, "strides")
        if len(strides) != len(shape):
            raise InvalidInput(f"strides {strides} must have one entry for each axis of shape {shape}")
        if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
            raise InvalidInput(f"alignment must be a power of two, in bytes, not {alignment!r}")
        if 0 in shape:
            strides, alignment = dense, FULL_ALIGNMENT
        elif 1 in shape:
            strides = tuple(d if n == 1 else s for n, s, d in zip(shape, strides, dense, strict=True))
        assign = object.__setattr__
        assign(self, "shape", shape)
        assign(self, "dtype", dtypes.name_of(dtype))
        assign(self, "strides", strides)
        assign(self, "alignment", min(alignment, FULL_ALIGNMENT))
        assign(self, "conjugated", conjugated)
        assign(self, "negated", negated)
        assign(self, "pieces", pieces)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * dtypes.ITEMSIZE[self.dtype]

    def byte_range(self) -> tuple[int, int]:
        """The half-open range of bytes that the array may touch, relative to its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        size = dtypes.ITEMSIZE[self.dtype]
        return sum(r for r in reaches if r < 0) * size, (sum(r for r in reaches if r > 0) + 1) * size

    def may_overlap_itself(self) -> bool:
        if 0 in self.shape:
            return False
        reach = 0
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride <= reach:
                return True
            reach += stride * (length - 1)
        return False

    def __str__(self) -> str:
        notes = [
            f" strides {self.strides}" * (self.strides != dense_strides(self.shape)),
            f" {self.alignment}-byte aligned" * (self.alignment < FULL_ALIGNMENT),
            " conjugated" * self.conjugated,
            " negated" * self.negated,
            f" presplit into {self.pieces} pieces" * bool(self.pieces),
        ]
        return f"{self.dtype}{list(self.shape)}{''.join(notes)}"
