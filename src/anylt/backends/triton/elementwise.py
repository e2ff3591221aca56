"""The host side of kernels/elementwise.py."""

from anylt.backends.triton.arguments import Integer, Launch
from anylt.backends.triton.stored import Stored
from anylt.backends.triton.tiling import Tile, Tiling, ceil_div, terms_of, tiles_argument
from anylt.cost import copy_seconds
from anylt.device import Device
from anylt.dtypes import parts_of
from anylt.problem import Problem
from anylt.schedule import Schedule

_ELEMENTS, _WIDTHS = 2048, (4, 16, 64, 256)
#: If some array runs along the rows, by the size of the widest element. A narrow side gives its share to the other.
_CROSSED_SIDES = {1: (128, 64), 2: (128, 64), 4: (64, 64), 8: (64, 32), 16: (32, 32)}
#: Neighbouring tiles down a column then run together, so that memory sees long runs of that array too.
_CROSSED_GROUP = 16
#: For each compute unit, how many tiles of a lone reduction leave a partial result.
_REDUCING_TILES = 8
#: What an array's bytes cost, by whether the pass transposes and whether the array moves in whole pieces.
_SLOWNESS = {(False, True): 1.0, (False, False): 1.3, (True, True): 1.1, (True, False): 1.6}


def _is_crossed(problem: Problem, stored: tuple[Stored, ...]) -> bool:
    return any(x.operand.row == 1 and x.operand.column and problem.n > 1 for x in stored[problem.factors :])


def _folds(problem: Problem) -> bool:
    return problem.epilogue.reductions == len(problem.epilogue.results) == 1


def _tile_for(problem: Problem, stored: tuple[Stored, ...]) -> Tile:
    if _is_crossed(problem, stored):
        height, width = _CROSSED_SIDES[max(x.itemsize for x in problem.operands[problem.factors :])]
        elements = height * width
        for side in reversed(_WIDTHS[:2]):
            width = side if problem.n <= side else elements // side if problem.m <= side else width
        return Tile(elements // width, width, 1, 8)
    width = next((width for width in _WIDTHS if problem.n <= width + width * (width > 4)), _WIDTHS[-1])
    if problem.m < _ELEMENTS // _WIDTHS[-1] and problem.n >= _ELEMENTS:
        width = _ELEMENTS
    elif _folds(problem) and not problem.out.column and problem.n >= 2 * _ELEMENTS:
        # No other block reads the neighbouring memory at the same time.
        width = _ELEMENTS // 2
    return Tile(_ELEMENTS // width, width, 1, 4)


def tiling_for(problem: Problem, stored: tuple[Stored, ...], device: Device, most_blocks: int) -> Tiling:
    """Of a lone reduction it covers only a corner of the result, into which the kernel folds the rest."""
    tile, out = _tile_for(problem, stored), stored[-1]
    if _folds(problem):
        spare = ceil_div(_REDUCING_TILES * device.compute_units, problem.batch_size)
        down, across = ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n)
        if not out.operand.column:
            across = min(across, max(spare // down, 1) if out.operand.row else spare)
        if not out.operand.row:
            down = min(down, max(spare // across, 1))
        out = out._replace(rows=min(problem.m, down * tile.m), columns=min(problem.n, across * tile.n))
    tiles = problem.batch_size * ceil_div(out.rows, tile.m) * ceil_div(out.columns, tile.n)
    return Tiling(problem, (*stored[:-1], out), tile, Schedule.of(tiles, 1, most_blocks), 0, piece=tile[:2])


def seconds(tiling: Tiling, device: Device) -> float:
    problem = tiling.problem
    is_crossed = _is_crossed(problem, tiling.stored)
    nbytes = sum(
        problem.bytes_of(index) * _SLOWNESS[is_crossed, x.form.is_vectorisable]
        for index, x in enumerate(tiling.stored)
    )
    return copy_seconds(int(nbytes) // 2, 1 + sum(not x.is_direct for x in tiling.reductions), device)


def launch(tiling: Tiling, early_start: bool) -> Launch:
    problem, tile, wide, out = tiling.problem, tiling.tile, tiling.wide, tiling.stored[-1]
    group = _CROSSED_GROUP if _is_crossed(problem, tiling.stored) else 1
    arguments = {
        **tiling.ending(),
        "tiles": tiles_argument(
            ceil_div(out.rows, tile.m), ceil_div(out.columns, tile.n), group, problem.batch, wide
        ),
        "count": Integer(tiling.schedule.whole_tiles, wide),
        "folded": (Integer(problem.m, wide), Integer(problem.n, wide)) if _folds(problem) else None,
        "ROWS": tile.m,
        "COLUMNS": tile.n * parts_of(problem.epilogue_dtype),
        "EARLY_START": early_start,
    }
    name = "_".join(("anylt_elementwise", problem.out.dtype, *terms_of(problem.epilogue)))
    return Launch("elementwise", name, arguments, tiling.schedule.workers, {"num_warps": tile.warps})
