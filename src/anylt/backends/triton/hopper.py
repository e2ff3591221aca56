"""The host side of kernels/hopper.py: how each operand travels, and what fits in shared memory."""

from typing import NamedTuple

from anylt.backends.triton.arguments import HEADER_BYTES, MAX_STAGES, Launch, Stored, line_pitch
from anylt.backends.triton.tiling import Tile, Tiling
from anylt.device import Device
from anylt.dtypes import HALVES

NEEDS = frozenset({"wgmma", "tma", "dependent_launch"})

#: For products with a long side and a short one, which is made n: the instruction's m is always 64.
NARROW_TILES = (Tile(64, 16, 128, 4), Tile(64, 32, 128, 4), Tile(64, 64, 128, 4), Tile(64, 128, 64, 4))
WIDE_TILES = (Tile(128, 64, 64, 8), Tile(128, 128, 64, 8), Tile(128, 256, 64, 8))

#: Barriers and the compiler's own scratch, and the 1 KiB that the hardware keeps for each further block.
_RESERVED_BYTES = 1024


class Routes(NamedTuple):
    """How a and out travel, and the shared memory that this leaves for stages."""

    a_as_lines: bool
    #: "boxes", "lines" or "registers"
    out: str
    stages: int
    #: The columns of the tile that a box of out holds.
    staged_columns: int
    #: A thread's registers at launch, then when it loads, stores and multiplies.
    registers: tuple[int, int, int, int]


def can_fetch_lines(a: Stored) -> bool:
    return a.has_contiguous_lines


def _lines_bytes(rows: int, columns: int, by_rows: bool) -> int:
    count, length = (rows, columns) if by_rows else (columns, rows)
    return count * line_pitch(length)


def routes(a: Stored, out: Stored, tile: Tile, device: Device) -> Routes:
    as_lines = not a.is_mappable
    # A tensor map's stores are clipped to whole 16-byte pieces, and cannot undo interleaved rows.
    boxes_suit = out.is_mappable and out.is_vectorisable and not (as_lines and a.by_rows)
    if tile.n <= 32 or not out.has_contiguous_lines:
        way = "registers"
    elif boxes_suit and out.operand.dtype in (*HALVES, "float32"):
        way = "boxes"
    else:
        way = "lines" if out.operand.dtype in HALVES else "registers"

    way = tile.x[0] or way
    room = device.shared_memory_bytes // tile.resident - _RESERVED_BYTES
    stage_bytes = 2 * tile.n * tile.k + (
        _lines_bytes(tile.m, tile.k, a.by_rows) if as_lines else 2 * tile.m * tile.k
    )
    columns = tile.n
    if way == "boxes":
        column_bytes = tile.m * out.operand.itemsize
        while columns > 64 and (room - columns * column_bytes) // stage_bytes < 4:
            columns //= 2
        room -= columns * column_bytes
    elif way == "lines":
        room -= _lines_bytes(tile.m, tile.n, out.by_rows)
    groups = tile.warps // 4 + 1 + (way == "lines")
    at_launch = 512 // (groups * tile.resident) // 8 * 8
    loading, storing = 64 if as_lines else 40, 56 * (way == "lines")
    multiplying = min((at_launch * groups - loading - storing) // (tile.warps // 4) // 8 * 8, 256)
    return Routes(as_lines, way, min(room // stage_bytes, MAX_STAGES), columns, (at_launch, loading, storing, multiplying))


def launch(tiling: Tiling, device: Device) -> Launch:
    problem, tile, batch = tiling.problem, tiling.tile, tiling.problem.batch
    a, b, *inputs, out = tiling.stored
    way = routes(a, out, tile, device)
    stage_bytes = _lines_bytes(tile.m, tile.k, a.by_rows) if way.a_as_lines else 0
    out_bytes = _lines_bytes(tile.m, tile.n, out.by_rows) if way.out == "lines" else 0
    sums_registers = tile.m * tile.n // (32 * tile.warps)
    input_registers = sum(
        2 if x.operand.column == 0 else tile.n // 4 if x.operand.row == 0 else sums_registers for x in inputs
    )
    arguments = {
        "a": a.matrices(False, vectorised=False) if way.a_as_lines else None,
        "a_boxes": None if way.a_as_lines else a.boxes(batch, tile.m, tile.k),
        "b_boxes": b.boxes(batch, tile.k, tile.n),
        "out": None
        if way.out == "boxes"
        else out.matrices(False, vectorised=way.out != "lines" and out.by_rows),
        "out_boxes": out.boxes(batch, tile.m, way.staged_columns) if way.out == "boxes" else None,
        **tiling.arguments(device),
        "STAGES": way.stages,
        "A_BY_ROWS": a.by_rows,
        "B_BY_ROWS": b.by_rows,
        "OUT_BY_ROWS": out.by_rows,
        "LINES_STAGE_BYTES": stage_bytes,
        "LINES_OUT_BYTES": out_bytes,
        # Loading the epilogue's inputs before the products hides their latency, if registers allow.
        "INPUTS_FIRST": input_registers <= min(way.registers[3] - sums_registers - 40 - 24 * way.a_as_lines, 64),
        "LOADING_REGISTERS": way.registers[1],
        "STORING_REGISTERS": way.registers[2],
    }
    options = {"num_warps": tile.warps, "maxnreg": way.registers[0]}
    own_bytes = HEADER_BYTES + way.stages * stage_bytes + out_bytes
    # The kernel rounds its buffers' address down to 16 bytes.
    return Launch(
        "hopper", tiling.name("hopper"), arguments, tiling.schedule.workers, options, own_bytes + 16
    )
