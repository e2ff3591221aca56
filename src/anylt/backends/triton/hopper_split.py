"""The host side of kernels/hopper_split.py: how each operand travels, and what fits in shared memory."""

from typing import Any

from anylt.backends.triton import hopper
from anylt.backends.triton.arguments import (
    HEADER_BYTES,
    MAX_STAGES,
    OWN_ALIGNMENT,
    Integer,
    Launch,
    Splitting,
)
from anylt.backends.triton.planes import CHUNKS, Planes
from anylt.backends.triton.stored import Form, Stored
from anylt.backends.triton.tiling import Tile, Tiling
from anylt.device import Device
from anylt.dtypes import ITEMSIZE, parts_of

#: In real numbers, with the short side of the product as n.
TILES = (
    Tile(64, 16, 64, 4, resident=2),
    Tile(64, 32, 64, 4, resident=2),
    Tile(128, 16, 64, 8),
    Tile(128, 32, 64, 8),
    Tile(64, 64, 32, 4, resident=2),
    Tile(128, 64, 32, 8),
    Tile(128, 128, 32, 8),
)
#: For a b that comes as planes, by the number of pieces.
PLANE_TILES = {n: (Tile(128, 64, chunk, 8), Tile(128, 128, chunk, 8)) for n, chunk in CHUNKS.items()}
#: How many steps of b's pieces are kept, if the kernel splits it.
_SLOTS = 3
#: Vendors sum thin products as a tree, which errs less than the tensor cores do on a whole chunk.
_NARROW_COLUMNS = 32
#: With few tiles they cut K into many parts, which errs less than a plain sum of this many steps.
_FEW_WAVES, _LONG_STEPS = 4, 48


def routes(a: Form, tile: Tile, planes: int, room: int) -> hopper.Routes:
    """`planes` is the number of pieces that b comes in, or 0. `room` is in shared memory."""
    size, piece_bytes = ITEMSIZE[a.dtype], 2 * tile.k * tile.n * parts_of(a.dtype) ** 2
    room -= 0 if planes else _SLOTS * 3 * piece_bytes
    stages = room // (size * tile.m * tile.k + (planes * piece_bytes or size * tile.k * tile.n))
    return hopper.Routes("boxes" if a.is_mappable else "elements", "registers", min(stages, MAX_STAGES), 0)


def _lines(batch: tuple[int, ...], x: Stored, rows: int, columns: int) -> tuple[Any, int, int]:
    """How blocks of that size are loaded: the argument, a `Splitting` run, and the bytes of a box."""
    count, length = (rows, columns) if x.by_rows else (columns, rows)
    if not x.form.is_mappable:
        return x.as_lines().matrices(False, vectorised=False), 1, 0
    boxes = x.as_lines().as_reals().boxes(batch, count, length * parts_of(x.operand.dtype))
    return boxes, 0, rows * columns * x.operand.itemsize


def launch(
    tiling: Tiling,
    way: hopper.Routes,
    planes: tuple[Planes, ...],
    mirrored: bool,
    batch_invariant: bool,
    device: Device,
) -> Launch:
    """`planes` are those of b and then of a, as far as they are split beforehand."""
    problem, tile = tiling.problem, tiling.tile
    a, (b, *twins) = tiling.stored[0], tiling.lanes_of(1)
    parts, pieces = parts_of(problem.a.dtype), planes[0].pieces if planes else 3
    blocks = [(b, tile.k, tile.n // problem.epilogue.lanes), (a, tile.m, tile.k)]
    for index, (split, side) in enumerate(zip(planes, (tile.n * parts, tile.m), strict=False)):
        blocks[index] = split.packed, side, tile.k * parts
    (b_lines, b_run, b_bytes), (a_lines, a_run, a_bytes) = (_lines(problem.batch, *block) for block in blocks)
    scales = [x.scales.transposed() if is_a else x.scales for is_a, x in enumerate(planes) if x.scales]
    has_few_tiles = (
        tiling.schedule.whole_tiles + tiling.schedule.shared_tiles < _FEW_WAVES * device.compute_units
    )
    is_narrow = tile.n * parts <= _NARROW_COLUMNS and not batch_invariant
    arguments = {
        "a": a.matrices(False, vectorised=False),
        "a_lines": a_lines,
        "b": tiling.right_factor(vectorised=False),
        "b_lines": (b_lines, *(_lines(problem.batch, x, *blocks[0][1:])[0] for x in twins)),
        "scales": tuple(x.matrices(False, broadcasts=True, vectorised=False) for x in scales),
        **tiling.ending(x.matrices(False, vectorised=x.by_rows) for x in tiling.outs),
        **tiling.arguments(device),
        "long_steps": Integer(_LONG_STEPS if has_few_tiles or batch_invariant else tiling.schedule.depth + 1),
        "how": Splitting(
            pieces=pieces,
            chunk=CHUNKS[pieces] // (1 + is_narrow),
            planes=bool(planes),
            a_planes=len(planes) > 1,
            mirrored=mirrored,
            is_narrow=is_narrow,
            box_bytes=a_bytes * (len(planes) or 1) + b_bytes * (pieces if planes else problem.epilogue.lanes),
            a_by_rows=a.by_rows or len(planes) > 1,
            b_by_rows=b.by_rows and not planes,
            a_run=a_run,
            b_run=b_run,
            parts=parts,
        ),
        "STAGES": way.stages,
        "SLOTS": _SLOTS,
        "PREPARING_REGISTERS": 40 if planes else 72,
    }
    # Single warps share a group.
    groups = tile.warps // 4 + (1 if planes and not a_run else 2)
    options = {"num_warps": tile.warps, "maxnreg": hopper.registers_at_launch(groups, tile)}
    name = tiling.name(f"hopper_split{pieces}")
    return Launch(
        "hopper_split", name, arguments, tiling.schedule.workers, options, HEADER_BYTES + OWN_ALIGNMENT
    )
