"""What moving 16-bit tiles at any alignment takes, in either direction, on Hopper.

A tile is a set of lines, the runs that are contiguous in memory. A line's shift is its address modulo 16.
Global memory is touched in whole, aligned 16-byte pieces; only shared memory sees the misalignment.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import constexpr, tensor

from anylt.backends.triton import arguments
from anylt.backends.triton.arguments import Matrices
from anylt.backends.triton.kernels.common import pointers

pitch = gluon.constexpr_function(arguments.line_pitch)


@gluon.constexpr_function
def spread(width: int, warps: int) -> gl.BlockedLayout:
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
def shift(at: "tuple[tensor, ...]", lines: tensor) -> tensor:
    return (at[0].to(gl.int32) + (lines & 7) * at[1].to(gl.int32)) & 15


@gluon.jit
def addresses(own: tensor, constant: tensor) -> tensor:
    """Hiding a thread's own part of a sum keeps the constant one out of registers, as the instruction's offset."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [own], gl.int32, True, 1) + constant


@gluon.jit
def load_element(places: tensor) -> tensor:
    return gl.inline_asm_elementwise("ld.shared.b16 $0, [$1];", "=h,r", [places], gl.int16, False, 1)
