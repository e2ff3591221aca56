"""An epilogue with no product before it."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Ending, Tiles
from anylt.backends.triton.kernels.common import await_previous_kernel, locate
from anylt.backends.triton.kernels.ending import finish


@triton.jit
def kernel(
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    count: tensor,
    ROWS: constexpr,
    COLUMNS: constexpr,
    EARLY_START: constexpr,
) -> None:
    await_previous_kernel(EARLY_START)
    for tile in range(tl.program_id(0).to(count.dtype), count, tl.num_programs(0)):
        outer, inner, top, left = locate(tile, tiles, ROWS, COLUMNS)
        zeros = tl.zeros((ROWS, COLUMNS), tl.int8)
        at = (outer, inner, top, left, tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :])
        finish(ending, EPILOGUE, (zeros, zeros), at)
