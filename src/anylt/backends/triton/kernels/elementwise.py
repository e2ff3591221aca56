"""An epilogue with no product before it."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Ending, Partials, Tiles
from anylt.backends.triton.kernels.common import await_previous_kernel, locate
from anylt.backends.triton.kernels.ending import finish, identity, join, load_inputs, store_results


@triton.jit
def _fold(
    ending: Ending,
    to: Partials,
    EPILOGUE: constexpr,
    zeros: tensor,
    at: "tuple[tensor, ...]",
    tiles: Tiles,
    sides: "tuple[tensor, ...]",
) -> tensor:
    """Joins, element by element, all the tiles that lie a whole number of grids after this one."""
    outer, inner, top, left, rows, columns = at
    dtype: constexpr = ending.scalars[0].dtype
    nothing: constexpr = identity(to.joins, dtype)
    total = tl.full(zeros.shape, nothing, dtype)
    down = tl.cdiv(sides[0] - top, tiles.down * zeros.shape[0])
    across = tl.cdiv(sides[1] - left, tiles.across * zeros.shape[1])
    for turn in tl.range(0, down * across, loop_unroll_factor=2):
        row = top + turn // across * tiles.down * zeros.shape[0]
        column = left + turn % across * tiles.across * zeros.shape[1]
        inputs = load_inputs(ending.inputs, (outer, inner, row, column, rows, columns))
        x = EPILOGUE((zeros, zeros), ending.scalars, inputs)[0]
        total = join(
            total, tl.where((row + rows < sides[0]) & (column + columns < sides[1]), x, nothing), to.joins
        )
    return total


@triton.jit
def kernel(
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    count: tensor,
    folded: "tuple[tensor, ...]",
    ROWS: constexpr,
    COLUMNS: constexpr,
    EARLY_START: constexpr,
) -> None:
    await_previous_kernel(EARLY_START)
    for tile in range(tl.program_id(0).to(count.dtype), count, tl.num_programs(0)):
        outer, inner, top, left = locate(tile, tiles, ROWS, COLUMNS)
        zeros = tl.zeros((ROWS, COLUMNS), tl.int8)
        at = (outer, inner, top, left, tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :])
        if folded is False:
            finish(ending, EPILOGUE, (zeros, zeros), at)
        else:
            store_results(
                ending, (_fold(ending, ending.partials[0], EPILOGUE, zeros, at, tiles, folded),), at
            )
