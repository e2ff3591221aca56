"""Brings a to the tensor cores at any alignment: each line keeps its shift in shared memory."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.kernels.lines import addresses, interleave, load_element, pitch, shift, spread
from anylt.backends.triton.kernels.own_memory import effect

# The two elements of the word at $1 or, unless $3 is zero, those that start half a word later.
_LOAD_PAIR = constexpr("""{
    .reg .b32 high; .reg .pred p;
    setp.ne.u32 p, $3, 0;
    ld.shared.b32 $0, [$1];
    @p ld.shared.b32 high, [$1+4];
    @p shf.r.wrap.b32 $0, $0, high, 16;
}""")


@gluon.jit
def _fetch_pieces(
    buffer: tensor,
    at: "tuple[tensor, ...]",
    LINES: constexpr,
    LENGTH: constexpr,
    FIRST: constexpr,
    COUNT: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    layout: constexpr = spread(COUNT, gl.num_warps())
    lines = gl.arange(0, LINES, gl.SliceLayout(1, layout))[:, None]
    starts = 16 * (FIRST + gl.arange(0, COUNT, gl.SliceLayout(0, layout))[None, :])
    shifts = shift(at, lines)
    # The copy fills what lies past `size` with zeros, and reads none of it.
    size = gl.minimum(gl.maximum(shifts + 2 * gl.minimum(at[3], LENGTH) - starts, 0), 16)
    size = gl.where(lines < at[2], size, 0)
    source = at[0] + lines * at[1] + (starts - shifts)
    destination = buffer + interleave(lines, INTERLEAVED) * pitch(LENGTH) + starts
    effect("cp.async.cg.shared.global [$1], [$2], 16, $3;", "r,l,r", (destination, source, size))


@gluon.jit
def fetch(
    buffer: tensor, at: "tuple[tensor, ...]", LINES: constexpr, LENGTH: constexpr, INTERLEAVED: constexpr
) -> None:
    """Start copying a block into its buffer. A shifted line reaches into one more piece than an aligned one."""
    _fetch_pieces(buffer, at, LINES, LENGTH, 0, LENGTH // 8, INTERLEAVED)
    _fetch_pieces(buffer, at, LINES, LENGTH, LENGTH // 8, 1, INTERLEAVED)


@gluon.jit
def read(
    buffer: tensor,
    at: "tuple[tensor, ...]",
    rows: tensor,
    columns: tensor,
    LENGTH: constexpr,
    BY_ROWS: constexpr,
) -> tensor:
    """A fetched block's bits, with its rows interleaved if they are its lines."""
    if BY_ROWS:
        shifts = shift(at, interleave(rows, True))
        words = addresses(
            buffer + rows * pitch(LENGTH) + (shifts & 12) + 2 * (columns & 6), 2 * (columns & -7)
        )
        return gl.inline_asm_elementwise(_LOAD_PAIR, "=&r,r,r,r,r", [words, shifts & 2], gl.int16, False, 2)
    else:
        own = (columns & 7) * pitch(LENGTH) + shift(at, columns) + 2 * rows
        return load_element(addresses(buffer + own, (columns & -8) * pitch(LENGTH)))
