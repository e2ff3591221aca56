"""The canonical form of a product: sizes and strides, as kernels see them."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from anylt.dtypes import ITEMSIZE
from anylt.epilogue import Epilogue
from anylt.spec import alignment_of

#: The modes that one index runs through, fastest first: a length and a stride for each.
Group = tuple[tuple[int, int], ...]


class Operand(NamedTuple):
    """A batch of matrices. Strides count elements, and are 0 along an axis that is broadcast or of length 1."""

    dtype: str
    batch: tuple[int, ...]
    row: int
    column: int
    alignment: int
    conjugated: bool = False
    negated: bool = False
    pieces: int = 0
    #: Empty, or one for each batch mode, the rows and the columns; empty where a single stride says all.
    groups: tuple[Group, ...] = ()

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    def transposed(self) -> "Operand":
        groups = self.groups and (*self.groups[:-2], self.groups[-1], self.groups[-2])
        return Operand(self.dtype, self.batch, self.column, self.row, *self[4:-1], groups)

    def run(self, length: int, axis: int = -1) -> int:
        """How far a single stride holds along the rows (-2) or the columns, of which there are `length`."""
        return self.groups[axis][0][0] if self.groups and self.groups[axis] else length

    def line_alignment(self, pitch: int) -> int:
        """The alignment in bytes that every line has, in every batch, if lines are `pitch` elements apart."""
        slower = (stride for group in self.groups for _, stride in group[1:]) if self.groups else ()
        return alignment_of(self.alignment, math.gcd(pitch, *self.batch, *slower) * self.itemsize)


class Problem(NamedTuple):
    """out[batch, m, n] = epilogue(a[batch, m, k] @ b[batch, k, n]). In a contraction each is a group of modes."""

    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    #: a, b, the twin if the epilogue has two lanes, the epilogue's inputs, its results.
    operands: tuple[Operand, ...]
    epilogue: Epilogue
    sum_dtype: str
    epilogue_dtype: str
    #: Which of a and b the twin stands in for, in the second lane.
    twin_of: int = 1

    @property
    def a(self) -> Operand:
        return self.operands[0]

    @property
    def b(self) -> Operand:
        return self.operands[1]

    @property
    def out(self) -> Operand:
        return self.operands[-1]

    @property
    def factors(self) -> int:
        return 1 + self.epilogue.lanes

    @property
    def spans(self) -> tuple[int, int]:
        """m and n of the one product that would give the sums of every lane."""
        return (
            (self.m, self.n * self.epilogue.lanes) if self.twin_of else (self.m * self.epilogue.lanes, self.n)
        )

    @property
    def inputs(self) -> dict[str, Operand]:
        return dict(zip(self.epilogue.inputs, self.operands[self.factors :], strict=False))

    @property
    def is_grouped(self) -> bool:
        return any(operand.groups for operand in self.operands)

    @property
    def batch_size(self) -> int:
        return math.prod(self.batch)

    def shape_of(self, index: int) -> tuple[int, int]:
        """The rows and columns of operand `index`."""
        if 2 <= index < self.factors:
            index = self.twin_of
        return (self.m, self.k) if index == 0 else (self.k, self.n) if index == 1 else (self.m, self.n)

    def bytes_of(self, index: int) -> int:
        """The size of operand `index`, counting what is broadcast once."""
        operand = self.operands[index]
        strides = (*operand.batch, operand.row, operand.column)
        lengths = (*self.batch, *self.shape_of(index))
        return 0 if 0 in lengths else operand.itemsize * math.prod(itertools.compress(lengths, strides))

    def transposed(self) -> "Problem":
        """The same work as out.T = b.T @ a.T."""
        a, b, *rest = map(Operand.transposed, self.operands)
        return Problem(self.batch, self.n, self.m, self.k, (b, a, *rest), *self[5:-1], 1 - self.twin_of)

    def canonical(self) -> "Problem":
        """Merge the batch modes that strides allow, and fold them into M or N where one operand is shared."""
        if not self.batch:
            return self
        modes: list[tuple[int, tuple[int, ...]]] = []
        for length, *strides in zip(self.batch, *(operand.batch for operand in self.operands), strict=True):
            if modes and modes[-1][1] == tuple(stride * length for stride in strides):
                length *= modes.pop()[0]
            if length != 1:
                modes.append((length, tuple(strides)))
        operands = tuple(
            operand._replace(batch=tuple(strides[index] for _, strides in modes))
            for index, operand in enumerate(self.operands)
        )
        merged = self._replace(batch=tuple(length for length, _ in modes), operands=operands)
        return merged._fold_into_rows().transposed()._fold_into_rows().transposed()

    def _fold_into_rows(self) -> "Problem":
        rights = (1, 2) if self.factors > 2 and self.twin_of else (1,)
        for mode in reversed(range(len(self.batch))):
            if all(
                x.batch[mode] == 0 if index in rights else self.m == 1 or x.batch[mode] == x.row * self.m
                for index, x in enumerate(self.operands)
            ):
                operands = tuple(
                    x._replace(row=x.batch[mode]) if self.m == 1 and index not in rights else x
                    for index, x in enumerate(self.operands)
                )
                folded = self._replace(m=self.m * self.batch[mode], operands=operands)
                return folded._keep_modes([i for i in range(len(self.batch)) if i != mode])._fold_into_rows()
        return self

    def _keep_modes(self, modes: list[int]) -> "Problem":
        operands = tuple(x._replace(batch=tuple(x.batch[i] for i in modes)) for x in self.operands)
        return self._replace(batch=tuple(self.batch[i] for i in modes), operands=operands)

    def split_batch(self, modes: int) -> tuple["Problem", "BatchLoop"]:
        """Keep the `modes` longest batch modes in one launch, and leave the others to a loop on the host."""
        if len(self.batch) <= modes:
            return self, BatchLoop((), ((),) * len(self.operands))
        by_length = sorted(range(len(self.batch)), key=lambda i: -self.batch[i])
        kept, looped = sorted(by_length[:modes]), by_length[modes:]
        steps = tuple(tuple(x.batch[i] * x.itemsize for i in looped) for x in self.operands)
        inner = self._keep_modes(kept)
        operands = tuple(
            x._replace(alignment=alignment_of(x.alignment, *step))
            for x, step in zip(inner.operands, steps, strict=True)
        )
        return inner._replace(operands=operands), BatchLoop(tuple(self.batch[i] for i in looped), steps)


class BatchLoop(NamedTuple):
    """Batch modes that run as separate launches."""

    lengths: tuple[int, ...]
    #: For each operand, the bytes that each mode advances it by.
    steps: tuple[tuple[int, ...], ...]

    @property
    def launches(self) -> int:
        return math.prod(self.lengths)

    def addresses(self, first: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        for index in itertools.product(*map(range, self.lengths)):
            yield tuple(
                address + sum(i * step for i, step in zip(index, steps, strict=True))
                for address, steps in zip(first, self.steps, strict=True)
            )
