"""Splits a right operand once, into planes of pieces: see `planes.Planes` for their order."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices, Tiles
from anylt.backends.triton.kernels import common, pieces


@triton.jit
def _block(
    source: Matrices,
    signs: tensor,
    at: "tuple[tensor, ...]",
    DEPTH: constexpr,
    WIDTH: constexpr,
    BY_ROWS: constexpr,
) -> tensor:
    outer, inner, top, left = at
    parts: constexpr = 1 if signs is False else 2
    line, start = (top // parts, left) if BY_ROWS else (left // parts, top)
    lines = line + tl.arange(0, (DEPTH if BY_ROWS else WIDTH) // parts)[:, None]
    places = start + tl.arange(0, WIDTH if BY_ROWS else DEPTH)[None, :]
    x = common.as_factor(common.load(source, outer, inner, lines, places), signs, BY_ROWS)
    return x if BY_ROWS else x.T


@triton.jit
def kernel(
    source: Matrices,
    signs: tensor,
    planes: Matrices,
    scales: Matrices,
    depth: tensor,
    width: tensor,
    tiles: Tiles,
    count: tensor,
    DEPTH: constexpr,
    WIDTH: constexpr,
    CHUNK: constexpr,
    BY_ROWS: constexpr,
) -> None:
    """`source` is given as lines. With `scales`, a block takes whole columns, to find the largest magnitude in each."""
    common.await_previous_kernel(True)
    for tile in range(tl.program_id(0).to(count.dtype), count, tl.num_programs(0)):
        outer, inner, top, left = common.locate(tile, tiles, DEPTH, WIDTH)
        columns = left + tl.arange(0, WIDTH)[None, :]
        if scales is False:
            scale, blocks = pieces.LIFT, 1
        else:
            largest, blocks = tl.zeros((DEPTH, WIDTH), tl.float32), tl.cdiv(depth, DEPTH)
            # From the end, so that L2 still holds what is read again first.
            for block in range(blocks):
                x = _block(
                    source, signs, (outer, inner, (blocks - 1 - block) * DEPTH, left), DEPTH, WIDTH, BY_ROWS
                )
                largest = tl.maximum(largest, tl.abs(x))
            scale, inverse = pieces.scales(tl.max(largest, 0, keep_dims=True))
            common.store(scales, outer, inner, columns * 0, columns, inverse * (1 / pieces.LIFT))
        for block in range(blocks):
            x = (
                _block(source, signs, (outer, inner, top + block * DEPTH, left), DEPTH, WIDTH, BY_ROWS)
                * scale
            )
            parts = pieces.thirds(x) if scales is False else pieces.halves(x)
            rows = top + block * DEPTH + tl.arange(0, DEPTH)[:, None]
            for index in tl.static_range(len(parts)):
                lines = (rows // CHUNK * len(parts) + index) * width + columns
                places = common.pointers(planes, outer, inner, lines, rows % CHUNK)
                tl.store(places, parts[index], (rows < depth) & (columns < width))
