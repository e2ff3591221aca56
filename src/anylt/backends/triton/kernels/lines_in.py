"""Brings a to the tensor cores at any alignment: each line keeps its shift in shared memory.

Rows come by tensor map, in eight strands of those that share a shift. Columns would then meet in the same banks, so
they are copied a piece at a time.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import STRAND_MARGIN, Matrices
from anylt.backends.triton.kernels import own_memory
from anylt.backends.triton.kernels.common import instruction
from anylt.backends.triton.kernels.lines import addresses, interleave, load_element, pitch, shift, spread
from anylt.backends.triton.kernels.own_memory import effect

_MARGIN = constexpr(STRAND_MARGIN)
# The two elements of the word at $1 or, unless $3 is zero, those that start half a word later.
_LOAD_PAIR = constexpr("""{
    .reg .b32 high; .reg .pred p;
    setp.ne.u32 p, $3, 0;
    ld.shared.b32 $0, [$1];
    @p ld.shared.b32 high, [$1+4];
    @p shf.r.wrap.b32 $0, $0, high, 16;
}""")


@gluon.constexpr_function
def _load_strand(symbol: str) -> str:
    return (
        f"{{ .reg .b64 map; .reg .pred p; mov.u64 map, {symbol}; cvta.param.u64 map, map; elect.sync _|p, -1; "
        "@p cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        f"[$1], [map, {{$2, $3, $4, {STRAND_MARGIN}}}], [$5]; }}"
    )


@gluon.jit
def fetch_rows(
    buffer: tensor,
    stage: tensor,
    a: Matrices,
    at: "tuple[tensor, ...]",
    column: tensor,
    ROWS: constexpr,
    LENGTH: constexpr,
    STRANDS: constexpr,
) -> None:
    """Start loading the block at `column` of a window: see `Stored.strands`. Only pieces with some of it are read."""
    lines: constexpr = ROWS // 8
    arrival = own_memory.STAGE_PREPARED + stage
    own_memory.expect(arrival, ROWS * pitch(LENGTH))
    corner = at[0] - (a.pointer.to(gl.int64) & -16)
    first, row = (corner >> 4).to(gl.int32), gl.maximum(a.row.to(gl.int32), 1)
    for strand in gl.static_range(8):
        # A box with no row in it is very slow, so a strand that has none repeats the last row.
        top = gl.minimum(strand, at[2] - 1)
        start = (corner.to(gl.int32) & 15) + 2 * top * row
        pieces = ((start & 15) + 15 + 2 * gl.minimum(at[3] - column, LENGTH)) >> 4
        rows = (gl.minimum(at[2], ROWS) + 7 - top) >> 3
        line, skipped = lines - rows, LENGTH // 8 + 1 - pieces
        piece = _MARGIN + first + (start >> 4) - line * row + (column >> 3) - skipped
        destination = buffer + strand * lines * pitch(LENGTH)
        operands = (destination, 8 * skipped, line, piece, own_memory.word(arrival))
        effect(_load_strand(STRANDS), "r,r,r,r,r", operands)


@gluon.jit
def _fetch_pieces(
    buffer: tensor,
    at: "tuple[tensor, ...]",
    LINES: constexpr,
    LENGTH: constexpr,
    FIRST: constexpr,
    COUNT: constexpr,
) -> None:
    layout: constexpr = spread(COUNT, gl.num_warps())
    lines = gl.arange(0, LINES, gl.SliceLayout(1, layout))[:, None]
    starts = 16 * (FIRST + gl.arange(0, COUNT, gl.SliceLayout(0, layout))[None, :])
    shifts = shift(at, lines)
    # The copy fills what lies past `size` with zeros, and reads none of it.
    size = gl.minimum(gl.maximum(shifts + 2 * gl.minimum(at[3], LENGTH) - starts, 0), 16)
    size = gl.where(lines < at[2], size, 0)
    source = at[0] + lines * at[1] + (starts - shifts)
    destination = buffer + lines * pitch(LENGTH) + starts
    effect("cp.async.cg.shared.global [$1], [$2], 16, $3;", "r,l,r", (destination, source, size))


@gluon.jit
def fetch_columns(buffer: tensor, at: "tuple[tensor, ...]", LINES: constexpr, LENGTH: constexpr) -> None:
    """Start copying a block. A shifted line reaches into one more piece than an aligned one."""
    _fetch_pieces(buffer, at, LINES, LENGTH, 0, LENGTH // 8)
    _fetch_pieces(buffer, at, LINES, LENGTH, LENGTH // 8, 1)


@gluon.jit
def _row_starts(
    buffer: tensor, at: "tuple[tensor, ...]", rows: tensor, ROWS: constexpr, LENGTH: constexpr
) -> tuple[tensor, tensor]:
    """Where the rows that a warp holds lie among the strands, and their shifts."""
    lines = interleave(rows, True)
    return buffer + ((lines & 7) * (ROWS // 8) + (lines >> 3)) * pitch(LENGTH), shift(at, lines)


@gluon.jit
def clear_past_rows(
    buffer: tensor, at: "tuple[tensor, ...]", length: tensor, ROWS: constexpr, LENGTH: constexpr
) -> None:
    """A row's last piece also holds what follows the row. Each warp clears that in the 16 rows that it will read."""
    # Read here and not before the loop, where all that follows from it would take registers.
    thread = gl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], gl.int32, False, 1) & (2 * ROWS - 1)
    start, shifted = _row_starts(buffer, at, thread >> 1, ROWS, LENGTH)
    for element in gl.static_range(4):
        past = shifted + 2 * (length + 4 * (thread & 1) + element)
        effect("st.shared.b16 [$1], 0;", "r", (start + gl.minimum(past, pitch(LENGTH) - 2),))
    instruction("fence.proxy.async.shared::cta; bar.warp.sync -1;")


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
        starts, shifts = _row_starts(buffer, at, rows, rows.shape[0], LENGTH)
        words = addresses(starts + (shifts & 12) + 2 * (columns & 6), 2 * (columns & -7))
        return gl.inline_asm_elementwise(_LOAD_PAIR, "=&r,r,r,r,r", [words, shifts & 2], gl.int16, False, 2)
    else:
        own = (columns & 7) * pitch(LENGTH) + shift(at, columns) + 2 * rows
        return load_element(addresses(buffer + own, (columns & -8) * pitch(LENGTH)))
