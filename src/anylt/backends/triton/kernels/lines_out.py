"""Stores 16-bit tiles at any alignment. The multiplying warps leave a tile in shared memory, with a message that
says where it belongs; other warps store it under the next tile's products.

The first shift each line by the whole words of its shift, which is free; the second by the odd element.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices
from anylt.backends.triton.kernels import own_memory
from anylt.backends.triton.kernels.lines import addresses, interleave, load_element, pitch, shift, spread
from anylt.backends.triton.kernels.own_memory import MESSAGE, TILE_READY, TILE_TAKEN, effect

# The 16 bytes that start $3 bits before $2 go to $1, if $4 is less than $5.
_STORE_PIECE = constexpr("""{
    .reg .b32 w<5>; .reg .pred p;
    ld.shared.v4.b32 {w1, w2, w3, w4}, [$2];
    ld.shared.b32 w0, [$2+-4];
    shf.l.wrap.b32 w4, w3, w4, $3; shf.l.wrap.b32 w3, w2, w3, $3;
    shf.l.wrap.b32 w2, w1, w2, $3; shf.l.wrap.b32 w1, w0, w1, $3;
    setp.lt.s32 p, $4, $5;
    @p st.global.v4.b32 [$1], {w1, w2, w3, w4};
}""")


@gluon.jit
def _line_start(
    buffer: tensor, at: "tuple[tensor, ...]", slots: tensor, LENGTH: constexpr, INTERLEAVED: constexpr
) -> tensor:
    return buffer + slots * pitch(LENGTH) + (shift(at, interleave(slots, INTERLEAVED)) & 12)


@gluon.jit
def _post(corner: tensor, lines: tensor, elements: tensor) -> None:
    text: constexpr = "st.shared.b64 [$1], $2; st.shared.v2.b32 [$1+8], {$3, $4};"
    effect(text, "r,l,r,r", (own_memory.word(MESSAGE), corner, lines, elements))
    own_memory.arrive(TILE_READY, 1)


@gluon.jit
def hand_over(
    buffer: tensor,
    phase: tensor,
    at: "tuple[tensor, ...]",
    values: tensor,
    rows: tensor,
    columns: tensor,
    BY_ROWS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    """Leave a tile for `drain`. The phase is 1 at first, and then changes each time."""
    bits = values.to(gl.int16, bitcast=True)
    own_memory.wait(TILE_TAKEN, phase)
    if BY_ROWS:
        places = addresses(
            _line_start(buffer, at, rows, values.shape[1], INTERLEAVED) + 2 * (columns & 6),
            2 * (columns & -7),
        )
        gl.inline_asm_elementwise(
            "st.shared.b32 [$2], $4;", "=r,=r,r,r,r", (places, bits), gl.int32, False, 2
        )
    else:
        own = _line_start(buffer, at, columns & 7, values.shape[0], False) + 2 * interleave(rows, INTERLEAVED)
        effect(
            "st.shared.b16 [$1], $2;", "r,h", (addresses(own, (columns & -8) * pitch(values.shape[0])), bits)
        )
    _post(at[0], at[2], at[3])


@gluon.jit
def finish(phase: tensor) -> None:
    """A tile of no lines ends `drain`."""
    own_memory.wait(TILE_TAKEN, phase)
    _post(phase.to(gl.int64), phase * 0, phase)


@gluon.jit
def _await_tile(phase: tensor) -> tuple[tensor, ...]:
    own_memory.wait(TILE_READY, phase)
    message = own_memory.word(MESSAGE)
    corner = gl.inline_asm_elementwise("ld.shared.b64 $0, [$1];", "=l,r", [message], gl.int64, False, 1)
    lines = gl.inline_asm_elementwise("ld.shared.b32 $0, [$1+8];", "=r,r", [message], gl.int32, False, 1)
    elements = gl.inline_asm_elementwise("ld.shared.b32 $0, [$1+12];", "=r,r", [message], gl.int32, False, 1)
    return corner, lines, elements


@gluon.jit
def _store_pieces(
    buffer: tensor, at: "tuple[tensor, ...]", LINES: constexpr, LENGTH: constexpr, INTERLEAVED: constexpr
) -> None:
    layout: constexpr = spread(LENGTH // 8, gl.num_warps())
    # Lines a multiple of eight apart differ only in their addresses, so a thread works the rest out once.
    run: constexpr = max(8, 32 * gl.num_warps() * 8 // LENGTH)
    lines = gl.arange(0, run, gl.SliceLayout(1, layout))[:, None]
    starts = 16 * gl.arange(0, LENGTH // 8, gl.SliceLayout(0, layout))[None, :]
    shifts = shift(at, lines)
    lines_left = gl.where((starts >= shifts) & (starts - shifts + 16 <= 2 * at[3]), at[2] - lines, 0)
    destination = at[0] + lines * at[1] + (starts - shifts)
    source = buffer + interleave(lines, INTERLEAVED) * pitch(LENGTH) + starts
    for group in range(0, gl.minimum(at[2], LINES), 4 * run):
        for step in gl.static_range(4):
            first = group + step * run
            moved = source + interleave(first, INTERLEAVED) * pitch(LENGTH)
            effect(_STORE_PIECE, "l,r,r,r,r", (destination, moved, 8 * (shifts & 2), first, lines_left))
            destination += run * at[1]


@gluon.jit
def _store_ends(
    buffer: tensor, at: "tuple[tensor, ...]", LINES: constexpr, LENGTH: constexpr, INTERLEAVED: constexpr
) -> None:
    """Up to seven elements on either side of a line's whole pieces."""
    layout: constexpr = spread(16, gl.num_warps())
    lines = gl.arange(0, 8, gl.SliceLayout(1, layout))[:, None]
    lanes = gl.arange(0, 16, gl.SliceLayout(0, layout))[None, :]
    head = gl.minimum(-shift(at, lines) & 15, 2 * at[3])
    places = gl.where(lanes < 8, 0, head + ((2 * at[3] - head) & -16)) + 2 * (lanes & 7)
    fits = places < gl.where(lanes < 8, head, 2 * at[3])
    lines_left = gl.where(fits, at[2] - lines, 0)
    destination = at[0] + lines * at[1] + places
    source = _line_start(buffer, at, interleave(lines, INTERLEAVED), LENGTH, INTERLEAVED) + gl.where(
        fits, places, 0
    )
    for group in range(0, gl.minimum(at[2], LINES), 64):
        for first in gl.static_range(0, 64, 8):
            bits = load_element(source + (group + interleave(first, INTERLEAVED)) * pitch(LENGTH))
            gl.store(destination.to(gl.pointer_type(gl.int16)), bits, group + first < lines_left)
            destination += 8 * at[1]


@gluon.jit
def drain(
    out: Matrices, BLOCK_M: constexpr, BLOCK_N: constexpr, BY_ROWS: constexpr, INTERLEAVED: constexpr
) -> None:
    LINES: constexpr = BLOCK_M if BY_ROWS else BLOCK_N
    LENGTH: constexpr = BLOCK_N if BY_ROWS else BLOCK_M
    stride = out.row if BY_ROWS else out.column
    buffer = own_memory.address(LINES * pitch(LENGTH))
    phase = gl.to_tensor(0)
    corner, lines, elements = _await_tile(phase)
    while lines > 0:
        at = (corner, 2 * stride, lines, gl.minimum(elements, LENGTH))
        _store_pieces(buffer, at, LINES, LENGTH, INTERLEAVED)
        if ((corner | at[1] | (2 * at[3])) & 15) != 0:
            _store_ends(buffer, at, LINES, LENGTH, INTERLEAVED)
        own_memory.arrive(TILE_TAKEN, 1)
        phase ^= 1
        corner, lines, elements = _await_tile(phase)
