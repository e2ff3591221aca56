"""A kind of problem, and a design for it. A kind keeps only as much of the sizes as the designs depend on."""

from collections.abc import Sequence
from typing import NamedTuple

from anylt.backends.triton import hopper, small
from anylt.backends.triton.burden import Burden
from anylt.backends.triton.stored import Form
from anylt.backends.triton.tiling import Tile
from anylt.device import Device
from anylt.dtypes import parts_of
from anylt.problem import Problem
from anylt.request import Constraints

LONGEST_SIDE = 256
UNPACKED = (False, False)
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
            min(1 << (m - 1).bit_length(), LONGEST_SIDE),
            min(1 << (n - 1).bit_length(), LONGEST_SIDE),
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


def fitting_tiles(tiles: Sequence[Tile], m: int, n: int) -> list[Tile]:
    """The smallest tiles, and the others of which more than half is used."""
    return [tile for tile in tiles if tile[:2] == tiles[0][:2] or (2 * m > tile.m and 2 * n > tile.n)]


def lacking_features(kind: Kind, needs: frozenset[str]) -> str:
    missing = needs - kind.features
    return f"{kind.device.arch} lacks {', '.join(sorted(missing))}" if missing else ""


def room_for(kind: Kind, tile: Tile) -> int:
    return hopper.shared_bytes_for(tile, kind.device, any(kind.burden.reductions))
