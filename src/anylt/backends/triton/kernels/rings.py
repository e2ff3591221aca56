"""The stages of shared memory through which a Hopper kernel's loading warps feed its multiplying ones."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes
from anylt.backends.triton.kernels.compat import reinterpret
from anylt.backends.triton.kernels.pieces import factor


@gluon.constexpr_function
def _ring_shape(count: int, block: "tuple[int, ...]") -> list[int]:
    return [count, *block]


@gluon.constexpr_function
def sums_layout(block_n: int, warps: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, block_n, 16])


@gluon.jit
def for_boxes(x: Boxes, COUNT: constexpr) -> tensor:
    return gl.allocate_shared_memory(x.map.dtype, _ring_shape(COUNT, x.map.block_shape), x.map.layout)


@gluon.jit
def for_lines(DTYPE: constexpr, COUNT: constexpr, LINES: constexpr, LENGTH: constexpr) -> tensor:
    layout: constexpr = gl.NVMMASharedLayout.get_default_for([LINES, LENGTH], DTYPE)
    return gl.allocate_shared_memory(DTYPE, [COUNT, LINES, LENGTH], layout)


@gluon.jit
def side_by_side(ring: tensor, STAGES: constexpr, BY_ROWS: constexpr) -> tensor:
    """A ring of b with a block for each lane, as one of wider blocks. One side of a block must be a single swizzle."""
    if ring.shape[0] > STAGES:
        lines: constexpr = ring.shape[len(ring.shape) - 2] * (1 if BY_ROWS else 2)
        length: constexpr = ring.shape[len(ring.shape) - 1] * (2 if BY_ROWS else 1)
        layout: constexpr = gl.NVMMASharedLayout(128, ring.dtype.primitive_bitwidth, 2)
        ring = reinterpret(ring, ring.dtype, [STAGES, lines, length], layout)
    return ring


@gluon.jit
def as_matrix(box: tensor, BY_ROWS: constexpr) -> tensor:
    if len(box.shape) > 2:
        box = box.reshape([box.shape[2], box.shape[3]])
    return box if BY_ROWS else box.permute((1, 0))


@gluon.jit
def advance(stage: tensor, phase: tensor, STAGES: constexpr) -> tuple[tensor, tensor]:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def start_small_products(
    xs: "tuple[tensor, ...]", ys: "tuple[tensor, ...]", sums: tensor, adds: tensor
) -> tensor:
    """Of three pieces each: all but that of the first two. They start from `sums` if it `adds`."""
    for product in gl.static_range(5):
        x, y = xs[factor(3, False, product, 0)], ys[factor(3, False, product, 1)]
        sums = hopper.warpgroup_mma(x, y, sums, use_acc=True if product else adds, is_async=True)
    return sums
