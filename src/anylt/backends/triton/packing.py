"""Copies of a or b, in the workspace, that a kernel can load at full speed."""

import math
from typing import NamedTuple

from anylt.backends.triton.arguments import WORKSPACE, Integer, Launch
from anylt.backends.triton.stored import Stored
from anylt.backends.triton.tiling import ceil_div, needs_wide_indices, tiles_argument, workspace_aligned
from anylt.problem import Operand
from anylt.spec import FULL_ALIGNMENT, LINE_BYTES

_BLOCK_ELEMENTS = 4096


def dense_batch(
    operand: Operand, batch: tuple[int, ...], size: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The batch lengths and strides of a copy whose matrices have `size` elements. What is broadcast stays so."""
    own = tuple(n if stride else 1 for n, stride in zip(batch, operand.batch, strict=True))
    return own, tuple(size * math.prod(own[i + 1 :]) * (n > 1) for i, n in enumerate(own))


class Packing(NamedTuple):
    original: Stored
    packed: Stored
    #: The batch modes' lengths, 1 where the operand is broadcast.
    batch: tuple[int, ...]
    nbytes: int
    most_blocks: int

    @classmethod
    def of(cls, original: Stored, batch: tuple[int, ...], offset: int, most_blocks: int) -> "Packing":
        lines, size = original.as_lines(), original.operand.itemsize
        length = lines.columns + -lines.columns % (FULL_ALIGNMENT // size)
        # Long lines also start on a cache line, so that no load straddles two.
        pitch = length + -length % (LINE_BYTES // size) if length >= 512 else length
        own, strides = dense_batch(lines.operand, batch, lines.rows * pitch)
        operand = Operand(lines.operand.dtype, strides, pitch, 1, FULL_ALIGNMENT)
        packed = Stored(operand, lines.rows, length, lines.form.packed(), WORKSPACE, offset)
        nbytes = workspace_aligned(math.prod(own) * lines.rows * pitch * size)
        return cls(original, packed if original.by_rows else packed.transposed(), own, nbytes, most_blocks)

    def reason(self) -> str:
        original = self.original
        if not original.form.has_contiguous_lines:
            return "packed, since neither of its strides is 1"
        if original.line_alignment < FULL_ALIGNMENT:
            return f"packed, since its lines are only {original.line_alignment}-byte aligned"
        return "packed, since its lines overlap, run backwards or end between 16-byte pieces"

    def launch(self, early_start: bool) -> Launch:
        source, packed = self.original.as_lines(), self.packed.as_lines()
        columns = packed.as_reals().columns
        length = 256 if columns > 64 else 16
        lines = _BLOCK_ELEMENTS // length
        down, across = ceil_div(packed.rows, lines), ceil_div(columns, length)
        count = math.prod(self.batch) * down * across
        wide = needs_wide_indices(packed.rows, columns, 2 * count)
        arguments = {
            "source": source.matrices(wide),
            "packed": packed.matrices(wide),
            "tiles": tiles_argument(down, across, 1, self.batch, wide),
            "count": Integer(count, wide),
            "LINES": lines,
            "LENGTH": length,
            "EARLY_START": early_start,
        }
        blocks = min(count, self.most_blocks)
        return Launch("pack", f"anylt_pack_{packed.operand.dtype}", arguments, blocks, {"num_warps": 4})
