"""The designs for a kind of problem: kernel, orientation, packed operands, tile and routes.

They depend on sizes only roughly, so they are listed once for all problems of a kind.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from anylt.backends.base import Rejection
from anylt.backends.triton import hopper, portable_tiles, small
from anylt.backends.triton.stored import Form
from anylt.backends.triton.tiling import Tile
from anylt.device import Device
from anylt.dtypes import COMPLEXES, HALVES, ITEMSIZE
from anylt.problem import Problem

_LONGEST_SIDE = 256
_UNPACKED = (False, False)


class Kind(NamedTuple):
    #: Of a, b and out.
    forms: tuple[Form, Form, Form]
    #: Rounded up to a power of two, as far as that matters to any tile.
    m: int
    n: int
    is_wide: bool
    has_product: bool
    sum_dtype: str
    epilogue_dtype: str
    #: How many of the epilogue's inputs are vectors, and how many are matrices.
    vector_inputs: int
    matrix_inputs: int
    activation: str | None
    one_step_tiles: tuple[Tile, ...]
    batch_invariant: bool
    device: Device
    features: frozenset[str]

    @classmethod
    def of(
        cls,
        problem: Problem,
        forms: list[Form],
        device: Device,
        features: frozenset[str],
        batch_invariant: bool,
    ) -> "Kind":
        m, n, inputs = problem.m, problem.n, problem.operands[2:-1]
        matrices = sum(bool(x.row and x.column) for x in inputs)
        return cls(
            (forms[0], forms[1], forms[-1]),
            min(1 << (m - 1).bit_length(), _LONGEST_SIDE),
            min(1 << (n - 1).bit_length(), _LONGEST_SIDE),
            n > m,
            problem.k > 0,
            problem.sum_dtype,
            problem.epilogue_dtype,
            len(inputs) - matrices,
            matrices,
            problem.epilogue.activation,
            small.one_step_tiles(problem, features),
            batch_invariant,
            device,
            features,
        )

    def oriented(self, transposed: bool, pack: tuple[bool, bool]) -> tuple[Form, Form, Form]:
        a, b, out = self.forms
        a, b = a.packed() if pack[0] else a, b.packed() if pack[1] else b
        return (b.transposed(), a.transposed(), out.transposed()) if transposed else (a, b, out)


class Design(NamedTuple):
    #: "hopper", "portable" or "portable_tma"
    kernel: str
    tile: Tile
    #: The kernel computes out.T = b.T @ a.T.
    transposed: bool
    #: Whether the problem's a, and its b, is first copied to aligned lines.
    pack: tuple[bool, bool]
    routes: hopper.Routes | None = None

    @property
    def blocks_per_unit(self) -> int:
        """The second block that fits beside a Hopper kernel's belongs to the next launch."""
        return 1 if self.routes else self.tile.resident


def _fitting(tiles: tuple[Tile, ...], m: int, n: int) -> list[Tile]:
    """The smallest tiles, and the others of which more than half is used."""
    return [tile for tile in tiles if tile[:2] == tiles[0][:2] or (2 * m > tile.m and 2 * n > tile.n)]


def _why_not_hopper(kind: Kind) -> str:
    if missing := hopper.NEEDS - kind.features:
        return f"{kind.device.arch} lacks {', '.join(sorted(missing))}"
    if kind.forms[0].dtype not in HALVES or kind.epilogue_dtype != "float32":
        return "takes float16 and bfloat16, with a result no wider than float32"
    return "" if kind.has_product else "there is nothing to multiply"


def _hopper(kind: Kind) -> Iterator[Design]:
    a, b, _ = kind.forms
    unmapped = (not a.is_mappable, not b.is_mappable)
    ways = [
        (kind.is_wide, unmapped, hopper.NARROW_TILES),
        (kind.is_wide and kind.m <= 128, unmapped, hopper.WIDE_TILES),
    ]
    # The kernel's left operand needs no copy at any alignment.
    if a.is_shiftable:
        ways.append((False, (False, unmapped[1]), hopper.NARROW_TILES + hopper.WIDE_TILES))
    if b.is_shiftable:
        ways.append((True, (unmapped[0], False), hopper.NARROW_TILES + hopper.WIDE_TILES))
    for transposed, pack, tiles in ways:
        left, _, out = kind.oriented(transposed, pack)
        m, n = (kind.n, kind.m) if transposed else (kind.m, kind.n)
        for tile in _fitting(tiles, max(m, 64), n):
            for routes in hopper.routes(left, out, tile, kind.device):
                yield Design("hopper", tile, transposed, pack, routes)


def _why_not_portable(kind: Kind) -> str:
    if kind.epilogue_dtype in COMPLEXES:
        return "it takes no complex numbers"
    if kind.batch_invariant and not _why_not_hopper(kind):
        return "batch_invariant=True keeps to one kernel at every size, and that is triton/hopper"
    return ""


def _portable(kind: Kind) -> Iterator[Design]:
    a, b, _ = kind.forms
    tiles = portable_tiles.tiles(a.dtype, kind.sum_dtype, kind.device, kind.features)
    ways = {("portable", _UNPACKED)}
    if kind.has_product and ITEMSIZE[a.dtype] <= 2:
        ways.add(("portable", (not a.is_vectorisable, not b.is_vectorisable)))
        if "tma" in kind.features and a.dtype in HALVES and not kind.batch_invariant:
            ways.add(("portable_tma", (not a.is_mappable, not b.is_mappable)))
    if kind.batch_invariant:
        # Another tile could take other matrix instructions, which may round differently.
        fitting = _fitting(tiles, 64, 64)[-1:]
    else:
        fitting = [*kind.one_step_tiles, *_fitting(tiles, kind.m, kind.n)]
    for kernel, pack in sorted(ways):
        for tile in fitting[-1:] if kernel == "portable_tma" else fitting:
            yield Design(kernel, tile, False, pack)


@lru_cache(1024)
def designs_for(kind: Kind) -> tuple[tuple[Design, ...], tuple[Rejection, ...]]:
    found: list[Design] = []
    rejections = []
    for name, family, reason in (
        ("hopper", _hopper, _why_not_hopper(kind)),
        ("portable", _portable, _why_not_portable(kind)),
    ):
        if reason:
            rejections.append(Rejection(f"triton/{name}", reason))
        else:
            found += family(kind)
    return tuple(found), tuple(rejections)
