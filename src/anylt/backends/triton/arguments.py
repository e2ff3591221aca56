"""A kernel launch as data: a tree of arguments, from which its signature and its parameter block both follow."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from anylt.dtypes import ITEMSIZE
from anylt.runtime.base import TensorMapLayout
from anylt.schedule import Schedule
from anylt.spec import FULL_ALIGNMENT

#: The `Address.source` of the workspace, which follows the operands.
WORKSPACE = -1
MAX_STAGES = 8
#: See `Stored.strands`.
STRAND_MARGIN = 2**28
#: Of `Launch.own_shared_bytes` and of each part in it: what a box needs.
OWN_ALIGNMENT = 128
#: The last part: two barriers for each stage, four more, and a 16-byte message.
HEADER_BYTES = 2 * OWN_ALIGNMENT

#: The operations that join partial results. Triton cannot keep their names in a tuple.
JOINS = ("add", "maximum", "minimum", "multiply")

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


def generated(module: str, **arguments: Any) -> "Generated":
    return Generated(module, tuple(arguments.items()))


@dataclass(frozen=True, slots=True)
class Generated:
    """A compile-time argument: the function that `render` in this module of `kernels` writes."""

    module: str
    arguments: tuple[tuple[str, Any], ...]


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
    #: Among the call's scalars.
    which: int
    dtype: str
    #: Kernels take a complex number as two real ones.
    imaginary: bool = False

    def of(self, scalars: tuple[Any, ...]) -> Any:
        return scalars[self.which].imag if self.imaginary else scalars[self.which].real


class TensorMap(NamedTuple):
    #: Rounded down to 16 bytes at each call.
    address: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]
    #: For a map that only our own PTX uses: its box, which need not be a power of two.
    own_box: tuple[int, ...] = ()

    def layout(self, box: tuple[int, ...], swizzle: int) -> TensorMapLayout:
        """Given the compiler's box and swizzle."""
        if self.own_box:
            box, swizzle = self.own_box, 0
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
    #: Each complex number is two neighbouring columns, and `column` is the stride between such pairs.
    paired: Any = False
    #: Each complex number is two rows too: [[re, im], [im, re]], negated where these four bits are set. With pairs on
    #: the left and these on the right, a real product is the complex one.
    signs: Any = None
    #: The pointer to a second such batch. Its columns and these take turns, `turn` at a time.
    twin: Any = None
    turn: Any = None
    #: For each of the four strides whose index runs through more than one mode.
    outer_modes: Any = None
    inner_modes: Any = None
    row_modes: Any = None
    column_modes: Any = None

    def transposed(self) -> "Matrices":
        sides = {"row": self.column, "column": self.row, "rows": self.columns, "columns": self.rows}
        return self._replace(**sides, row_modes=self.column_modes, column_modes=self.row_modes)


