"""The designs for a kind of problem: kernel, orientation, packed operands, tile and routes.

They depend on sizes only roughly, so they are listed once for all problems of a kind.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from anylt.backends.base import Rejection
from anylt.backends.triton import hopper, hopper_split, portable_tiles, small
from anylt.backends.triton.burden import Burden
from anylt.backends.triton.stored import Form
from anylt.backends.triton.tiling import Tile
from anylt.device import Device
from anylt.dtypes import COMPLEXES, HALVES, ITEMSIZE, parts_of, real_of
from anylt.problem import Problem
from anylt.request import Constraints

_LONGEST_SIDE = 256
_UNPACKED = (False, False)
#: Stands for the result if all are reduced.
_UNSTORED = Form("float32", True, False, 4, False)
#: In real products. Under this, plain multiply-adds round too seldom to err more than the tensor cores' truncation.
SHALLOWEST_SPLIT = 64


class Kind(NamedTuple):
    #: Of a, b and out.
    forms: tuple[Form, Form, Form]
    #: Rounded up to a power of two, as far as that matters to any tile.
    m: int
    n: int
    is_wide: bool
    sum_dtype: str
    epilogue_dtype: str
    burden: Burden
    one_step_tiles: tuple[Tile, ...]
    batch_invariant: bool
    precision: str
    is_deep: bool
    #: Into how many pieces a, and b, is already split along K.
    presplit: tuple[int, int]
    device: Device
    features: frozenset[str]

    @classmethod
    def of(
        cls,
        problem: Problem,
        forms: list[Form],
        device: Device,
        features: frozenset[str],
        constraints: Constraints,
    ) -> "Kind":
        m, n = problem.spans
        return cls(
            (forms[0], forms[1], _UNSTORED if problem.epilogue.results[-1].reduction else forms[-1]),
            min(1 << (m - 1).bit_length(), _LONGEST_SIDE),
            min(1 << (n - 1).bit_length(), _LONGEST_SIDE),
            n > m,
            problem.sum_dtype,
            problem.epilogue_dtype,
            Burden.of(problem, forms),
            small.one_step_tiles(problem, features),
            constraints.batch_invariant,
            constraints.precision,
            problem.k * parts_of(problem.a.dtype) >= SHALLOWEST_SPLIT,
            (problem.a.pieces * (problem.a.column == 1), problem.b.pieces * (problem.b.row == 1)),
            device,
            features,
        )

    def oriented(self, transposed: bool, pack: tuple[bool, bool]) -> tuple[Form, Form, Form]:
        a, b, out = self.forms
        a, b = a.packed() if pack[0] else a, b.packed() if pack[1] else b
        return (b.transposed(), a.transposed(), out.transposed()) if transposed else (a, b, out)


class Design(NamedTuple):
    #: "hopper", "hopper_split", "portable", "portable_tma" or "portable_split"
    kernel: str
    tile: Tile
    #: The kernel computes out.T = b.T @ a.T.
    transposed: bool
    #: Whether the problem's a, and its b, is first copied to aligned lines.
    pack: tuple[bool, bool]
    routes: hopper.Routes | None = None
    #: Into how many pieces the kernel's right operand is split beforehand, if it is.
    planes: int = 0
    #: So is its left operand.
    both_planes: bool = False

    @property
    def splits(self) -> bool:
        return self.kernel.endswith("_split")

    @property
    def blocks_per_unit(self) -> int:
        """The second block that fits beside a Hopper kernel's belongs to the next launch."""
        return 1 if self.kernel == "hopper" else self.tile.resident


def _fitting(tiles: Sequence[Tile], m: int, n: int) -> list[Tile]:
    """The smallest tiles, and the others of which more than half is used."""
    return [tile for tile in tiles if tile[:2] == tiles[0][:2] or (2 * m > tile.m and 2 * n > tile.n)]


def _lacking(kind: Kind, needs: frozenset[str]) -> str:
    missing = needs - kind.features
    return f"{kind.device.arch} lacks {', '.join(sorted(missing))}" if missing else ""


def _why_not_hopper(kind: Kind) -> str:
    if lacking := _lacking(kind, hopper.NEEDS):
        return lacking
    if kind.forms[0].dtype not in HALVES or kind.epilogue_dtype != "float32":
        return "takes float16 and bfloat16, with a result no wider than float32"
    return ""


def _room(kind: Kind, tile: Tile) -> int:
    return hopper.shared_bytes_for(tile, kind.device, any(kind.burden.reductions))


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
        for tile in _fitting(tiles, max(m, 64), n):
            width = tile.n if transposed else tile.n // kind.burden.lanes
            for routes in hopper.routes(left, out, tile, width, kind.burden.boxable_bytes, _room(kind, tile)):
                yield Design("hopper", tile, transposed, pack, routes)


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


