"""A reduction's partial results, one for each piece of a tile, and the launch that joins them."""

import itertools
import math
from typing import NamedTuple

from anylt.backends.triton.arguments import JOINS, WORKSPACE, Address, Integer, Launch, Matrices, Partials
from anylt.backends.triton.stored import Stored
from anylt.dtypes import ITEMSIZE
from anylt.operations import REDUCTIONS
from anylt.problem import Problem

_BLOCK_ELEMENTS = 2048


class Reducing(NamedTuple):
    out: Stored
    kind: str
    #: Of the partial results.
    dtype: str
    #: Along the two batch modes, the rows and the columns: how many partial results there are, and if they are joined.
    lengths: tuple[int, ...]
    joined: tuple[bool, ...]
    offset: int
    #: In a pass that leaves one partial result for each, they go straight to the array.
    is_direct: bool

    @classmethod
    def of(cls, out: Stored, kind: str, problem: Problem, piece: tuple[int, int], offset: int) -> "Reducing":
        operand = out.operand
        joined = tuple(stride == 0 for stride in (0, 0, *operand.batch, operand.row, operand.column)[-4:])
        sides = zip((out.rows, out.columns), piece, joined[2:], strict=True)
        counts = (-(-side // each) if joins else side for side, each, joins in sides)
        lengths = (1, 1, *problem.batch, *counts)[-4:]
        is_direct = not problem.k and math.prod(itertools.compress(lengths, joined)) == 1
        return cls(out, kind, problem.epilogue_dtype, lengths, joined, offset, is_direct)

    @property
    def nbytes(self) -> int:
        return 0 if self.is_direct else math.prod(self.lengths) * ITEMSIZE[self.dtype]

    @property
    def _joins(self) -> int:
        return JOINS.index(REDUCTIONS[self.kind].joins)

    @property
    def _address(self) -> Address:
        return Address(WORKSPACE, self.dtype, self.offset)

    def partials(self, wide: bool) -> Partials:
        strides, stride = [0] * 4, 1
        for axis in sorted(range(4), key=lambda axis: (self.joined[axis], -axis)):
            strides[axis], stride = stride, stride * self.lengths[axis]
        sides = [Integer(length, wide) for length in self.lengths[2:]]
        places = Matrices(self._address, *(Integer(stride, True) for stride in strides), *sides)
        if self.is_direct:
            places = self.out.matrices(wide, vectorised=False)._replace(rows=sides[0], columns=sides[1])
        rows, columns = Integer(self.out.rows, wide), Integer(self.out.columns, wide)
        return Partials(places, rows, columns, self._joins, *self.joined[2:])

    def launch(self, most_blocks: int, early_start: bool) -> Launch:
        _, inner, rows, columns = lengths = [
            1 if joins else n for n, joins in zip(self.lengths, self.joined, strict=True)
        ]
        kept = math.prod(lengths)
        count = math.prod(self.lengths) // kept
        width = 1 if kept < 8 else 16 if count > 16 else 256
        out = self.out.matrices(True, vectorised=False)
        arguments = {
            "partials": self._address,
            "count": Integer(count, True),
            "kept": Integer(kept, True),
            "out": out._replace(rows=Integer(rows, True), columns=Integer(columns, True)),
            "inner_length": Integer(inner, True),
            "JOINS": self._joins,
            "ROWS": _BLOCK_ELEMENTS // width,
            "COLUMNS": width,
            "EARLY_START": early_start,
        }
        blocks = min(-(-kept // width), most_blocks)
        return Launch("combine", f"anylt_combine_{JOINS[self._joins]}", arguments, blocks, {"num_warps": 4})
