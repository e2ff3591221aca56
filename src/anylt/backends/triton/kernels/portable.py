"""The persistent product for any target, dtype and strides."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Ending, FixUp, Tiles
from anylt.backends.triton.kernels import common, pieces
from anylt.backends.triton.kernels.ending import finish, halves
from anylt.schedule import Schedule


@triton.jit
def _load_block(
    x: tensor,
    outer: tensor,
    inner: tensor,
    top: tensor,
    left: tensor,
    ROWS: constexpr,
    COLUMNS: constexpr,
    MAPPED: constexpr,
    BY_ROWS: constexpr,
) -> tensor:
    if MAPPED:
        box = x.map.load(common.box_at(x, outer, inner, top, left, BY_ROWS))
        return box.reshape(ROWS, COLUMNS) if BY_ROWS else box.reshape(COLUMNS, ROWS).T
    else:
        rows = top + tl.arange(0, ROWS)[:, None]
        columns = left + tl.arange(0, COLUMNS)[None, :]
        return common.load(x, outer, inner, rows, columns)


@triton.jit
def _split_product(x: tensor, y: tensor) -> tensor:
    """Summed from zero, so that the total is kept outside the matrix units, which truncate."""
    left, right = pieces.thirds(x * pieces.LIFT), pieces.thirds(y * pieces.LIFT)
    part = tl.zeros((x.shape[0], y.shape[1]), tl.float32)
    for product in tl.static_range(6):
        part = tl.dot(
            left[pieces.factor(3, False, product, 0)], right[pieces.factor(3, False, product, 1)], part
        )
    return part


@triton.jit
def kernel(
    a: tensor,
    b: tensor,
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    EARLY_START: constexpr,
    MAPPED: constexpr,
    A_BY_ROWS: constexpr,
    B_BY_ROWS: constexpr,
    DOT: constexpr,
    SPLITS: constexpr,
    SHARES: constexpr,
) -> None:
    sum_type: constexpr = fix_up.slots.dtype.element_ty
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    for turn in range(turns):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N)
        common.await_previous_kernel(EARLY_START)
        if SHARES:
            if last - first < schedule.depth:
                common.claim_counter(fix_up, tile, schedule)

        sums = tl.zeros((BLOCK_M, BLOCK_N), sum_type)
        for step in range(first, last):
            x = _load_block(a, outer, inner, top, step * BLOCK_K, BLOCK_M, BLOCK_K, MAPPED, A_BY_ROWS)
            y = _load_block(b, outer, inner, step * BLOCK_K, left, BLOCK_K, BLOCK_N, MAPPED, B_BY_ROWS)
            if SPLITS:
                sums += _split_product(x, y)
            elif DOT:
                sums = tl.dot(x, y, sums, input_precision="ieee", out_dtype=sum_type)
            else:
                sums += tl.sum(x.to(sum_type)[:, :, None] * y.to(sum_type)[None, :, :], 1)

        rows, columns = tl.arange(0, BLOCK_M)[:, None], tl.arange(0, BLOCK_N)[None, :]
        if SPLITS:
            sums *= pieces.DROP
            if pieces.are_lost(tl.sum(sums)):
                at = (outer, inner, top + rows, left + columns)
                sums = pieces.mended(sums, a, b, at, first * BLOCK_K, last * BLOCK_K)
        complete = last - first == schedule.depth
        if SHARES:
            # Not nested: Triton 3.6 fails on some layouts if one `if` gives both the sums and the flag.
            if not complete:
                complete = common.hand_in((sums,), rows, columns, tile, worker, schedule, fix_up)
            if complete & (last - first < schedule.depth):
                sums = common.total((sums,), rows, columns, tile, schedule, fix_up)[0]
        if complete or not SHARES:
            if MAPPED or b.twin is False:
                finish(ending, EPILOGUE, (sums,), (outer, inner, top, left, rows, columns))
            else:
                half = tl.arange(0, BLOCK_N // 2)[None, :]
                finish(ending, EPILOGUE, halves(sums), (outer, inner, top, left // 2, rows, half))
