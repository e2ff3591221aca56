"""The host side of kernels/hopper.py: how each operand travels, and what fits in shared memory."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.triton.arguments import (
    HEADER_BYTES,
    MAX_STAGES,
    OWN_ALIGNMENT,
    Launch,
    Routing,
    line_pitch,
)
from anylt.backends.triton.burden import can_come_as_boxes, work_of
from anylt.backends.triton.stored import Form
from anylt.backends.triton.tiling import Tile, Tiling
from anylt.device import Device
from anylt.dtypes import HALVES, ITEMSIZE

NEEDS = frozenset({"wgmma", "tma", "dependent_launch"})

#: For products with a long side and a short one, which is made n: the instruction's m is always 64.
#: Two blocks of the second fit on a compute unit, so one product's start overlaps the end of the one before.
NARROW_TILES = (
    Tile(64, 16, 128, 4),
    Tile(64, 16, 128, 4, resident=2),
    Tile(64, 32, 128, 4),
    Tile(64, 64, 128, 4),
    Tile(64, 128, 64, 4),
)
WIDE_TILES = (
    Tile(128, 64, 64, 8),
    Tile(128, 128, 64, 8),
    Tile(128, 128, 64, 4, teams=2),
    Tile(192, 128, 64, 4, teams=2),
    Tile(128, 256, 64, 8),
)
#: As the narrow ones, with a band for each of two lanes.
TWIN_TILES = (
    Tile(128, 16, 128, 4),
    Tile(128, 16, 64, 4, resident=2),
    Tile(128, 32, 128, 4),
    Tile(128, 64, 64, 4),
    Tile(128, 128, 64, 4),
)

#: The barriers and the compiler's own scratch.
_RESERVED_BYTES = 1024
_MIN_STAGES, _ENOUGH_STAGES = 2, 4
_SHORTEST_RUN = 64
#: What each thread of a block gets if it has one group of four warps.
_REGISTERS = 512


class Routes(NamedTuple):
    """How a and out travel, and the stages for which that leaves room."""

    #: "boxes", "lines" or "elements"
    a: str
    #: "boxes", "lines" or "registers"
    out: str
    stages: int
    #: The columns of a band that are finished at a time.
    run: int
    #: The epilogue's inputs come by tensor map where they can, a band ahead.
    boxes_inputs: bool = False


def _lines_bytes(rows: int, columns: int, by_rows: bool) -> int:
    count, length = (rows, columns) if by_rows else (columns, rows)
    return count * line_pitch(length)


def shared_bytes_for(tile: Tile, device: Device, reduces: bool) -> int:
    """Less what the compiler takes to join the warps' parts of a reduction."""
    room = (device.shared_memory_bytes + _RESERVED_BYTES) // tile.resident - 2 * _RESERVED_BYTES
    return room - reduces * 4 * tile.teams * tile.warps * tile.n


def registers_at_launch(groups: int, tile: Tile) -> int:
    return _REGISTERS // (groups * tile.resident) // 8 * 8


