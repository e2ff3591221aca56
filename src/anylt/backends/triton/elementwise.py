"""The host side of kernels/elementwise.py."""

from anylt.backends.triton.arguments import Integer, Launch
from anylt.backends.triton.tiling import Tile, Tiling, ceil_div, tiles_argument
from anylt.dtypes import parts_of
from anylt.problem import Problem

_ELEMENTS, _WIDTHS = 2048, (16, 64, 256)


def tile_for(problem: Problem) -> Tile:
    width = next((width for width in _WIDTHS if problem.n <= 2 * width), _WIDTHS[-1])
    return Tile(_ELEMENTS // width, width, 1, 4)


def launch(tiling: Tiling, early_start: bool) -> Launch:
    problem, tile, wide = tiling.problem, tiling.tile, tiling.wide
    arguments = {
        **tiling.ending(),
        "tiles": tiles_argument(
            ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n), 1, problem.batch, wide
        ),
        "count": Integer(tiling.schedule.whole_tiles, wide),
        "ROWS": tile.m,
        "COLUMNS": tile.n * parts_of(problem.epilogue_dtype),
        "EARLY_START": early_start,
    }
    name = "_".join(("anylt_elementwise", problem.out.dtype, *tiling.terms()))
    return Launch("elementwise", name, arguments, tiling.schedule.workers, {"num_warps": tile.warps})
