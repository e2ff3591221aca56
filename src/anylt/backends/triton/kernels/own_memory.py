"""Shared memory past the compiler's own, reached through PTX, for what Gluon cannot express.

From its end backwards: the barriers that free the stages, the buffer for out, the stages of a.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import BARRIER_BYTES

_BARRIER_BYTES = constexpr(BARRIER_BYTES)


@gluon.jit
def effect(TEXT: constexpr, CONSTRAINTS: constexpr, operands: "tuple[tensor, ...]") -> None:
    """PTX that has no result; its operands start at $1."""
    gl.inline_asm_elementwise(TEXT, "=r," + CONSTRAINTS, operands, dtype=gl.int32, is_pure=False, pack=1)


@gluon.jit
def address(BYTES_BEFORE_BARRIERS: constexpr) -> tensor:
    text: constexpr = (
        "{ .reg .b32 n; mov.u32 n, %dynamic_smem_size; mov.u32 $0, global_smem; add.u32 $0, $0, n; }"
    )
    end = gl.inline_asm_elementwise(text, "=r", [], dtype=gl.int32, is_pure=True, pack=1)
    return (end & -16) - (_BARRIER_BYTES + BYTES_BEFORE_BARRIERS)


# Gluon's arrival is one thread's, behind a barrier of all its warps. Here each warp arrives by itself.


@gluon.jit
def init_stages(STAGES: constexpr) -> None:
    text: constexpr = (
        "{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.lt.u32 p, t, $2; mad.lo.u32 t, t, 8, $1; "
        "@p mbarrier.init.shared::cta.b64 [t], $3; }"
    )
    effect(text, "r,r,r", (address(0), gl.to_tensor(STAGES), gl.to_tensor(gl.num_warps())))


@gluon.jit
def free_stage_before(stage: tensor, STAGES: constexpr, wanted: tensor) -> None:
    text: constexpr = (
        "{ .reg .pred p; elect.sync _|p, -1; setp.ne.and.u32 p, $2, 0, p; "
        "@p mbarrier.arrive.shared::cta.b64 _, [$1]; }"
    )
    effect(text, "r,r", (address(0) + 8 * (gl.where(stage == 0, STAGES, stage) - 1), wanted))


@gluon.jit
def await_free_stage(stage: tensor, phase: tensor) -> None:
    text: constexpr = (
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$1], $2; @!p bra again; }"
    )
    effect(text, "r,r", (address(0) + 8 * stage, phase))
