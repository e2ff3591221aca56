"""What the kernels are launched with: plain data, worked out without a driver."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from anylt.backends.base import Knob
from anylt.backends.opencl.source import HEADER, Variant
from anylt.backends.opencl.target import Target
from anylt.problem import Problem


class Axis(NamedTuple):
    length: int
    #: For each array, in elements.
    strides: tuple[int, ...]


class Launch(NamedTuple):
    variant: Variant
    #: Of its arrays, among the problem's followed by the design's scratch buffers.
    places: tuple[int, ...]
    layout: tuple[int, ...]
    groups: int
    #: Work-items in each.
    group: int


class Design(NamedTuple):
    """One way to run a problem."""

    kernel: str
    knobs: dict[str, Knob]
    #: An estimate, good only for ranking the designs on one device.
    cycles: float
    launches: tuple[Launch, ...]
    #: The bytes of each buffer.
    scratch: tuple[int, ...] = ()


class Machine(NamedTuple):
    target: Target
    units: int


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def axes_of(problem: Problem) -> list[Axis]:
    """The depth, the columns, the rows and the batch."""
    a, *bs = problem.operands[: problem.factors]
    others = problem.operands[problem.factors :]
    return [
        Axis(problem.k, (a.column, *(b.row for b in bs), *[0] * len(others))),
        Axis(problem.n, (0, *(x.column for x in (*bs, *others)))),
        Axis(problem.m, (a.row, *[0] * len(bs), *(x.row for x in others))),
        *(
            Axis(length, tuple(x.batch[mode] for x in problem.operands))
            for mode, length in reversed([*enumerate(problem.batch)])
        ),
    ]


def variant_of(kernel: str, problem: Problem) -> Variant:
    dtypes, epilogue = tuple(x.dtype for x in problem.operands), problem.epilogue
    precisions = problem.sum_dtype, problem.epilogue_dtype
    return Variant(kernel, dtypes, problem.factors, epilogue.nodes, epilogue.results, *precisions)


def layout_of(header: Sequence[int], axes: Iterable[Axis]) -> tuple[int, ...]:
    numbers = (number for axis in axes for number in (axis.length, *axis.strides))
    return (*header, *[0] * (HEADER - len(header)), *numbers)
