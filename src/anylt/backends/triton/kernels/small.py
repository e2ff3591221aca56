"""Many small matrices to a block. A few neighbouring threads share each, with no shared memory or barrier."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Batch
from anylt.backends.triton.kernels.common import await_previous_kernel


@triton.jit
def kernel(
    operands: "tuple[Batch, ...]",
    scalars: "tuple[tensor, ...]",
    matrices: tensor,
    inner_length: tensor,
    blocks: tensor,
    THREADS: constexpr,
    DOWN: constexpr,
    ACROSS: constexpr,
    PRODUCT: constexpr,
    EARLY_START: constexpr,
) -> None:
    """A matrix has DOWN x ACROSS threads."""
    await_previous_kernel(EARLY_START)
    for block in range(tl.program_id(0).to(blocks.dtype), blocks, tl.num_programs(0)):
        threads = block * THREADS + tl.arange(0, THREADS)
        matrix = threads // (DOWN * ACROSS)
        place = (threads - matrix * (DOWN * ACROSS)).to(tl.int32)
        live = matrix < matrices
        matrix = tl.minimum(matrix, matrices - 1)
        if inner_length is False:
            starts = [x.pointer + matrix * x.inner for x in operands]
        else:
            outer = matrix // inner_length
            starts = [
                x.pointer + (outer * x.outer + (matrix - outer * inner_length) * x.inner) for x in operands
            ]
        PRODUCT(starts, scalars, place // ACROSS, place % ACROSS, live)
