"""A kernel launch as data: a tree of arguments, from which its signature and its parameter block both follow."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from anylt.dtypes import ITEMSIZE
from anylt.problem import Operand
from anylt.runtime.base import TensorMapLayout
from anylt.schedule import Schedule
from anylt.spec import FULL_ALIGNMENT, alignment_of

#: The `Address.source` of the workspace, which follows the operands.
WORKSPACE = -1
MAX_STAGES = 8
#: The end of `Launch.own_shared_bytes`: a barrier for each stage, four more, and a 16-byte message.
HEADER_BYTES = 8 * (MAX_STAGES + 6)

TRITON_TYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "bool": "u8",
} | {f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def line_pitch(length: int) -> int:
    """The bytes of shared memory for a line of 16-bit elements, with room to shift it."""
    return 2 * length + 16


def generated(module: str, **arguments: Any) -> dict[str, Any]:
    """A compile-time argument: the function that `render` in this module of `kernels` writes."""
    return {"module": module, "arguments": arguments}


# Leaves. Anything else in a tree is a tuple, or a compile-time constant.


class Integer(NamedTuple):
    value: int
    wide: bool = False
    #: What the compiler may assume that the value is a multiple of.
    multiple: int = 1


class Address(NamedTuple):
    source: int
    dtype: str
    offset: int = 0
    alignment: int = FULL_ALIGNMENT


class Scalar(NamedTuple):
    #: 0 for alpha, 1 for beta.
    which: int
    dtype: str
    #: Kernels take a complex number as two real ones.
    imaginary: bool = False

    def of(self, scalars: tuple[Any, ...]) -> Any:
        return scalars[self.which].imag if self.imaginary else scalars[self.which].real


class TensorMap(NamedTuple):
    address: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]

    def layout(self, box: tuple[int, ...], swizzle: int) -> TensorMapLayout:
        return TensorMapLayout(ITEMSIZE[self.address.dtype], self.shape, self.strides, box, swizzle)


Leaf = Integer | Address | Scalar | TensorMap


# Branches: kernels read their fields by name.


class Matrices(NamedTuple):
    """A batch of matrices with two batch modes; the strides count elements."""

    pointer: Any
    outer: Any
    inner: Any
    row: Any
    column: Any
    rows: Any
    columns: Any


class Batch(NamedTuple):
    """A batch of matrices whose own sizes and strides are compiled in."""

    pointer: Any
    outer: Any
    inner: Any


class Tiles(NamedTuple):
    down: Any
    across: Any
    group: Any
    #: The length of the inner batch mode, or None with no batch.
    inner: Any
    #: How many chiplets blocks are dealt to, or 1 to leave workers in the hardware's order.
    chiplets: Any


class FixUp(NamedTuple):
    """Where the contributors to a shared tile meet."""

    counters: Any
    slots: Any
    #: How many slots the last contributor loads together.
    at_once: Any
    #: All add into one slot, which is zero at the launch, in whatever order they arrive.
    atomic: Any
    #: Each wave waits for its own stores, where a barrier does not.
    drains: Any = False


class Boxes(NamedTuple):
    """A batch of matrices behind a tensor map. Batch indices are multiplied by `outer` and `inner`, 0 or 1."""

    map: Any
    outer: Any
    inner: Any


BRANCHES = {branch.__name__: branch for branch in (Matrices, Batch, Tiles, FixUp, Boxes, Schedule)}


class Launch(NamedTuple):
    #: The module in `kernels`, whose function `kernel` is launched.
    kernel: str
    #: What a profiler shows.
    name: str
    arguments: Mapping[str, Any]
    blocks: int
    #: Triton's compile options.
    options: Mapping[str, int]
    #: Shared memory that the kernel manages itself, after the compiler's.
    own_shared_bytes: int = 0

    def variant(self) -> str:
        """All that the compiler needs to know, as JSON."""
        signature = {name: _signature(tree) for name, tree in self.arguments.items()}
        return json.dumps(
            {"kernel": self.kernel, "name": self.name, "signature": signature, "options": self.options}
        )

    def leaves(self) -> Iterator[Leaf]:
        return _leaves(tuple(self.arguments.values()))


def _leaves(tree: Any) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    elif isinstance(tree, tuple):
        for child in tree:
            yield from _leaves(child)


def _signature(tree: Any) -> Any:
    match tree:
        case Integer():
            return {"type": "i64" if tree.wide else "i32", "multiple": tree.multiple}
        case Address():
            return {"type": "*" + TRITON_TYPES[tree.dtype], "multiple": tree.alignment}
        case Scalar():
            return {"type": TRITON_TYPES[tree.dtype], "multiple": 1}
        case TensorMap():
            return {"map": TRITON_TYPES[tree.address.dtype], "block": tree.block}
        case tuple():
            return {"branch": type(tree).__name__, "children": [_signature(child) for child in tree]}
        case _:
            # Triton cannot keep None in a tuple, so kernels see an absent argument as False.
            return {"constant": False if tree is None else tree}


class Stored(NamedTuple):
    """Where an operand is for one launch: the caller's array, or a copy in the workspace."""

    operand: Operand
    rows: int
    columns: int
    source: int
    offset: int = 0

    @property
    def by_rows(self) -> bool:
        """Whether its lines, the runs along its smallest stride, are rows."""
        if self.rows == 1 or self.columns == 1:
            along_row = self.rows == 1
            return along_row == (abs(self.operand.column if along_row else self.operand.row) <= 1)
        row, column = abs(self.operand.row), abs(self.operand.column)
        return row == 0 or 0 < column <= row

    def transposed(self) -> "Stored":
        return Stored(self.operand.transposed(), self.columns, self.rows, self.source, self.offset)

    def as_lines(self) -> "Stored":
        return self if self.by_rows else self.transposed()

    @property
    def has_contiguous_lines(self) -> bool:
        lines = self.as_lines()
        return lines.operand.column == 1 or lines.columns == 1

    @property
    def line_alignment(self) -> int:
        return self.operand.line_alignment(self.as_lines().operand.row)

    @property
    def is_vectorisable(self) -> bool:
        """Whether its lines are made of whole, aligned 16-byte pieces."""
        whole = self.as_lines().columns * self.operand.itemsize % FULL_ALIGNMENT == 0
        return whole and self.has_contiguous_lines and self.line_alignment == FULL_ALIGNMENT

    @property
    def is_mappable(self) -> bool:
        """Whether a tensor map can describe it."""
        lines = self.as_lines()
        strides = (lines.operand.row, *self.operand.batch)
        return (
            self.has_contiguous_lines
            and self.line_alignment == FULL_ALIGNMENT
            and (lines.operand.row >= lines.columns or lines.rows == 1)
            and all(0 <= stride * self.operand.itemsize < 2**40 for stride in strides)
        )

    @property
    def address(self) -> Address:
        return Address(self.source, self.operand.dtype, self.offset, self.operand.alignment)

    def matrices(self, wide: bool, *, vectorised: bool = True, broadcasts: bool = False) -> Matrices:
        """For a kernel that uses pointers. It is compiled for no more facts than pay for a variant of their own.

        With `broadcasts`, a stride of zero is such a fact.
        """
        if not self.by_rows:
            lines = self.transposed().matrices(wide, vectorised=vectorised, broadcasts=broadcasts)
            return lines._replace(row=lines.column, column=lines.row, rows=lines.columns, columns=lines.rows)
        operand, size = self.operand, self.operand.itemsize
        contiguous = operand.column == 1 or (self.columns == 1 and not broadcasts)
        alignment = alignment_of(self.line_alignment, self.columns * size) if contiguous and vectorised else 1
        multiple = math.ceil(alignment / size)
        row, *batch = (Integer(stride, True, multiple) for stride in (operand.row, *operand.batch))
        outer, inner = [0, 0, *batch][-2:]
        return Matrices(
            self.address._replace(alignment=multiple * size),
            outer,
            inner,
            0 if broadcasts and operand.row == 0 else row,
            1 if contiguous else 0 if broadcasts and operand.column == 0 else Integer(operand.column, True),
            Integer(self.rows, wide),
            Integer(self.columns, wide, multiple),
        )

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
