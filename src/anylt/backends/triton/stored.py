"""Where an operand is for one launch, and how kernels can reach it."""

import itertools
import math
import operator
from typing import Any, NamedTuple

from anylt.backends.triton.arguments import (
    STRAND_MARGIN,
    Address,
    Boxes,
    Divisor,
    Integer,
    Matrices,
    Modes,
    TensorMap,
)
from anylt.dtypes import COMPLEXES, REAL_OF
from anylt.problem import Group, Operand
from anylt.spec import FULL_ALIGNMENT, alignment_of

#: In elements. They keep the coordinates of `Stored.strands` within 31 bits.
_MAX_SHIFTED_PITCH, _MAX_SHIFTED_SPAN = 2**23, 2**33


def _span(operand: Operand, batch: tuple[int, ...], rows: int, columns: int) -> int:
    """The elements from an operand's first to its last, if no stride is negative."""
    axes = zip((*batch, rows, columns), (*operand.batch, operand.row, operand.column), strict=True)
    return 1 + sum((length - 1) * stride for length, stride in axes)


def stride_and_modes(group: Group, wide: bool, multiple: int = 1, is_line: bool = False) -> tuple[Any, Modes]:
    """`multiple` divides every stride but that of a line's first mode, and that mode's length."""
    divisors = itertools.accumulate((length for length, _ in group[:-1]), operator.mul)
    jumps = (stride - math.prod(before) for before, (_, stride) in itertools.pairwise(group))
    # Sums on the way may wrap around, as long as the offset itself fits.
    is_far = wide or sum(length * abs(stride) for length, stride in group) >= 2**31
    modes = Modes(
        tuple(Divisor.of(divisor, wide) for divisor in divisors),
        tuple(Integer(jump, is_far, multiple) for jump in jumps),
        multiple * is_line,
    )
    return 1 if is_line else Integer(group[0][1], is_far, multiple), modes


