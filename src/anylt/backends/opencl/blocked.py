"""Designs for CPU-like devices: the registers' tile, and blocks that fit local memory and share out evenly."""

from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.opencl.launches import Design, Launch, Machine, axes_of, ceil_div, layout_of, variant_of
from anylt.dtypes import ITEMSIZE, parts_of, real_of
from anylt.problem import Operand, Problem

#: Rows by vectors, the best first: for 32 registers, which processors with 16 lanes have, and for 16.
_MANY_REGISTERS, _FEW_REGISTERS = ((6, 4), (12, 2), (8, 3)), ((6, 2), (4, 3))
#: A panel of B stays in the first cache, and the rest in the second.
_PANEL_BYTES, _BLOCK_BYTES = 32 << 10, 768 << 10
#: In cycles: a multiply-add of vectors; packing an element by vectors, or alone; finishing one; a block; a launch.
_MULTIPLY_ADD, _BY_VECTORS, _ALONE, _FINISHING, _BLOCK, _LAUNCH = 0.5, 0.4, 2.0, 1.0, 300, 3e4
_GATHERING, _COPYING, _TRANSPOSING = range(3)
#: What a later tile in its list must gain, and what a result that is stored across its lines costs.
_RANK_PENALTY, _STRIDED = 0.25, 4
#: Cycles that any such kernel must save, and each later tile again, so that small problems share few builds.
_WORTH_A_BUILD = 5e4


class _Shape(NamedTuple):
    """The kernel's constants."""

    rows: int
    vectors: int
    depth: int
    most_rows: int
    most_columns: int


def _shape(rows: int, vectors: int, width: int, size: int, local_memory: int) -> _Shape | None:
    panel, room = vectors * width, min(local_memory, _BLOCK_BYTES) // size
    depth = min(_PANEL_BYTES // size, room // 8) // panel // width * width
    # The largest square of sums that fits beside its block of A and the panel.
    side = int((depth * depth / 4 + room - depth * panel) ** 0.5 - depth / 2)
    shape = _Shape(rows, vectors, depth, side // rows * rows, side // panel * panel)
    return shape if all(shape) else None


def _packings(problem: Problem) -> tuple[int, int]:
    """Of a and b. Only what is needed is compiled, which halves the time that takes."""

    def packing(x: Operand, is_plain: bool) -> int:
        return _GATHERING if not is_plain else _COPYING if x.column == 1 else _TRANSPOSING * (x.row == 1)

    is_real = parts_of(problem.sum_dtype) == 1
    return packing(problem.a, is_real), packing(problem.b, is_real and problem.epilogue.lanes == 1)


def designs(problem: Problem, machine: Machine) -> Iterator[Design]:
    target, size = machine.target, ITEMSIZE[real_of(problem.sum_dtype)]
    width, planes = target.vector_width * 4 // size, parts_of(problem.sum_dtype) * problem.epilogue.lanes
    for rank, (rows, vectors) in enumerate(_MANY_REGISTERS if target.vector_width == 16 else _FEW_REGISTERS):
        shape = _shape(rows, vectors, width, size, target.local_memory)
        if shape is None or vectors * width % planes:
            continue
        cycles, header = min(_blockings(problem, shape, vectors * width, machine.units))
        constants = tuple((name.upper(), value) for name, value in shape._asdict().items())
        constants += tuple(zip(("LEFT_PACKING", "RIGHT_PACKING"), _packings(problem), strict=True))
        variant = variant_of("blocked", problem)._replace(width=width, constants=constants)
        places, blocks = tuple(range(len(problem.operands))), header[2] * header[3] * problem.batch_size
        launch = Launch(variant, places, layout_of(header, axes_of(problem)), blocks, 1)
        cycles = _LAUNCH + cycles * (1 + rank * _RANK_PENALTY) + (1 + rank) * _WORTH_A_BUILD
        yield Design("blocked", {"registers": f"{rows}x{vectors * width}"}, cycles, (launch,))


def _blockings(
    problem: Problem, shape: _Shape, panel: int, units: int
) -> Iterator[tuple[float, tuple[int, ...]]]:
    """Each with its cycles: the rows and columns of a block, and how many blocks there are down and across."""
    parts, batch = parts_of(problem.sum_dtype), problem.batch_size
    m, n, k = problem.m, problem.n * parts * problem.epilogue.lanes, problem.k * parts
    packing_a, packing_b = (_BY_VECTORS if packing else _ALONE for packing in _packings(problem))
    finishing = _FINISHING * (1 if abs(problem.out.column) <= 1 else _STRIDED)
    fewest_down, fewest_across = ceil_div(m, shape.most_rows), ceil_div(n, shape.most_columns)
    for wanted_across in {
        fewest_across + 1,
        *(fewest_across << shift for shift in range(units.bit_length())),
    }:
        columns = ceil_div(ceil_div(n, wanted_across), panel) * panel
        across = ceil_div(n, columns)
        # As many as the last wave has room for.
        wanted_down = ceil_div(batch * fewest_down * across, units) * units // (batch * across)
        rows = ceil_div(ceil_div(m, wanted_down), shape.rows) * shape.rows
        down = ceil_div(m, rows)
        multiplying = rows * columns // panel * shape.vectors * _MULTIPLY_ADD
        step = multiplying + min(rows, m) * packing_a + min(columns, n) * packing_b
        block = _BLOCK + k * step + min(rows, m) * min(columns, n) * finishing
        yield ceil_div(batch * down * across, units) * block, (rows, columns, down, across)
