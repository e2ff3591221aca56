"""Zeroes the slots of an atomic fix-up."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.kernels.common import await_previous_kernel

_BLOCK = constexpr(1024)


@triton.jit
def kernel(words: tensor, count: tensor, EARLY_START: constexpr) -> None:
    await_previous_kernel(EARLY_START)
    for start in range(tl.program_id(0) * _BLOCK, count, tl.num_programs(0) * _BLOCK):
        places = tl.multiple_of(start, _BLOCK) + tl.arange(0, _BLOCK)
        tl.store(words + places, 0, places < count)