class Form(NamedTuple):
    """All that decides which kernels can read or write an operand. Its lines are the runs along its smallest stride."""

    dtype: str
    by_rows: bool
    has_contiguous_lines: bool = True
    #: The size of the whole, aligned pieces that its lines are made of.
    piece_bytes: int = FULL_ALIGNMENT
    #: A tensor map can describe it.
    is_mappable: bool = True
    #: Its lines are misaligned, but the Hopper kernel can load them as they are.
    is_shiftable: bool = False
    #: Only pointers can reach it: see `Operand.groups`.
    is_grouped: bool = False

    @classmethod
    def of(cls, operand: Operand, batch: tuple[int, ...], rows: int, columns: int) -> "Form":
        row, column, size = operand.row, operand.column, operand.itemsize
        if (rows == 1 or columns == 1) and not (operand.groups and row and column):
            by_rows = (rows == 1) == (abs(column if rows == 1 else row) <= 1)
        else:
            by_rows = row == 0 or 0 < abs(column) <= abs(row)
        lines, length, pitch, step = (rows, columns, row, column) if by_rows else (columns, rows, column, row)
        contiguous = step == 1 or (length == 1 and not operand.groups)
        alignment = operand.line_alignment(pitch) if contiguous else min(size, FULL_ALIGNMENT // 2)
        if operand.groups:
            piece = alignment_of(alignment, operand.run(length, -1 if by_rows else -2) * size)
            return cls(operand.dtype, by_rows, contiguous, piece, is_mappable=False, is_grouped=True)
        aligned = alignment == FULL_ALIGNMENT
        strides = (pitch, *operand.batch)
        forwards = min(strides) >= 0 and (pitch >= length or lines == 1)
        return cls(
            operand.dtype,
            by_rows,
            contiguous,
            alignment_of(alignment, length * size),
            aligned and forwards and max(strides) * size < 2**40,
            not aligned
            and contiguous
            and forwards
            and pitch < _MAX_SHIFTED_PITCH
            and _span(operand, batch, rows, columns) < _MAX_SHIFTED_SPAN,
        )

    @property
    def is_vectorisable(self) -> bool:
        return self.piece_bytes == FULL_ALIGNMENT

    def transposed(self) -> "Form":
        return Form(self.dtype, not self.by_rows, *self[2:])

    def packed(self) -> "Form":
        return Form(self.dtype, self.by_rows)


class Stored(NamedTuple):
    """The caller's array, or a copy in the workspace."""

    operand: Operand
    rows: int
    columns: int
    form: Form
    source: int
    offset: int = 0

    @property
    def by_rows(self) -> bool:
        return self.form.by_rows

    def transposed(self) -> "Stored":
        operand, rows, columns, form, source, offset = self
        return Stored(operand.transposed(), columns, rows, form.transposed(), source, offset)

    def as_lines(self) -> "Stored":
        return self if self.by_rows else self.transposed()

    @property
    def line_alignment(self) -> int:
        return self.operand.line_alignment(self.operand.row if self.by_rows else self.operand.column)

    @property
    def address(self) -> Address:
        return Address(self.source, self.operand.dtype, self.offset, self.operand.alignment)

    def matrices(self, wide: bool, *, vectorised: bool = True, broadcasts: bool = False) -> Matrices:
        """For a kernel that uses pointers. It is compiled for no more facts than pay for a variant of their own.

        With `broadcasts`, a stride of zero is such a fact.
        """
        if self.operand.dtype in COMPLEXES:
            reals = self.as_reals()
            if reals.operand.column == 1:
                return reals.matrices(wide, vectorised=vectorised, broadcasts=broadcasts)
            return reals._pairs(wide, broadcasts)
        if not self.by_rows:
            return self.transposed().matrices(wide, vectorised=vectorised, broadcasts=broadcasts).transposed()
        operand, size = self.operand, self.operand.itemsize
        contiguous = operand.column == 1 or (self.columns == 1 and not (broadcasts or operand.groups))
        run_bytes = operand.run(self.columns) * size
        alignment = alignment_of(self.line_alignment, run_bytes) if contiguous and vectorised else 1
        multiple = math.ceil(alignment / size)
        row, *batch = (Integer(stride, True, multiple) for stride in (operand.row, *operand.batch))
        outer, inner = [0, 0, *batch][-2:]
        x = Matrices(
            Address(self.source, operand.dtype, self.offset, multiple * size),
            outer,
            inner,
            0 if broadcasts and operand.row == 0 else row,
            1 if contiguous else 0 if broadcasts and operand.column == 0 else Integer(operand.column, True),
            Integer(self.rows, wide),
            Integer(self.columns, wide, multiple),
        )
        for name, group in zip(("column", "row", "inner", "outer"), reversed(operand.groups), strict=False):
            if group:
                stride, modes = stride_and_modes(group, wide, multiple, name == "column" and contiguous)
                x = x._replace(**{name: stride, f"{name}_modes": modes})
        return x

    def as_reals(self) -> "Stored":
        """With a complex number as two columns. Unless they were contiguous, `column` is the stride between pairs."""
        dtype, batch, row, column, alignment, *_ = self.operand
        if dtype not in COMPLEXES:
            return self
        groups = tuple(
            tuple((length, 2 * stride) for length, stride in group) for group in self.operand.groups
        )
        column = 1 if column == 1 and not any(groups[-1:]) else 2 * column
        strides = tuple(2 * stride for stride in batch), 2 * row, column
        operand = Operand(REAL_OF[dtype], *strides, alignment, groups=groups)
        form = self.form._replace(dtype=operand.dtype, by_rows=True)
        return self._replace(operand=operand, columns=2 * self.columns, form=form)

    def _pairs(self, wide: bool, broadcasts: bool) -> Matrices:
        x = self.matrices(wide, vectorised=False, broadcasts=broadcasts)
        column = (
            x.column if x.column_modes else Integer(self.operand.column + (self.operand.column == 1), True)
        )
        return x._replace(column=column, paired=True)

    def as_factor(self, wide: bool, signs: int, *, vectorised: bool = True) -> Matrices:
        """`matrices` for the right operand."""
        if self.operand.dtype not in COMPLEXES:
            return self.matrices(wide, vectorised=vectorised)
        pairs = self.as_reals()._pairs(wide, False)
        return pairs._replace(rows=Integer(2 * self.rows, wide), signs=Integer(signs))

    def boxes(self, batch: tuple[int, ...], block_rows: int, block_columns: int) -> Boxes:
        """For a kernel that uses tensor maps, which always see lines."""
        if not self.by_rows:
            return self.transposed().boxes(batch, block_columns, block_rows)
        # A stride that is never multiplied by anything but zero must still be valid.
        unused = self.columns + -self.columns % FULL_ALIGNMENT
        shape, strides = (self.rows, self.columns), (self.operand.row or unused, 1)
        if not batch:
            return Boxes(TensorMap(self.address, shape, strides, (block_rows, block_columns)), None, None)
        modes = [(1, 0), *zip(batch, self.operand.batch, strict=True)][-2:]
        tensor_map = TensorMap(
            self.address,
            (*(length if stride else 1 for length, stride in modes), *shape),
            (*(stride or unused for _, stride in modes), *strides),
            (1, 1, block_rows, block_columns),
        )
        return Boxes(tensor_map, *(Integer(int(stride != 0)) for _, stride in modes))

    def strands(self, batch: tuple[int, ...], block_rows: int, block_columns: int) -> TensorMap:
        """For misaligned rows: a map whose box is every eighth row of a block, since those share a shift.

        One axis steps by 16 bytes, so a box can start at any piece. The inner two are as long as the box, and a box is
        cut short by starting inside them. That can take a negative count of pieces, so the outermost axis steps back
        by `STRAND_MARGIN` pieces, as addresses wrap around. The map's own address must stay in the operand.
        """
        lines, length, pitch = block_rows // 8, block_columns + 8, max(self.operand.row, 1)
        pieces = STRAND_MARGIN + _span(self.operand, batch, self.rows, self.columns) // 8 + 2
        shape, back = (STRAND_MARGIN + 1, pieces, lines, length), 2**63 // STRAND_MARGIN - 8
        address = Address(self.source, self.operand.dtype, self.offset)
        return TensorMap(address, shape, (back, 8, 8 * pitch, 1), (1, 1, 8, 8), (1, 1, lines, length))
