"""Designs for GPU-like devices: the tiles that fit, and how each factor is read."""

from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.opencl.launches import Design, Launch, Machine, axes_of, ceil_div, layout_of, variant_of
from anylt.dtypes import ITEMSIZE, parts_of, real_of
from anylt.problem import Operand, Problem
from anylt.spec import FULL_ALIGNMENT

QUAD = 4
#: A compute unit's multiply-adds in a cycle. In cycles: a step's wait for global memory, and a launch.
_LANES, _LATENCY, _LAUNCH = 128, 600, 6e3
#: The epilogue costs as much as this much more depth. A result that is stored across its lines costs more.
_FINISHING, _STRIDED = 24, 4
#: Sums of eight bytes take two registers each.
_MOST_WIDE_SUMS = 32


class Tile(NamedTuple):
    tile_rows: int
    tile_columns: int
    depth: int
    #: Of a work-item.
    rows: int
    columns: int

    def __str__(self) -> str:
        return "{}x{}x{}/{}x{}".format(*self)

    @property
    def items(self) -> int:
        return self.tile_rows * self.tile_columns // (self.rows * self.columns)

    @property
    def local_elements(self) -> int:
        return 2 * self.depth * (self.tile_rows + self.tile_columns + 2 * QUAD)


#: With the share of the lanes' rate that each is taken to reach.
TILES = {
    Tile(128, 128, 8, 8, 8): 0.75,
    Tile(128, 128, 16, 8, 8): 0.74,
    Tile(128, 128, 8, 16, 8): 0.73,
    Tile(128, 64, 8, 8, 8): 0.7,
    Tile(64, 64, 8, 8, 4): 0.55,
    Tile(64, 64, 16, 4, 4): 0.5,
    Tile(32, 32, 16, 4, 4): 0.35,
    Tile(16, 64, 16, 4, 4): 0.3,
    Tile(16, 16, 8, 4, 4): 0.1,
}


def _reading(x: Operand, lines: int, depth: int, is_plain: bool) -> tuple[bool, bool]:
    """For a factor whose rows are its lines: whether its quads run along the depth, and are aligned vectors."""
    by_depth = lines == 1 or (depth > 1 and abs(x.column) <= abs(x.row))
    step, pitch, length = (x.column, x.row, depth) if by_depth else (x.row, x.column, lines)
    is_aligned = x.line_alignment(pitch) >= min(QUAD * x.itemsize, FULL_ALIGNMENT)
    return by_depth, is_plain and step == 1 and length % QUAD == 0 and is_aligned


def designs(problem: Problem, machine: Machine) -> Iterator[Design]:
    target, size = machine.target, ITEMSIZE[real_of(problem.sum_dtype)]
    parts = parts_of(problem.sum_dtype)
    n, k = problem.n * parts * problem.epilogue.lanes, problem.k * parts
    left_by_depth, left_aligned = _reading(problem.a, problem.m, problem.k, parts == 1)
    right_by_depth, right_aligned = _reading(problem.b.transposed(), problem.n, problem.k, n == problem.n)
    common = variant_of("tiled", problem)._replace(width=QUAD, aligned=(left_aligned, right_aligned))
    directions = ("LEFT_BY_DEPTH", int(left_by_depth)), ("RIGHT_BY_DEPTH", int(right_by_depth))
    finishing = _FINISHING * (1 if abs(problem.out.column) <= 1 else _STRIDED)
    for tile, efficiency in TILES.items():
        down, across = ceil_div(problem.m, tile.tile_rows), ceil_div(n, tile.tile_columns)
        groups = down * across * problem.batch_size
        if (
            tile.items > target.work_group
            or tile.local_elements * size > target.local_memory
            or (size > 4 and tile.rows * tile.columns > _MOST_WIDE_SUMS)
            or max(groups, k // tile.depth) >= 2**31
        ):
            continue
        constants = (*((name.upper(), value) for name, value in tile._asdict().items()), *directions)
        places, layout = tuple(range(len(problem.operands))), layout_of((down, across), axes_of(problem))
        launch = Launch(common._replace(constants=constants), places, layout, groups, tile.items)
        step = ceil_div(groups, machine.units) * tile.tile_rows * tile.tile_columns / (_LANES * efficiency)
        cycles = _LAUNCH + (k + finishing) * max(step, _LATENCY / tile.depth)
        yield Design("tiled", {"tile": str(tile)}, cycles, (launch,))