class Divisor(NamedTuple):
    """A 64-bit one as it is; else n // divisor is the upper half of 2n * factor, shifted right."""

    factor: Any
    shift: Any

    @classmethod
    def of(cls, divisor: int, wide: bool = False) -> "Divisor":
        if wide:
            return cls(Integer(divisor, True), None)
        shift = (divisor - 1).bit_length()
        return cls(Integer(-(-(1 << 31 + shift) // divisor) - (1 << 32)), Integer(shift))


class Modes(NamedTuple):
    """An offset is the index times the first mode's stride, plus a jump for each time that a later one advances."""

    divisors: Any
    jumps: Any
    #: If the first mode is contiguous: in runs of how many aligned elements.
    run: int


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
    panel: Any = 1
    #: How many chiplets blocks are dealt to, or 1 to leave workers in the hardware's order.
    chiplets: Any = 1
    #: The number of tiles if each is split in the same places, so that neighbouring blocks can take the same part.
    split: Any = 1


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


class Partials(NamedTuple):
    """Where a kernel leaves what it has reduced of each piece of a result that has `rows` and `columns`."""

    places: Any
    rows: Any
    columns: Any
    #: An index into JOINS.
    joins: int
    over_rows: bool
    over_columns: bool


class Ending(NamedTuple):
    """The epilogue's scalars and inputs, and where its results go: first the reduced ones."""

    scalars: Any
    inputs: Any
    partials: Any
    outs: Any


class Routing(NamedTuple):
    """The constants of kernels/hopper.py."""

    a_by_rows: bool
    b_by_rows: bool
    out_by_rows: bool
    #: The kernel's own name for the map of a's strands, if it has them. Its rows are then interleaved.
    strands: str | None
    interleaved: bool
    #: Of a stage of a, and of the result, if they travel as lines.
    lines_stage_bytes: int
    lines_out_bytes: int
    #: The columns that are finished at a time.
    run: int
    #: The epilogue's inputs are loaded before the products.
    inputs_first: bool
    #: A bit for each that comes by tensor map instead, and the bytes that those bring for a run.
    fetched: int
    input_box_bytes: int
    #: The bands share their epilogue's code, since two teams' copies of a long one outgrow the instruction cache.
    loops: bool
    teams: int


class Splitting(NamedTuple):
    """The constants of kernels/hopper_split.py."""

    pieces: int
    #: How much of K the tensor cores sum at a time.
    chunk: int
    #: b is already split, and so is a.
    planes: bool
    a_planes: bool
    #: The kernel computes the transposed product.
    mirrored: bool
    #: There are registers and time for less error: see `_narrow_pair`.
    is_narrow: bool
    #: What tensor maps bring in a step.
    box_bytes: int
    a_by_rows: bool
    b_by_rows: bool
    #: How many elements a thread copies at once, or 0 with a tensor map.
    a_run: int
    b_run: int
    #: The real numbers in an element.
    parts: int


class Walk(NamedTuple):
    """How a count runs through the boxes along some modes. A mode's last box overlaps its neighbour, to stay whole."""

    divisors: Any
    counts: Any
    spans: Any
    lasts: Any


class Trail(NamedTuple):
    """An array's strides along the modes of the two walks, and along the one in which a box has several tiles."""

    panels: Any
    boxes: Any
    turn: Any


class Held(NamedTuple):
    """A box in shared memory, as contiguous runs. It counts bytes, and places are a stride and its `Modes`."""

    nbytes: Any
    runs: Any
    run_bytes: Any
    #: See `Box.grain`.
    grain: Any
    run_pieces: Any
    by_run_pieces: Divisor
    global_runs: Any
    shared_runs: Any
    rows: Any
    columns: Any
    turn: Any


class Streaming(NamedTuple):
    """The constants of kernels/streaming.py."""

    stages: int
    #: K takes this many steps, each of this many instructions, of which the first have no padding.
    steps: int
    chunks: int
    full_chunks: int
    #: The pieces that a thread copies in a step.
    copies: int
    w_along_k: bool
    #: See `bytes_moving.scatter`.
    paired: bool
    #: The size in which the ends of the result's runs are stored, and how many pieces a thread stores at a time.
    end_bytes: int
    drains: int
    #: The copy engine stores the runs' whole sectors instead.
    in_bulk: bool


_INDEXING = (Matrices, Divisor, Modes, Batch, Boxes, Tiles, Schedule, Walk, Trail, Held)
BRANCHES = {x.__name__: x for x in (*_INDEXING, FixUp, Partials, Ending, Routing, Splitting, Streaming)}


@dataclass
class Launch:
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

    @cached_property
    def flattened(self) -> tuple[str, list[Leaf]]:
        """The variant, which is all that the compiler needs to know, as JSON; and the leaves, in order."""
        leaves: list[Leaf] = []
        signature = _signature(tuple(self.arguments.values()), leaves)
        return _variant(
            self.kernel, self.name, (*self.arguments,), signature, (*self.options.items(),)
        ), leaves

    def variant(self) -> str:
        return self.flattened[0]

    def leaves(self) -> list[Leaf]:
        return self.flattened[1]


def _signature(branch: tuple[Any, ...], leaves: list[Leaf]) -> tuple[Any, ...]:
    """A branch without the values of its leaves, which are added to `leaves`."""
    nodes: list[Any] = ["branch", type(branch).__name__]
    for tree in branch:
        kind = type(tree)
        if kind is Integer:
            nodes.append(("value", "i64" if tree.wide else "i32", tree.multiple))
        elif kind is Address:
            nodes.append(("value", "*" + TRITON_TYPES[tree.dtype], tree.alignment))
        elif kind is Scalar:
            nodes.append(("value", TRITON_TYPES[tree.dtype], 1))
        elif kind is TensorMap:
            nodes.append(("map", TRITON_TYPES[tree.address.dtype], tree.block))
        elif isinstance(tree, tuple):
            nodes.append(_signature(tree, leaves))
            continue
        else:
            # Triton cannot keep None in a tuple, so kernels see an absent argument as False. The type's name
            # keeps False and 0 apart, which are equal.
            nodes.append(("constant", False if tree is None else tree, kind.__name__))
            continue
        leaves.append(tree)
    return tuple(nodes)


@lru_cache(1024)
def _variant(kernel: str, name: str, names: Any, signature: Any, options: Any) -> str:
    named = dict(zip(names, signature[2:], strict=True))
    described = {"kernel": kernel, "name": name, "signature": named, "options": dict(options)}
    return json.dumps(described, default=lambda x: {"module": x.module, "arguments": dict(x.arguments)})
