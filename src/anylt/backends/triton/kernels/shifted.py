"""Moves 16-bit lines of any alignment at the speed of aligned ones, on Hopper.

A line sits in shared memory at the same offset within 16 bytes, its shift, as it has in global memory. Whole
16-byte pieces then travel asynchronously, and only the accesses to shared memory see the misalignment.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices
from anylt.backends.triton.kernels.common import instruction, pointers
from anylt.backends.triton.kernels.compat import barrier
from anylt.backends.triton.kernels.own_memory import effect


@gluon.constexpr_function
def pitch(length: int) -> int:
    """The bytes that a line takes in shared memory."""
    return 2 * length + 16


@gluon.constexpr_function
def _spread(width: int, warps: int) -> gl.BlockedLayout:
    """One element a thread, with `width` neighbouring threads along a line."""
    return gl.BlockedLayout([1, 1], [32 // width, width], [warps, 1], [1, 0])


@gluon.jit
def interleave(rows: tensor, ENABLED: constexpr) -> tensor:
    """Rows eight apart share a shift. Giving those to neighbouring threads avoids bank conflicts."""
    if ENABLED:
        rows = (rows & -64) | ((rows & 7) << 3) | ((rows >> 3) & 7)
    return rows


@gluon.jit
def window(
    x: Matrices, outer: tensor, inner: tensor, top: tensor, left: tensor, BY_ROWS: constexpr
) -> tuple[tensor, ...]:
    """From a corner on: its address, the bytes between lines, the lines left and the elements left in each."""
    corner = pointers(x, outer, inner, top, left).to(gl.int64)
    if BY_ROWS:
        return corner, 2 * x.row, x.rows - top, x.columns - left
    else:
        return corner, 2 * x.column, x.columns - left, x.rows - top


@gluon.jit
def _shift(at: "tuple[tensor, ...]", lines: tensor) -> tensor:
    return (at[0].to(gl.int32) + (lines & 7) * at[1].to(gl.int32)) & 15


@gluon.jit
def _addresses(
    buffer: tensor,
    at: "tuple[tensor, ...]",
    rows: tensor,
    columns: tensor,
    LENGTH: constexpr,
    BY_ROWS: constexpr,
    INTERLEAVED: constexpr,
) -> tensor:
    """Where the elements that a thread holds for the tensor cores are in a buffer."""
    if BY_ROWS:
        own = rows * pitch(LENGTH) + _shift(at, interleave(rows, INTERLEAVED)) + 2 * (columns & 6)
        constant = 2 * (columns & -7)
    else:
        own = (columns & 7) * pitch(LENGTH) + _shift(at, columns) + 2 * interleave(rows, INTERLEAVED)
        constant = (columns & -8) * pitch(LENGTH)
    # Hiding the thread's own part keeps the constant one out of registers, as the instruction's offset.
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [buffer + own], gl.int32, True, 1) + constant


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
    layout: constexpr = _spread(COUNT, gl.num_warps())
    lines = gl.arange(0, LINES, gl.SliceLayout(1, layout))[:, None]
    starts = 16 * (FIRST + gl.arange(0, COUNT, gl.SliceLayout(0, layout))[None, :])
    shift = _shift(at, lines)
    # The copy fills what lies past `size` with zeros, and reads none of it.
    size = gl.minimum(gl.maximum(shift + 2 * gl.minimum(at[3], LENGTH) - starts, 0), 16)
    size = gl.where(lines < at[2], size, 0)
    source = at[0] + lines * at[1] + (starts - shift)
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
    addresses = _addresses(buffer, at, rows, columns, LENGTH, BY_ROWS, BY_ROWS)
    return gl.inline_asm_elementwise("ld.shared.b16 $0, [$1];", "=h,r", [addresses], gl.int16, False, 1)


@gluon.jit
def write(
    buffer: tensor,
    at: "tuple[tensor, ...]",
    values: tensor,
    rows: tensor,
    columns: tensor,
    BY_ROWS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    """Store a tile through its buffer. The copies to global memory run on under the next tile's products."""
    count: constexpr = values.shape[0] if BY_ROWS else values.shape[1]
    length: constexpr = values.shape[1] if BY_ROWS else values.shape[0]
    await_writes()
    barrier()
    addresses = _addresses(buffer, at, rows, columns, length, BY_ROWS, INTERLEAVED)
    effect("st.shared.b16 [$1], $2;", "r,h", (addresses, values.to(gl.int16, bitcast=True)))
    instruction("fence.proxy.async.shared::cta;")
    barrier()
    _write_middles(buffer, at, count, length, BY_ROWS and INTERLEAVED)
    _write_ends(buffer, at, count, length, BY_ROWS and INTERLEAVED)


@gluon.jit
def _extent(at: "tuple[tensor, ...]", lines: tensor, LENGTH: constexpr) -> tuple[tensor, ...]:
    """A line's global address rounded down, and from there its start, its whole pieces' start and end, its end."""
    start = _shift(at, lines)
    end = gl.where(lines < at[2], start + 2 * gl.minimum(at[3], LENGTH), 0)
    middle = (start + 15) & -16
    return at[0] + lines * at[1] - start, start, middle, gl.maximum(end & -16, middle), end


@gluon.jit
def _write_middles(
    buffer: tensor, at: "tuple[tensor, ...]", LINES: constexpr, LENGTH: constexpr, INTERLEAVED: constexpr
) -> None:
    # A warp issues its bulk copies one after another, so every warp takes some.
    size: constexpr = max(LINES, 32 * gl.num_warps())
    threads = gl.arange(0, size, gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))
    slots = threads // (size // LINES)
    origin, _, middle, middle_end, _ = _extent(at, interleave(slots, INTERLEAVED), LENGTH)
    amount = gl.where(threads % (size // LINES) == 0, middle_end - middle, 0)
    text: constexpr = "{ .reg .pred p; setp.gt.s32 p, $3, 0; @p cp.async.bulk.global.shared::cta.bulk_group [$1], [$2], $3; }"
    effect(text, "l,r,r", (origin + middle, buffer + slots * pitch(LENGTH) + middle, amount))
    instruction("cp.async.bulk.commit_group;")


@gluon.jit
def _write_ends(
    buffer: tensor, at: "tuple[tensor, ...]", LINES: constexpr, LENGTH: constexpr, INTERLEAVED: constexpr
) -> None:
    """Up to seven elements on either side of the whole pieces."""
    layout: constexpr = _spread(16, gl.num_warps())
    slots = gl.arange(0, LINES, gl.SliceLayout(1, layout))[:, None]
    lanes = gl.arange(0, 16, gl.SliceLayout(0, layout))[None, :]
    origin, start, middle, middle_end, end = _extent(at, interleave(slots, INTERLEAVED), LENGTH)
    places = gl.where(lanes < 8, start, middle_end) + 2 * (lanes & 7)
    wanted = places < gl.where(lanes < 8, gl.minimum(middle, end), end)
    addresses = buffer + slots * pitch(LENGTH) + gl.where(wanted, places, 0)
    bits = gl.inline_asm_elementwise("ld.shared.b16 $0, [$1];", "=h,r", [addresses], gl.int16, False, 1)
    gl.store((origin + places).to(gl.pointer_type(gl.int16)), bits, wanted)


@gluon.jit
def await_writes() -> None:
    instruction("cp.async.bulk.wait_group.read 0;")