def routes(a: Form, out: Form, tile: Tile, width: int, input_bytes: int, room: int) -> Iterator[Routes]:
    """The routes that are worth weighing for a tile whose lanes have `width` columns, with `room` in shared memory.

    `input_bytes` is a `Burden.boxable_bytes`.
    """
    a_route, height = "boxes" if a.is_mappable else "lines", 16 * tile.warps
    a_bytes = 2 * tile.m * tile.k if a.is_mappable else _lines_bytes(tile.m, tile.k, a.by_rows)
    stage_bytes = a_bytes + 2 * tile.n * tile.k
    # Boxes are stored in whole 16-byte pieces, and cannot undo the interleaving of a's rows.
    aligned = out.is_mappable and out.is_vectorisable
    ways = [("registers", width, 0)]
    if width > 32 and aligned and (a.is_mappable or not a.by_rows) and ITEMSIZE[out.dtype] <= 4:
        columns, column_bytes = width, tile.teams * height * ITEMSIZE[out.dtype]
        while columns > _SHORTEST_RUN and room - columns * column_bytes < _ENOUGH_STAGES * stage_bytes:
            columns //= 2
        ways = [("boxes", columns, columns * column_bytes)]
    elif width > 32 and out.has_contiguous_lines and not out.is_grouped and out.dtype in HALVES:
        ways = [("lines", width, _lines_bytes(height, width, out.by_rows)), *ways * (aligned and out.by_rows)]
    for out_route, columns, out_bytes in ways:
        if tile.teams * tile.resident > 1 and "lines" in (a_route, out_route):
            continue
        if (stages := (room - out_bytes) // stage_bytes) >= _MIN_STAGES:
            yield Routes(a_route, out_route, min(stages, MAX_STAGES), columns)
    if (
        input_bytes
        and ways[0][0] == "boxes"
        and tile.resident == 1
        and (tile.teams == 1 or a_route == "boxes")
    ):
        buffer_bytes = tile.teams * height * (width * input_bytes + _SHORTEST_RUN * ITEMSIZE[out.dtype])
        if (stages := (room - buffer_bytes) // stage_bytes) > _MIN_STAGES:
            yield Routes(a_route, "boxes", min(stages, MAX_STAGES), _SHORTEST_RUN, boxes_inputs=True)


def launch(tiling: Tiling, way: Routes, device: Device) -> Launch:
    tile, batch, height = tiling.tile, tiling.problem.batch, 16 * tiling.tile.warps
    lefts, rights, outs = tiling.lanes_of(0), tiling.lanes_of(1), tiling.outs
    a, b, out = lefts[0], rights[0], tiling.stored[-1]
    a_as_lines, out_as_lines = way.a == "lines", way.out == "lines"
    name, has_strands = tiling.name("hopper"), a_as_lines and a.by_rows
    stage_bytes = _lines_bytes(tile.m, tile.k, a.by_rows) * a_as_lines
    out_bytes = _lines_bytes(height, way.run, out.by_rows) * out_as_lines
    # Results that are like the last one share its staging.
    boxed = [*itertools.takewhile(lambda x: x.form == out.form and way.out == "boxes", reversed(outs))][::-1]
    fetched = [
        x for x in tiling.inputs if way.boxes_inputs and can_come_as_boxes(x.operand, x.form, out.form)
    ]
    from_registers = outs[: len(outs) - len(boxed) - out_as_lines]

    # The groups that load and store hand most of their registers to those that multiply.
    multiplying_groups = tile.teams * tile.warps // 4
    groups = multiplying_groups + 1 + out_as_lines
    at_launch = registers_at_launch(groups, tile)
    loading, storing = (48, 64) if has_strands else (64, 56) if a_as_lines else (40, 56)
    multiplying = (at_launch * groups - loading - storing * out_as_lines) // multiplying_groups
    spare = min(multiplying - tile.m * tile.n // (32 * tile.warps) - (64 if a_as_lines else 40), 64)
    width = tile.n // len(rights)
    held = sum(
        2 if x.operand.column == 0 else width // (4 if x.operand.row == 0 else 2) for x in tiling.inputs
    )

    arguments = {
        "a_strands": a.strands(batch, tile.m, tile.k) if has_strands else None,
        "a": a.matrices(False, vectorised=False) if a_as_lines else None,
        "a_boxes": tuple(x.boxes(batch, height, tile.k) for x in lefts if not a_as_lines),
        "b_boxes": tuple(x.boxes(batch, tile.k, width) for x in rights),
        "out_lines": out.matrices(False, vectorised=False) if out_as_lines else None,
        "out_boxes": tuple(x.boxes(batch, height, way.run) for x in boxed),
        "input_boxes": tuple(x.boxes(batch, height, way.run) for x in fetched),
        **tiling.ending(x.matrices(False, vectorised=x.by_rows) for x in from_registers),
        **tiling.arguments(device),
        "how": Routing(
            a_by_rows=a.by_rows,
            b_by_rows=b.by_rows,
            out_by_rows=out.by_rows,
            # Gluon cannot hand a tensor map to PTX, which therefore names the kernel's first parameter.
            strands=f"{name}_param_0" if has_strands else None,
            interleaved=has_strands,
            lines_stage_bytes=stage_bytes,
            lines_out_bytes=out_bytes,
            run=way.run,
            # That hides their latency, if registers allow. A second team hides it anyway.
            inputs_first=held <= spare and tile.teams == 1 and not way.boxes_inputs,
            fetched=sum(1 << index for index, x in enumerate(tiling.inputs) if x in fetched),
            input_box_bytes=height * way.run * sum(x.operand.itemsize for x in fetched),
            loops=tile.teams > 1 and work_of(tiling.problem.epilogue) >= len(rights) / 2,
            teams=tile.teams,
        ),
        "STAGES": way.stages,
        "LOADING_REGISTERS": loading,
        "STORING_REGISTERS": storing * out_as_lines,
        "TEAM_REGISTERS": multiplying // 8 * 8,
    }
    options = {"num_warps": tile.warps, "maxnreg": at_launch}
    # The kernel rounds its own memory's address down.
    own_bytes = way.stages * stage_bytes + out_bytes + HEADER_BYTES + OWN_ALIGNMENT
    return Launch("hopper", name, arguments, tiling.schedule.workers, options, own_bytes)
