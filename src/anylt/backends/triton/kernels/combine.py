"""Joins the partial results of a reduction, in a fixed order. They lie as `count` rows of `kept` elements."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices
from anylt.backends.triton.kernels.common import await_previous_kernel, pointers
from anylt.backends.triton.kernels.ending import identity, join, joined


@triton.jit
def kernel(
    partials: tensor,
    count: tensor,
    kept: tensor,
    out: Matrices,
    inner_length: tensor,
    JOINS: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
    EARLY_START: constexpr,
) -> None:
    nothing: constexpr = identity(JOINS, partials.dtype.element_ty)
    await_previous_kernel(EARLY_START)
    for block in range(tl.program_id(0).to(kept.dtype), tl.cdiv(kept, COLUMNS), tl.num_programs(0)):
        places = block * COLUMNS + tl.arange(0, COLUMNS)
        total = tl.full((ROWS, COLUMNS), nothing, partials.dtype.element_ty)
        for start in range(0, count, ROWS):
            rows = start + tl.arange(0, ROWS)[:, None]
            inside = (rows < count) & (places < kept)
            part = tl.load(partials + rows * kept + places, inside, nothing)
            total = join(total, part, JOINS)
        lines, column = places // out.columns, places % out.columns
        batch, row = lines // out.rows, lines % out.rows
        where = pointers(out, batch // inner_length, batch % inner_length, row, column)
        tl.store(where, joined(total, 0, JOINS), places < kept)
