"""The warps that feed `hopper_split`: some load blocks of float32, and others split those of b.

A block is kept as it is stored: as lines of real numbers.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes, Matrices, Splitting, Tiles
from anylt.backends.triton.kernels import common, own_memory, pieces, rings
from anylt.backends.triton.kernels.compat import copy_elements, tma_load
from anylt.schedule import Schedule


@gluon.constexpr_function
def _along_lines(length: int, run: int, lines: int = 1) -> gl.BlockedLayout:
    """For four warps: neighbouring threads follow a line, each with `run` elements of it."""
    along = min(length // run, 32)
    return gl.BlockedLayout([lines, run], [32 // along, along], [4, 1], [1, 0])


@gluon.jit
def _fetch(
    x: tensor,
    slot: tensor,
    arrival: tensor,
    at: "tuple[tensor, ...]",
    BY_ROWS: constexpr,
    PARTS: constexpr,
    RUN: constexpr,
) -> None:
    """`x` is Boxes if RUN is 0, else Matrices."""
    outer, inner, row, column = at
    line, start = (row, column * PARTS) if BY_ROWS else (column, row * PARTS)
    if RUN:
        layout: constexpr = _along_lines(slot.shape[1], RUN)
        lines = own_memory.unforeseen(line) + gl.arange(0, slot.shape[0], gl.SliceLayout(1, layout))[:, None]
        places = start + gl.arange(0, slot.shape[1], gl.SliceLayout(0, layout))[None, :]
        inside = (lines < x.rows) & (places < x.columns)
        copy_elements(slot, common.pointers(x, outer, inner, lines, places), inside)
    else:
        tma_load(x.map, common.box_at(x, outer, inner, line, start, True), arrival, slot)


@gluon.jit
def _fetch_planes(
    x: Boxes,
    piece_rings: "tuple[tensor, ...]",
    stage: tensor,
    arrival: tensor,
    at: "tuple[tensor, ...]",
    side: tensor,
) -> None:
    outer, inner, step, first = at
    for index in gl.static_range(len(piece_rings)):
        box = common.box_at(x, outer, inner, (len(piece_rings) * step + index) * side + first, step * 0, True)
        tma_load(x.map, box, arrival, piece_rings[index].index(stage))


@gluon.jit
def load(
    a_lines: tensor,
    b_lines: "tuple[tensor, ...]",
    sides: "tuple[tensor, ...]",
    tiles: Tiles,
    schedule: Schedule,
    memory: "tuple[tensor, ...]",
    how: Splitting,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
) -> None:
    full, a_rings, piece_rings = memory[0], memory[1], memory[2]
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase = worker * 0, worker * 0 + 1
    for turn in range(turns):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N // how.parts)
        if turn == 0:
            common.await_previous_kernel(True)
        for step in range(first, last):
            k, arrival = step * (BLOCK_K // how.parts), full.index(stage)
            own_memory.wait(stage, phase)
            mbarrier.expect(arrival, how.box_bytes)
            if how.a_planes:
                _fetch_planes(a_lines, a_rings, stage, arrival, (outer, inner, step, top), sides[0])
            else:
                at = (outer, inner, top, k)
                _fetch(a_lines, a_rings[0].index(stage), arrival, at, how.a_by_rows, how.parts, how.a_run)
            if how.planes:
                _fetch_planes(
                    b_lines[0], piece_rings, stage, arrival, (outer, inner, step, left * how.parts), sides[1]
                )
            else:
                at = (outer, inner, k, left // len(b_lines))
                for lane in gl.static_range(len(b_lines)):
                    slot = memory[3].index(len(b_lines) * stage + lane)
                    _fetch(b_lines[lane], slot, arrival, at, how.b_by_rows, how.parts, how.b_run)
            if how.a_run or how.b_run:
                async_copy.mbarrier_arrive(arrival, increment_count=False)
            stage, phase = rings.advance(stage, phase, full.shape[0])
    if how.a_run or how.b_run:
        common.instruction("cp.async.wait_all;")


@gluon.jit
def prepare(
    b: Matrices, tiles: Tiles, schedule: Schedule, memory: "tuple[tensor, ...]", how: Splitting
) -> None:
    """Planes are only passed on: if the multiplying warps awaited them through Gluon, they would keep in step."""
    full, piece_rings = memory[0], memory[2]
    stages: constexpr = full.shape[0]
    slots: constexpr = piece_rings[0].shape[0]
    worker = common.this_worker(tiles, schedule)
    whole, _, begin, end = common.assignment(worker, schedule)
    stage, phase, slot = worker * 0, worker * 0, worker * 0
    # A slot is free once the stage that last had it is.
    freed, freed_phase = worker * 0 + (stages - slots), worker * 0 + 1
    for _ in range(whole * schedule.depth + end - begin):
        mbarrier.wait(full.index(stage), phase)
        if not how.planes:
            block = rings.as_matrix(rings.side_by_side(memory[3], stages, how.b_by_rows).index(stage), True)
            x = common.as_factor(
                block.load(_along_lines(block.shape[1], 4)) * pieces.LIFT, b.signs, how.b_by_rows
            )
            thirds = pieces.thirds(
                gl.convert_layout(x, _along_lines(x.shape[1], 4, how.parts), assert_trivial=True),
                how.is_narrow,
            )
            own_memory.wait(freed, freed_phase)
            for index in gl.static_range(3):
                piece_rings[index].index(slot).store(thirds[index])
            hopper.fence_async_shared()
        own_memory.arrive(own_memory.STAGE_PREPARED + stage, 1)
        stage, phase = rings.advance(stage, phase, stages)
        freed, freed_phase = rings.advance(freed, freed_phase, stages)
        slot = rings.advance(slot, phase, slots)[0]