def _why_not_hopper_split(kind: Kind) -> str:
    return _why_not_split(kind) or _lacking(kind, hopper.NEEDS)


def _orientations(kind: Kind) -> Iterator[tuple[bool, int, int]]:
    """Each with its m and n. The short side is best as n, but of two long ones a presplit one may be."""
    if kind.burden.lanes > 1:
        yield False, kind.m, kind.n
        return
    either = min(kind.m, kind.n) == _LONGEST_SIDE
    for transposed in {kind.is_wide, bool(kind.presplit[0]) if either else kind.is_wide}:
        yield (True, kind.n, kind.m) if transposed else (False, kind.m, kind.n)


def _hopper_split_lanes(kind: Kind) -> Iterator[Design]:
    """The halves of a block of b come by tensor map, each as wide as a swizzle."""
    a, b, _ = kind.forms
    for pack in sorted({(False, not b.is_mappable), (not a.is_mappable, not b.is_mappable)}):
        for tile in _fitting([tile for tile in hopper_split.TILES if tile.n >= 64], kind.m, kind.n):
            routes = hopper_split.routes(kind.oriented(False, pack)[0], tile, 0, _room(kind, tile))
            yield Design("hopper_split", tile, False, pack, routes)


def _hopper_split(kind: Kind) -> Iterator[Design]:
    dtype = kind.forms[0].dtype
    # The two orientations add a complex product's terms in different orders.
    fixed = kind.batch_invariant and dtype in COMPLEXES
    keeps_all_bits = kind.precision == "full" or kind.batch_invariant
    for transposed, m, n in [(False, kind.m, kind.n)] if fixed else _orientations(kind):
        for planes in (0, 3) if keeps_all_bits else (0, 3, 2):
            tiles = [tile.of(dtype) for tile in hopper_split.PLANE_TILES.get(planes, hopper_split.TILES)]
            left, right = (not x.is_mappable for x in kind.oriented(transposed, _UNPACKED)[:2])
            right &= not planes
            for packs in sorted({_UNPACKED, (False, right), (left, right)}):
                pack = packs[::-1] if transposed else packs
                for tile in _fitting(tiles, max(m, 64), n):
                    routes = hopper_split.routes(
                        kind.oriented(transposed, pack)[0], tile, planes, _room(kind, tile)
                    )
                    yield Design("hopper_split", tile, transposed, pack, routes, planes)
            if planes == 2 and dtype not in COMPLEXES:
                routes = hopper_split.routes(Form(dtype, True), tiles[-1], planes, _room(kind, tiles[-1]))
                yield Design(
                    "hopper_split", tiles[-1], transposed, _UNPACKED, routes, planes, both_planes=True
                )


def _why_not_portable_split(kind: Kind) -> str:
    if kind.batch_invariant:
        return "it does not promise batch_invariant=True"
    # CDNA multiplies float32 on its matrix units as it is. GPUs for graphics have too few for six products to pay.
    has_many = {"matrix_float64", "tensor_memory"} & kind.features
    pays = has_many and {"matrix_bfloat16", "wave32"} <= kind.features
    return _why_not_split(kind) or ("" if pays else f"six bfloat16 products do not pay on {kind.device.arch}")


def _portable_split(kind: Kind) -> Iterator[Design]:
    tiles = [tile.of(kind.forms[0].dtype) for tile in portable_tiles.SPLIT_TILES]
    for transposed, m, n in _orientations(kind):
        for tile in _fitting(tiles, m, max(n, 16)):
            yield Design("portable_split", tile, transposed, _UNPACKED)


def _why_not_portable(kind: Kind) -> str:
    if kind.batch_invariant and not (_why_not_hopper(kind) and _why_not_hopper_split(kind)):
        return "batch_invariant=True keeps to one kernel at every size, and here that is one for Hopper"
    return ""


def _portable(kind: Kind) -> Iterator[Design]:
    a, b, _ = kind.forms
    tiles = portable_tiles.tiles(a.dtype, kind.sum_dtype, kind.device, kind.features)
    ways = {("portable", _UNPACKED)}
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
        fitting = _fitting(tiles, 64, 64)[-1:]
    else:
        fitting = [
            *(tile.of(a.dtype) for tile in kind.one_step_tiles),
            *_fitting(tiles, max(m, 16), max(n, 16)),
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
        (
            "hopper_split",
            _hopper_split_lanes if kind.burden.lanes > 1 else _hopper_split,
            _why_not_hopper_split(kind),
        ),
        ("portable_split", _portable_split, _why_not_portable_split(kind)),
        ("portable", _portable, _why_not_portable(kind)),
    ):
        if reason:
            rejections.append(Rejection(f"triton/{name}", reason))
        else:
            found += dict.fromkeys(family(kind))
    return tuple(found), tuple(rejections)
