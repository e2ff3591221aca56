"""One point of the design space, and the arguments that every product kernel takes for it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from anylt.backends.triton.arguments import (
    WORKSPACE,
    Address,
    Ending,
    FixUp,
    Integer,
    Launch,
    Matrices,
    Partials,
    Scalar,
    Tiles,
    generated,
)
from anylt.backends.triton.reducing import Reducing
from anylt.backends.triton.stored import Stored
from anylt.device import Device
from anylt.dtypes import COMPLEXES, ITEMSIZE, parts_of, real_of
from anylt.epilogue import Epilogue
from anylt.problem import Problem
from anylt.schedule import Schedule

#: HIP counts a launch's threads in 32 bits.
MOST_BLOCKS = 1 << 23
_WORKSPACE_ALIGNMENT = 256
#: Leaves room for a tile's worth of indices past the end.
_LARGEST_NARROW = 2**31 - 2**12


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def workspace_aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _WORKSPACE_ALIGNMENT


def needs_wide_indices(*counts: int) -> bool:
    return max(counts) > _LARGEST_NARROW


def tiles_argument(down: int, across: int, group: int, batch: tuple[int, ...], wide: bool) -> Tiles:
    counts = (Integer(count, wide) for count in (down, across, min(group, down)))
    return Tiles(*counts, Integer(batch[-1], wide) if batch else None)  # type: ignore[call-arg]


def scalars_argument(problem: Problem) -> tuple[Any, ...]:
    reals = (Scalar(which, real_of(problem.epilogue_dtype)) for which in range(problem.epilogue.scalars))
    return tuple((x, x._replace(imaginary=True)) if problem.epilogue_dtype in COMPLEXES else x for x in reals)


def graph_of(epilogue: Epilogue) -> tuple[Any, ...]:
    """All of it that a kernel is compiled for."""
    return epilogue.nodes, tuple(result.node for result in epilogue.results)


def ending_arguments(
    problem: Problem, inputs: tuple[Matrices, ...], partials: tuple[Partials, ...], outs: tuple[Matrices, ...]
) -> dict[str, Any]:
    sizes = {"lanes": problem.epilogue.lanes, "inputs": len(inputs)}
    function = generated("epilogue", graph=graph_of(problem.epilogue), **sizes, dtype=problem.epilogue_dtype)
    return {"ending": Ending(scalars_argument(problem), inputs, partials, outs), "EPILOGUE": function}


def terms_of(epilogue: Epilogue) -> list[str]:
    """For a kernel's name, which takes none of the user's text."""
    return [*(name for name in epilogue.inputs if name.isidentifier()), *filter(None, [epilogue.label])]


class Tile(NamedTuple):
    """With two lanes, it spans both."""

    m: int
    n: int
    k: int
    warps: int
    #: How many blocks must fit on a compute unit together.
    resident: int = 1
    #: Groups of `warps` that take a block's tiles in turn, so that one's epilogue runs under another's products.
    teams: int = 1

    @property
    def panel(self) -> int:
        """How many columns of tiles are taken together: see `tile_position`. The widest need no such help."""
        return 1 if self.n > 128 else 4 if self.m > 2 * self.n else 2

    def of(self, dtype: str) -> "Tile":
        """As many real numbers: a complex one takes two columns, and two of K."""
        return self._replace(n=self.n // 2, k=self.k // 2) if dtype in COMPLEXES else self

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}" + f"_{self.teams}teams" * (self.teams > 1)


class Tiling(NamedTuple):
    """A problem, as oriented for the kernel, with its operands as the kernel finds them."""

    problem: Problem
    stored: tuple[Stored, ...]
    tile: Tile
    schedule: Schedule
    #: Where the counters and the slots start: after the packed operands.
    workspace_start: int
    #: See `Tiles` and `FixUp`.
    chiplets: int = 1
    atomic: bool = False
    #: The rows and columns of a result that the kernel finishes at a time, if not those of a whole tile.
    piece: tuple[int, int] | None = None

    @property
    def wide(self) -> bool:
        problem, schedule = self.problem, self.schedule
        tiles = schedule.whole_tiles + schedule.shared_tiles + schedule.workers
        longest = max(*problem.spans, problem.k) * parts_of(problem.epilogue_dtype)
        return needs_wide_indices(longest, tiles, schedule.shared * schedule.sharers)

    @property
    def signs(self) -> int:
        """See `Matrices.signs`. They also conjugate either operand."""
        a, b = (x.conjugated for x in self.problem.operands[:2])
        return b << 1 | (a == b) << 2 | a << 3

    @property
    def _slots_start(self) -> int:
        return self.workspace_start + workspace_aligned(8 * self.schedule.joins)

    @property
    def _slots_bytes(self) -> int:
        slot_bytes = self.tile.m * self.tile.n * ITEMSIZE[self.problem.sum_dtype]
        return (self.schedule.joins if self.atomic else self.schedule.slots) * slot_bytes

    @property
    def reductions(self) -> list[Reducing]:
        """Their partial results follow the slots."""
        problem, found, offset = self.problem, [], self._slots_start + self._slots_bytes
        results, piece = (
            problem.epilogue.results,
            self.piece or (self.tile.m, self.tile.n // problem.epilogue.lanes),
        )
        for result, out in zip(results, self.stored[-len(results) :], strict=True):
            if result.reduction:
                found.append(Reducing.of(out, result.reduction, problem, piece, offset))
                offset += workspace_aligned(found[-1].nbytes)
        return found

    @property
    def workspace_bytes(self) -> int:
        if self.problem.epilogue.results[0].reduction:
            last = self.reductions[-1]
            return last.offset + last.nbytes
        return self._slots_start + self._slots_bytes

    @property
    def outs(self) -> tuple[Stored, ...]:
        """Of the results that are not reduced."""
        epilogue = self.problem.epilogue
        return self.stored[len(self.stored) - len(epilogue.results) + epilogue.reductions :]

    @property
    def inputs(self) -> tuple[Stored, ...]:
        return self.stored[self.problem.factors : -len(self.problem.epilogue.results)]

    def lanes_of(self, side: int) -> tuple[Stored, ...]:
        """a (0) or b (1), and its twin if it has one."""
        return self.stored[side], *self.stored[
            2 : self.problem.factors if self.problem.twin_of == side else 2
        ]

    def right_factor(self, *, vectorised: bool = True) -> Matrices:
        b, *twins = (x.as_factor(self.wide, self.signs, vectorised=vectorised) for x in self.lanes_of(1))
        return b._replace(twin=twins[0].pointer, turn=self.tile.n // 2) if twins else b

    def ending(self, outs: Iterable[Matrices] | None = None) -> dict[str, Any]:
        """`outs` are those that the kernel stores from its registers; by default all."""
        inputs = tuple(x.matrices(self.wide, broadcasts=True) for x in self.inputs)
        partials = tuple(x.partials(self.wide) for x in self.reductions)
        outs = (x.matrices(self.wide) for x in self.outs) if outs is None else outs
        return ending_arguments(self.problem, inputs, partials, tuple(outs))

    def clearing(self, early_start: bool) -> Launch:
        """The launch that must come before an atomic fix-up."""
        arguments = {
            "words": Address(WORKSPACE, "int32", self._slots_start),
            "count": Integer(self._slots_bytes // 4, multiple=4),
            "EARLY_START": early_start,
        }
        return Launch("clear", "anylt_clear", arguments, self.schedule.workers, {"num_warps": 4})

    def name(self, family: str) -> str:
        problem = self.problem
        layout = "".join("N" if stored.by_rows else "T" for stored in self.stored[:2])
        return "_".join(
            ("anylt", family, problem.a.dtype, layout, str(self.tile), *terms_of(problem.epilogue))
        )

    def arguments(self, device: Device) -> dict[str, Any]:
        problem, tile, wide, parts = self.problem, self.tile, self.wide, parts_of(self.problem.a.dtype)
        m, n = problem.spans
        down, across = ceil_div(m, tile.m), ceil_div(n, tile.n)
        # All of a, if L2 keeps it and not b; else the group that makes the tiles in flight a square.
        lines_kept = device.l2_bytes // 4 // max(problem.k * problem.a.itemsize, 1)
        group = (
            down if m <= lines_kept < n else max(1, round((self.schedule.workers * tile.n / tile.m) ** 0.5))
        )
        schedule = self.schedule
        split_tiles = schedule.shared_tiles if schedule.split and not schedule.whole_tiles else 1
        order = tiles_argument(down, across, group, problem.batch, wide)
        return {
            "tiles": order._replace(
                panel=tile.panel, chiplets=self.chiplets, split=Integer(split_tiles, wide)
            ),
            "schedule": Schedule(*(Integer(count, wide) for count in self.schedule)),  # type: ignore[arg-type]
            "fix_up": FixUp(
                Address(WORKSPACE, "int64", self.workspace_start),
                Address(WORKSPACE, real_of(problem.sum_dtype), self._slots_start),
                # As many as 64 registers a thread hold, so that their loads overlap.
                max(1, min(8, 64 * 32 * tile.warps // (tile.m * tile.n * parts))),
                self.atomic,
            ),
            "BLOCK_M": tile.m,
            "BLOCK_N": tile.n * parts,
            "BLOCK_K": tile.k * parts,
        }
