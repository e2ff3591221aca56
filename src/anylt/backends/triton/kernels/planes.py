"""Splits a right operand once, into planes of pieces: see `planes.Planes` for their order."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices, Tiles
from anylt.backends.triton.kernels import common, pieces


@triton.jit
def kernel(
    source: Matrices,
    planes: Matrices,
    scales: Matrices,
    tiles: Tiles,
    count: tensor,
    DEPTH: constexpr,
    WIDTH: constexpr,
    CHUNK: constexpr,
) -> None:
    """With `scales`, a block takes whole columns, since it must first find the largest magnitude in each."""
    common.await_previous_kernel(True)
    for tile in range(tl.program_id(0).to(count.dtype), count, tl.num_programs(0)):
        outer, inner, top, left = common.locate(tile, tiles, DEPTH, WIDTH)
        offsets, columns = tl.arange(0, DEPTH)[:, None], left + tl.arange(0, WIDTH)[None, :]
        if scales is False:
            scale, bottom = pieces.LIFT, top + 1
        else:
            largest, bottom = tl.zeros((DEPTH, WIDTH), tl.float32), source.rows
            for start in range(0, bottom, DEPTH):
                largest = tl.maximum(largest, tl.abs(common.load(source, outer, inner, start + offsets, columns)))
            scale, inverse = pieces.scales(tl.max(largest, 0, keep_dims=True))
            common.store(scales, outer, inner, columns * 0, columns, inverse * (1 / pieces.LIFT))
        for start in range(top, bottom, DEPTH):
            rows = tl.multiple_of(start, DEPTH) + offsets
            x = common.load(source, outer, inner, rows, columns) * scale
            parts = pieces.thirds(x) if scales is False else pieces.halves(x)
            inside = (rows < tl.cdiv(source.rows, CHUNK) * CHUNK) & (columns < source.columns)
            for index in tl.static_range(len(parts)):
                lines = (rows // CHUNK * len(parts) + index) * source.columns + columns
                tl.store(common.pointers(planes, outer, inner, lines, rows % CHUNK), parts[index], inside)
