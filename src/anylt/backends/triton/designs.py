"""The designs for a kind of problem: kernel, orientation, packed operands, tile and routes.

They depend on sizes only roughly, so they are listed once for all problems of a kind.
"""

from collections.abc import Iterator
from functools import lru_cache

from anylt.backends.base import Rejection
from anylt.backends.triton import hopper, portable_tiles
from anylt.backends.triton.kinds import (
    UNPACKED,
    Design,
    Kind,
    fitting_tiles,
    lacking_features,
    room_for,
)
from anylt.backends.triton.split_designs import (
    hopper_split_designs,
    portable_split_designs,
    why_not_hopper_split,
    why_not_portable_split,
)
from anylt.dtypes import COMPLEXES, HALVES, ITEMSIZE


def _why_not_hopper(kind: Kind) -> str:
    if lacking := lacking_features(kind, hopper.NEEDS):
        return lacking
    if kind.forms[0].dtype not in HALVES or kind.epilogue_dtype != "float32":
        return "takes float16 and bfloat16, with a result no wider than float32"
    return ""


def _hopper(kind: Kind) -> Iterator[Design]:
    a, b, _ = kind.forms
    unmapped = (not a.is_mappable, not b.is_mappable)
    if kind.burden.lanes > 1:
        # The halves of a block of b must each be as wide as a swizzle.
        wide = tuple(tile for tile in hopper.WIDE_TILES if tile.n >= 128)
        ways = [(True, unmapped, hopper.TWIN_TILES)] * (kind.m <= 128) + [(False, unmapped, wide)]
        ways += [(False, (False, unmapped[1]), wide)] * a.is_shiftable
    else:
        ways = [
            (kind.is_wide, unmapped, hopper.NARROW_TILES),
            (kind.is_wide and kind.m <= 128, unmapped, hopper.WIDE_TILES),
        ]
        if kind.burden.favours_transposing and kind.m > 128:
            ways.append((True, unmapped, hopper.WIDE_TILES[2:]))
        # The kernel's left operand needs no copy at any alignment.
        if a.is_shiftable:
            ways.append((False, (False, unmapped[1]), hopper.NARROW_TILES + hopper.WIDE_TILES))
        if b.is_shiftable:
            ways.append((True, (unmapped[0], False), hopper.NARROW_TILES + hopper.WIDE_TILES))
    for transposed, pack, tiles in ways:
        left, _, out = kind.oriented(transposed, pack)
        m, n = (kind.n, kind.m) if transposed else (kind.m, kind.n)
        for tile in fitting_tiles(tiles, max(m, 64), n):
            width = tile.n if transposed else tile.n // kind.burden.lanes
            for routes in hopper.routes(
                left, out, tile, width, kind.burden.boxable_bytes, room_for(kind, tile)
            ):
                yield Design("hopper", tile, transposed, pack, routes)


def _why_not_portable(kind: Kind) -> str:
    if kind.batch_invariant and not (_why_not_hopper(kind) and why_not_hopper_split(kind)):
        return "batch_invariant=True keeps to one kernel at every size, and here that is one for Hopper"
    return ""


def _portable(kind: Kind) -> Iterator[Design]:
    a, b, _ = kind.forms
    tiles = portable_tiles.tiles(a.dtype, kind.sum_dtype, kind.device, kind.features)
    ways = {("portable", UNPACKED)}
    if ITEMSIZE[a.dtype] <= 2:
        ways.add(("portable", (not a.is_vectorisable, not b.is_vectorisable)))
        if (
            "tma" in kind.features
            and a.dtype in HALVES
            and not kind.batch_invariant
            and kind.burden.lanes == 1
        ):
            ways.add(("portable_tma", (not a.is_mappable, not b.is_mappable)))
    # A complex right operand is loaded twice, so it should be the smaller one.
    transposed = a.dtype in COMPLEXES and kind.is_wide and not kind.batch_invariant
    m, n = (kind.n, kind.m) if transposed else (kind.m, kind.n)
    if kind.batch_invariant:
        # Another tile could take other matrix instructions, which may round differently.
        fitting = fitting_tiles(tiles, 64, 64)[-1:]
    else:
        fitting = [
            *(tile.of(a.dtype) for tile in kind.one_step_tiles),
            *fitting_tiles(tiles, max(m, 16), max(n, 16)),
        ]
    for kernel, pack in sorted(ways):
        for tile in fitting[-1:] if kernel == "portable_tma" else fitting:
            yield Design(kernel, tile, transposed, pack)


@lru_cache(1024)
def designs_for(kind: Kind) -> tuple[tuple[Design, ...], tuple[Rejection, ...]]:
    found: list[Design] = []
    rejections = []
    for name, family, reason in (
        ("hopper", _hopper, _why_not_hopper(kind)),
        ("hopper_split", hopper_split_designs, why_not_hopper_split(kind)),
        ("portable_split", portable_split_designs, why_not_portable_split(kind)),
        ("portable", _portable, _why_not_portable(kind)),
    ):
        if reason:
            rejections.append(Rejection(f"triton/{name}", reason))
        else:
            found += dict.fromkeys(family(kind))
    return tuple(found), tuple(rejections)
