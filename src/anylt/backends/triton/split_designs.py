"""The designs that multiply float32 and complex64 as 16-bit pieces."""

from collections.abc import Iterator

from anylt.backends.triton import hopper, hopper_split, portable_tiles
from anylt.backends.triton.kinds import (
    LONGEST_SIDE,
    SHALLOWEST_SPLIT,
    UNPACKED,
    Design,
    Kind,
    fitting_tiles,
    lacking_features,
    room_for,
)
from anylt.backends.triton.stored import Form
from anylt.dtypes import COMPLEXES, real_of


def _why_not_split(kind: Kind) -> str:
    if real_of(kind.forms[0].dtype) != "float32":
        return "takes float32 and complex64"
    if kind.precision == "ieee":
        return "precision='ieee' asks for float32 multiply-adds"
    return (
        ""
        if kind.is_deep
        else f"with under {SHALLOWEST_SPLIT} real products in a sum, it would be less accurate"
    )


def why_not_hopper_split(kind: Kind) -> str:
    return _why_not_split(kind) or lacking_features(kind, hopper.NEEDS)


def _orientations(kind: Kind) -> Iterator[tuple[bool, int, int]]:
    """Each with its m and n. The short side is best as n, but of two long ones a presplit one may be."""
    if kind.burden.lanes > 1:
        yield False, kind.m, kind.n
        return
    either = min(kind.m, kind.n) == LONGEST_SIDE
    for transposed in {kind.is_wide, bool(kind.presplit[0]) if either else kind.is_wide}:
        yield (True, kind.n, kind.m) if transposed else (False, kind.m, kind.n)


def _hopper_split_lanes(kind: Kind) -> Iterator[Design]:
    """The halves of a block of b come by tensor map, each as wide as a swizzle."""
    a, b, _ = kind.forms
    for pack in sorted({(a.is_grouped, not b.is_mappable), (not a.is_mappable, not b.is_mappable)}):
        for tile in fitting_tiles([tile for tile in hopper_split.TILES if tile.n >= 64], kind.m, kind.n):
            routes = hopper_split.routes(kind.oriented(False, pack)[0], tile, 0, room_for(kind, tile))
            yield Design("hopper_split", tile, False, pack, routes)


def hopper_split_designs(kind: Kind) -> Iterator[Design]:
    if kind.burden.lanes > 1:
        yield from _hopper_split_lanes(kind)
        return
    dtype = kind.forms[0].dtype
    # The two orientations add a complex product's terms in different orders.
    fixed = kind.batch_invariant and dtype in COMPLEXES
    keeps_all_bits = kind.precision == "full" or kind.batch_invariant
    for transposed, m, n in [(False, kind.m, kind.n)] if fixed else _orientations(kind):
        for planes in (0, 3) if keeps_all_bits else (0, 3, 2):
            tiles = [tile.of(dtype) for tile in hopper_split.PLANE_TILES.get(planes, hopper_split.TILES)]
            a, b, _ = kind.oriented(transposed, UNPACKED)
            # The loading warps have too few registers to follow groups of modes.
            left, right = not a.is_mappable, not (b.is_mappable or planes)
            for packs in sorted(
                {(a.is_grouped, b.is_grouped and right), (a.is_grouped, right), (left, right)}
            ):
                pack = packs[::-1] if transposed else packs
                for tile in fitting_tiles(tiles, max(m, 64), n):
                    routes = hopper_split.routes(
                        kind.oriented(transposed, pack)[0], tile, planes, room_for(kind, tile)
                    )
                    yield Design("hopper_split", tile, transposed, pack, routes, planes)
            if planes == 2 and dtype not in COMPLEXES:
                routes = hopper_split.routes(Form(dtype, True), tiles[-1], planes, room_for(kind, tiles[-1]))
                yield Design(
                    "hopper_split", tiles[-1], transposed, UNPACKED, routes, planes, both_planes=True
                )


def why_not_portable_split(kind: Kind) -> str:
    if kind.batch_invariant:
        return "it does not promise batch_invariant=True"
    # CDNA multiplies float32 on its matrix units as it is. GPUs for graphics have too few for six products to pay.
    has_many = {"matrix_float64", "tensor_memory"} & kind.features
    pays = has_many and {"matrix_bfloat16", "wave32"} <= kind.features
    return _why_not_split(kind) or ("" if pays else f"six bfloat16 products do not pay on {kind.device.arch}")


def portable_split_designs(kind: Kind) -> Iterator[Design]:
    tiles = [tile.of(kind.forms[0].dtype) for tile in portable_tiles.SPLIT_TILES]
    for transposed, m, n in _orientations(kind):
        for tile in fitting_tiles(tiles, m, max(n, 16)):
            yield Design("portable_split", tile, transposed, UNPACKED)
