"""Copies an operand of any strides and alignment into aligned lines, padded with zeros."""

import triton
import triton.language as tl
from triton.language import constexpr

from anylt.backends.triton.arguments import Matrices, Tiles
from anylt.backends.triton.kernels.common import await_previous_kernel, locate, pointers, store


@triton.jit
def kernel(
    source: Matrices,
    packed: Matrices,
    tiles: Tiles,
    LINES: constexpr,
    LENGTH: constexpr,
    EARLY_START: constexpr,
) -> None:
    outer, inner, top, left = locate(tl.program_id(0).to(tiles.down.dtype), tiles, LINES, LENGTH)
    rows = top + tl.arange(0, LINES)[:, None]
    columns = left + tl.arange(0, LENGTH)[None, :]
    await_previous_kernel(EARLY_START)
    inside = (rows < source.rows) & (columns < source.columns)
    store(
        packed, outer, inner, rows, columns, tl.load(pointers(source, outer, inner, rows, columns), inside, 0)
    )
