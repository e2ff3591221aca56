"""Copies an operand of any strides and alignment into aligned lines, padded with zeros."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices, Tiles
from anylt.backends.triton.kernels.common import await_previous_kernel, load, locate, store


@triton.jit
def kernel(
    source: Matrices,
    packed: Matrices,
    tiles: Tiles,
    count: tensor,
    LINES: constexpr,
    LENGTH: constexpr,
    EARLY_START: constexpr,
) -> None:
    await_previous_kernel(EARLY_START)
    for tile in range(tl.program_id(0).to(count.dtype), count, tl.num_programs(0)):
        outer, inner, top, left = locate(tile, tiles, LINES, LENGTH)
        rows = top + tl.arange(0, LINES)[:, None]
        columns = left + tl.arange(0, LENGTH)[None, :]
        store(packed, outer, inner, rows, columns, load(source, outer, inner, rows, columns))
