"""A right operand that is split before the product, in the workspace or once and for all."""

import math
from typing import NamedTuple

from anylt.backends.triton.arguments import Integer, Launch
from anylt.backends.triton.packing import dense_batch
from anylt.backends.triton.stored import Form, Stored
from anylt.backends.triton.tiling import (
    MOST_BLOCKS,
    ceil_div,
    needs_wide_indices,
    tiles_argument,
    workspace_aligned,
)
from anylt.dtypes import parts_of
from anylt.problem import Operand
from anylt.spec import FULL_ALIGNMENT

#: By the number of pieces: their dtype, and how much of K the tensor cores sum at a time.
PIECE_DTYPES, CHUNKS = {3: "bfloat16", 2: "float16"}, {3: 32, 2: 64}


class Planes(NamedTuple):
    """For each chunk of K and each piece in turn, one line for every column. Two pieces have scales after that."""

    original: Stored
    pieces: int
    packed: Stored
    scales: Stored | None
    #: The batch modes' lengths, 1 where the operand is broadcast.
    batch: tuple[int, ...]
    nbytes: int
    most_blocks: int

    @classmethod
    def of(
        cls, original: Stored, batch: tuple[int, ...], pieces: int, place: tuple[int, int], most_blocks: int
    ) -> "Planes":
        """`place` is a source and an offset."""
        chunk, parts, (source, offset) = CHUNKS[pieces], parts_of(original.operand.dtype), place

        def matrices(dtype: str, rows: int, columns: int, start: int) -> Stored:
            strides = dense_batch(original.operand, batch, rows * columns)[1]
            operand = Operand(dtype, strides, columns * (rows > 1), 1, FULL_ALIGNMENT)
            return Stored(operand, rows, columns, Form(dtype, True), source, offset + start)

        own, columns = dense_batch(original.operand, batch, 1)[0], original.columns * parts
        lines = ceil_div(original.rows * parts, chunk) * pieces * columns
        packed, scales = matrices(PIECE_DTYPES[pieces], lines, chunk, 0), None
        nbytes = workspace_aligned(math.prod(own) * lines * chunk * 2)
        if pieces == 2:
            scales = matrices("float32", 1, columns, nbytes)
            nbytes += workspace_aligned(math.prod(own) * columns * 4)
        return cls(original, pieces, packed, scales, own, nbytes, most_blocks)

    @classmethod
    def after(cls, original: Stored, batch: tuple[int, ...], pieces: int) -> "Planes":
        """Those of a presplit weight, which follow its values."""
        place = original.source, workspace_aligned(4 * original.rows * original.columns)
        return cls.of(original, batch, pieces, place, MOST_BLOCKS)

    def reason(self) -> str:
        return f"split into {self.pieces} {PIECE_DTYPES[self.pieces]} pieces"

    def launch(self, signs: int) -> Launch:
        """See `Matrices.signs`."""
        original, parts, chunk = self.original, parts_of(self.original.operand.dtype), CHUNKS[self.pieces]
        if self.scales:
            depth, width = (1024, 16) if original.by_rows else (2048, 4)
        else:
            depth, width = (32, 128) if original.by_rows else (128, 32)
        down = 1 if self.scales else ceil_div(original.rows * parts, depth)
        across = ceil_div(original.columns * parts, width)
        count = math.prod(self.batch) * down * across
        wide = needs_wide_indices(self.packed.rows, 2 * count)
        arguments = {
            "source": original.as_lines().matrices(wide),
            "signs": Integer(signs) if parts > 1 else None,
            "planes": self.packed.matrices(wide),
            "scales": self.scales and self.scales.matrices(wide, vectorised=False),
            "depth": Integer(ceil_div(original.rows * parts, chunk) * chunk, wide, 16),
            "width": Integer(original.columns * parts, wide),
            "tiles": tiles_argument(down, across, 1 if original.by_rows else down, self.batch, wide),
            "count": Integer(count, wide),
            "DEPTH": depth,
            "WIDTH": width,
            "CHUNK": chunk,
            "BY_ROWS": original.by_rows,
        }
        name, blocks = f"anylt_planes_{original.operand.dtype}_{self.pieces}", min(count, self.most_blocks)
        return Launch("planes", name, arguments, blocks, {"num_warps": depth * width // 1024})
