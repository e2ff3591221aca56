"""The tiles that the portable kernel may use on a device: by the size of an element, smallest first."""

from anylt.backends.triton.portable import uses_dot
from anylt.backends.triton.tiling import Tile
from anylt.device import Device
from anylt.dtypes import ITEMSIZE, real_of

_TILES = {
    1: (Tile(32, 32, 64, 4, 4), Tile(64, 64, 128, 4, 3), Tile(128, 128, 128, 8, 2)),
    2: (Tile(16, 16, 64, 1, 16), Tile(32, 32, 64, 4, 4), Tile(64, 64, 64, 4, 3), Tile(128, 128, 64, 8, 2)),
    4: (Tile(16, 16, 64, 4, 8), Tile(32, 32, 32, 4, 4), Tile(64, 64, 32, 4, 3)),
    8: (Tile(16, 16, 32, 2, 8), Tile(16, 64, 32, 4, 3), Tile(64, 16, 32, 4, 3), Tile(64, 64, 16, 4, 3)),
}

# The next two are fitted to the compiler's counts of registers and shared memory, not timed. Triton 3.9
# fails on some of their neighbours: 64x64x64 in int8, and 16x16x16 in float64.

#: As on CDNA, where a wave has many registers, and the blocks of a compute unit may have only 64 KiB between them.
_WAVE64_TILES = {
    1: (Tile(32, 32, 64, 4, 3), Tile(64, 64, 128, 4, 2), Tile(128, 128, 64, 8, 1)),
    2: (Tile(16, 16, 64, 1, 8), Tile(16, 64, 64, 4, 3), Tile(64, 64, 32, 4, 3), Tile(128, 128, 64, 8, 1)),
    4: (Tile(16, 16, 32, 1, 8), Tile(64, 64, 16, 4, 3), Tile(128, 128, 16, 8, 1)),
    8: (Tile(16, 16, 32, 2, 4), Tile(64, 64, 16, 4, 2)),
}
#: As on RDNA. Operands pass through a lane's 256 registers, so steps are short, and large tiles have many waves.
_COMPACT_TILES = {
    1: (Tile(32, 32, 64, 4, 4), Tile(64, 64, 32, 4, 3), Tile(128, 128, 32, 16, 1)),
    2: (Tile(16, 16, 32, 1, 8), Tile(32, 32, 32, 4, 4), Tile(64, 64, 32, 4, 3), Tile(128, 128, 32, 16, 1)),
    4: (Tile(16, 16, 32, 4, 4), Tile(32, 32, 16, 4, 4), Tile(64, 64, 16, 8, 2)),
    8: (Tile(16, 16, 16, 2, 8),),
}
_COMPACT_SHARED_BYTES = 64 << 10

SPLIT_TILES = (
    Tile(16, 16, 32, 1, 16),
    Tile(32, 32, 32, 2, 8),
    Tile(64, 16, 32, 4, 4),
    Tile(64, 64, 32, 4, 3),
)

_SUMMING_TILES = (Tile(32, 32, 4, 4, 4),)
#: With either of those two tables, only two such blocks fit a compute unit.
_SPARSE_SUMMING_TILES = (Tile(32, 32, 4, 4, 2),)


def tiles(dtype: str, sum_dtype: str, device: Device, features: frozenset[str]) -> tuple[Tile, ...]:
    if "wave64" in features:
        table = _WAVE64_TILES
    else:
        table = _COMPACT_TILES if device.shared_memory_bytes <= _COMPACT_SHARED_BYTES else _TILES
    if uses_dot(dtype, sum_dtype, features):
        found = table[ITEMSIZE[real_of(dtype)]]
    else:
        found = _SUMMING_TILES if table is _TILES else _SPARSE_SUMMING_TILES
    return tuple(tile.of(dtype) for tile in found)
