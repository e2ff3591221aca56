"""Shared memory past the compiler's own, reached through PTX, for what Gluon cannot express.

From its end backwards: a header of barriers and one message, the buffer for out, the stages of a.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton import arguments

_HEADER_BYTES, _ALIGNMENT = constexpr(arguments.HEADER_BYTES), constexpr(arguments.OWN_ALIGNMENT)
# The header in 8-byte words. The barriers that free the stages come first.
TILE_TAKEN = constexpr(arguments.MAX_STAGES)
TILE_READY = constexpr(arguments.MAX_STAGES + 1)
#: One for each of two teams.
MAY_MULTIPLY = constexpr(arguments.MAX_STAGES + 2)
MESSAGE = constexpr(arguments.MAX_STAGES + 4)
#: One for each stage: its strands have arrived, or its b is split.
STAGE_PREPARED = constexpr(arguments.MAX_STAGES + 6)


@gluon.jit
def effect(TEXT: constexpr, CONSTRAINTS: constexpr, operands: "tuple[tensor, ...]") -> None:
    """PTX that has no result; its operands start at $1."""
    gl.inline_asm_elementwise(TEXT, "=r," + CONSTRAINTS, operands, dtype=gl.int32, is_pure=False, pack=1)


@gluon.jit
def address(BYTES_BEFORE_HEADER: constexpr) -> tensor:
    text: constexpr = (
        "{ .reg .b32 n; mov.u32 n, %dynamic_smem_size; mov.u32 $0, global_smem; add.u32 $0, $0, n; }"
    )
    end = gl.inline_asm_elementwise(text, "=r", [], dtype=gl.int32, is_pure=True, pack=1)
    return (end & -_ALIGNMENT) - (_HEADER_BYTES + BYTES_BEFORE_HEADER)


@gluon.jit
def word(index: tensor) -> tensor:
    return address(0) + 8 * index


@gluon.jit
def init_barrier(INDEX: constexpr, WARPS: constexpr) -> None:
    text: constexpr = (
        "{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; "
        "@p mbarrier.init.shared::cta.b64 [$1], $2; }"
    )
    effect(text, "r,r", (word(INDEX), gl.to_tensor(WARPS)))


@gluon.jit
def arrive(index: tensor, wanted: tensor) -> None:
    """Each warp arrives by itself. Gluon's arrival is one thread's, behind a barrier of all its warps."""
    text: constexpr = (
        "{ .reg .pred p; bar.warp.sync -1; elect.sync _|p, -1; setp.ne.and.u32 p, $2, 0, p; "
        "@p mbarrier.arrive.shared::cta.b64 _, [$1]; }"
    )
    effect(text, "r,r", (word(index), gl.to_tensor(wanted)))


@gluon.jit
def expect(index: tensor, BYTES: constexpr) -> None:
    text: constexpr = (
        "{ .reg .pred p; elect.sync _|p, -1; @p mbarrier.arrive.expect_tx.shared::cta.b64 _, [$1], $2; }"
    )
    effect(text, "r,r", (word(index), gl.to_tensor(BYTES)))


@gluon.jit
def wait(index: tensor, phase: tensor) -> None:
    text: constexpr = (
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$1], $2; @!p bra again; }"
    )
    effect(text, "r,r", (word(index), phase))


@gluon.jit
def opaque(x: tensor) -> tensor:
    """What follows from it is then computed where it is used, and takes no registers meanwhile."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], gl.int32, False, 1)


@gluon.jit
def unforeseen(corner: tensor) -> tensor:
    """A tile's first row or column, made `opaque`."""
    return gl.multiple_of(opaque(corner), 8)


@gluon.jit
def any_in_warp(flags: tensor) -> tensor:
    """Of two flags a thread. Gluon's own reductions span the block, and would make its warps wait for each other."""
    place = word(MESSAGE) + (
        gl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], gl.int32, True, 1) >> 5
    )
    text: constexpr = (
        "{ .reg .pred p; or.b32 $0, $2, $3; setp.ne.u32 p, $0, 0; vote.sync.any.pred p, p, -1; "
        "selp.b32 $1, 1, 0, p; st.shared.u8 [$4], $1; }"
    )
    gl.inline_asm_elementwise(text, "=&r,=&r,r,r,r,r", [flags.to(gl.int32), place], gl.int32, False, 2)
    return gl.inline_asm_elementwise("ld.shared.u8 $0, [$1];", "=r,r", [place], gl.int32, False, 1) != 0
