"""The tiles that the portable kernel may use on a device: by the size of an element, smallest first."""

from anylt.backends.triton.portable import uses_dot
from anylt.backends.triton.tiling import Tile
from anylt.device import Device
from anylt.dtypes import ITEMSIZE

_TILES = {
    1: (Tile(32, 32, 64, 4, 4), Tile(64, 64, 128, 4, 3), Tile(128, 128, 128, 8, 2)),
    2: (Tile(16, 16, 64, 1, 16), Tile(32, 32, 64, 4, 4), Tile(64, 64, 64, 4, 3), Tile(128, 128, 64, 8, 2)),
    4: (Tile(16, 16, 64, 4, 8), Tile(32, 32, 32, 4, 4), Tile(64, 64, 32, 4, 3)),
    8: (Tile(16, 16, 32, 2, 8), Tile(64, 64, 16, 4, 3)),
}
_SUMMING_TILES = (Tile(32, 32, 4, 4, 4),)


def tiles(dtype: str, sum_dtype: str, device: Device, features: frozenset[str]) -> tuple[Tile, ...]:
    return _TILES[ITEMSIZE[dtype]] if uses_dot(dtype, sum_dtype, features) else _SUMMING_TILES
