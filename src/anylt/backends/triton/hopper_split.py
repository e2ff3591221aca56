"""The host side of kernels/hopper_split.py: how each operand travels, and what fits in shared memory."""

from anylt.backends.triton import hopper
from anylt.backends.triton.arguments import HEADER_BYTES, MAX_STAGES, OWN_ALIGNMENT, Launch, Splitting
from anylt.backends.triton.planes import CHUNKS, Planes
from anylt.backends.triton.stored import Form
from anylt.backends.triton.tiling import Tile, Tiling
from anylt.device import Device
from anylt.dtypes import parts_of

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
_SLOTS = 2
LAB = {"boxes": True, "ordered": False, "slots": 2}


def routes(a: Form, tile: Tile, planes: int, device: Device) -> hopper.Routes:
    """`planes` is the number of pieces that b comes in, or 0."""
    parts = parts_of(a.dtype)
    depth, b_elements = tile.k * parts, tile.k * tile.n * parts**2
    room = hopper.shared_bytes_for(tile, device) - (0 if planes else LAB["slots"] * 6 * b_elements)
    stages = room // (4 * tile.m * depth + (2 * planes or 4) * b_elements)
    boxed = a.is_mappable and (a.by_rows or parts == 1) and LAB["boxes"]
    return hopper.Routes("boxes" if boxed else "elements", "registers", min(stages, MAX_STAGES), 0)


def launch(tiling: Tiling, way: hopper.Routes, planes: Planes | None, mirrored: bool, device: Device) -> Launch:
    problem, tile = tiling.problem, tiling.tile
    a, b, *_, out = tiling.stored
    parts, pieces = parts_of(problem.a.dtype), planes.pieces if planes else 3
    depth, width = tile.k * parts, tile.n * parts
    a_boxes = a.as_reals().boxes(problem.batch, tile.m, depth) if way.a == "boxes" else None
    if planes:
        b_boxes = planes.packed.boxes(problem.batch, width, depth)
    else:
        b_boxes = b.boxes(problem.batch, depth, width) if b.form.is_mappable and parts == 1 and LAB["boxes"] else None
    box_bytes = depth * (4 * tile.m * bool(a_boxes) + (2 * pieces if planes else 4) * width * bool(b_boxes))
    a_run, b_run = (4 if x.form.is_vectorisable and parts == 1 else 1 for x in (a, b))
    how = Splitting(
        pieces, CHUNKS[pieces], bool(planes), mirrored, box_bytes,
        a.by_rows, b.by_rows and not planes, 1 if a_boxes else a_run, 1 if b_boxes else b_run,
        LAB["ordered"] and tile.warps == 8,
    )
    arguments = {
        "a": a.matrices(False, vectorised=not a_boxes),
        "a_boxes": a_boxes,
        "b": b.as_factor(False, tiling.signs, vectorised=not b_boxes),
        "b_boxes": b_boxes,
        "b_scales": planes.scales.matrices(False, broadcasts=True, vectorised=False) if planes and planes.scales else None,
        "out": out.matrices(False, vectorised=out.by_rows),
        **tiling.arguments(device),
        "how": how,
        "STAGES": way.stages,
        "SLOTS": way.stages if planes else LAB["slots"],
        "LOADING_REGISTERS": 40 if planes and a_boxes else 88,
    }
    options = {"num_warps": tile.warps, "maxnreg": hopper.registers_at_launch(tile.warps // 4 + 1, tile)}
    name = tiling.name(f"hopper_split{pieces}")
    return Launch("hopper_split", name, arguments, tiling.schedule.workers, options, HEADER_BYTES + OWN_ALIGNMENT)
