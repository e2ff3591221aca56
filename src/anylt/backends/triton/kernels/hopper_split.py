"""The persistent float32 and complex64 product on warp-group matrix instructions: see `pieces`.

The multiplying warps split a in their registers. b is split by the loading warps, or arrives as planes of pieces.
Each chunk of K is summed by the tensor cores from zero, and added to the total outside them, since they truncate.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes, FixUp, Matrices, Splitting, Tiles
from anylt.backends.triton.kernels import common, own_memory, pieces, rings
from anylt.backends.triton.kernels.compat import copy_elements, tma_load
from anylt.schedule import Schedule

_LOADING_WARPS = constexpr(4)


@gluon.constexpr_function
def _along_lines(shape: "list[int]", by_rows: bool, run: int, run_by_rows: bool) -> gl.BlockedLayout:
    """For the loading warps: neighbouring threads follow a line, each with `run` elements of a row or a column."""
    each = [1, run] if run_by_rows else [run, 1]
    along = min(shape[by_rows] // each[by_rows], 32)
    order = [1, 0] if by_rows else [0, 1]
    threads, warps = [32 // along, along], [_LOADING_WARPS.value, 1]
    return gl.BlockedLayout(each, threads if by_rows else threads[::-1], warps if by_rows else warps[::-1], order)


@gluon.jit
def _fetch(
    x: Matrices,
    boxes: Boxes,
    slot: tensor,
    arrival: tensor,
    at: "tuple[tensor, ...]",
    BY_ROWS: constexpr,
    RUN: constexpr,
) -> None:
    outer, inner, top, left = at
    if boxes is not False:
        tma_load(boxes.map, common.box_at(boxes, outer, inner, top, left, BY_ROWS), arrival, slot)
    else:
        block = rings.as_matrix(slot, BY_ROWS)
        layout: constexpr = _along_lines(block.shape, BY_ROWS, RUN, BY_ROWS)
        rows = own_memory.unforeseen(top) + gl.arange(0, block.shape[0], gl.SliceLayout(1, layout))[:, None]
        columns = own_memory.unforeseen(left) + gl.arange(0, block.shape[1], gl.SliceLayout(0, layout))[None, :]
        inside = (rows < x.rows) & (columns < x.columns)
        copy_elements(block, common.pointers(x, outer, inner, rows, columns), inside)


@gluon.jit
def _split_stage(b: Matrices, block: tensor, ring: tensor, slot: tensor, BY_ROWS: constexpr) -> None:
    layout: constexpr = _along_lines(block.shape, BY_ROWS, 4, BY_ROWS)
    rows = gl.arange(0, block.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, block.shape[1], gl.SliceLayout(0, layout))[None, :]
    thirds = pieces.thirds(block.load(layout) * common.signed(b, rows, columns, pieces.LIFT))
    for index in gl.static_range(3):
        rings.as_matrix(ring.index(3 * slot + index), BY_ROWS).store(thirds[index])
    hopper.fence_async_shared()


@gluon.jit
def _load(
    a: Matrices,
    a_boxes: Boxes,
    b: Matrices,
    b_boxes: Boxes,
    tiles: Tiles,
    schedule: Schedule,
    memory: "tuple[tensor, ...]",
    how: Splitting,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
) -> None:
    full, a_ring, piece_ring = memory[0], memory[1], memory[2]
    stages: constexpr = full.shape[0]
    slots: constexpr = piece_ring.shape[0] // how.pieces
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase = worker * 0, worker * 0 + 1
    # Splitting lags so far behind that the stage which is freed for a load also frees a slot for the pieces.
    lag: constexpr = stages - slots
    split = worker * 0 - lag
    for turn in range(turns + (lag > 0)):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N)
        if turn == 0:
            common.await_previous_kernel(True)
        for step in range(first, gl.where(turn < turns, last, first + lag)):
            own_memory.wait(stage, phase)
            if turn < turns:
                k, arrival = step * BLOCK_K, full.index(stage)
                mbarrier.expect(arrival, how.box_bytes)
                at = (outer, inner, top, k)
                _fetch(a, a_boxes, a_ring.index(stage), arrival, at, how.a_by_rows, how.a_run)
                if how.planes:
                    for index in gl.static_range(how.pieces):
                        at = (outer, inner, step * 0, (how.pieces * step + index) * b.columns + left)
                        _fetch(b, b_boxes, piece_ring.index(how.pieces * stage + index), arrival, at, False, 0)
                else:
                    at = (outer, inner, k, left)
                    _fetch(b, b_boxes, memory[3].index(stage), arrival, at, how.b_by_rows, how.b_run)
                if a_boxes is False or b_boxes is False:
                    async_copy.mbarrier_arrive(arrival, increment_count=False)
            if not how.planes:
                if split >= 0:
                    arrived = split % stages
                    mbarrier.wait(full.index(arrived), split // stages & 1)
                    block = rings.as_matrix(memory[3].index(arrived), how.b_by_rows)
                    _split_stage(b, block, piece_ring, split % slots, how.b_by_rows)
                    own_memory.arrive(own_memory.STAGE_PREPARED + arrived, 1)
                split += 1
            stage, phase = rings.advance(stage, phase, stages)
    if a_boxes is False or b_boxes is False:
        common.instruction("cp.async.wait_all;")


@gluon.jit
def _add_chunk(
    sums: tensor, block: tensor, piece_ring: tensor, slot: tensor, how: Splitting, START: constexpr, team: tensor, turn: tensor
) -> tensor:
    x = block.slice(START, how.chunk, 1).load(gl.DotOperandLayout(0, sums.type.layout, 2))
    if how.pieces == 3:
        left = pieces.thirds(x * pieces.LIFT)
    else:
        scale, inverse = pieces.scales(gl.max(gl.abs(x), 1))
        left = pieces.halves(x * scale[:, None])
    part = sums
    if how.ordered:
        own_memory.wait(own_memory.MAY_MULTIPLY + team, turn)
    for product in gl.static_range(3 * how.pieces - 3):
        y = piece_ring.index(how.pieces * slot + pieces.factor(how.pieces, how.mirrored, product, 1))
        part = hopper.warpgroup_mma(
            left[pieces.factor(how.pieces, how.mirrored, product, 0)],
            rings.as_matrix(y, how.b_by_rows).slice(START, how.chunk),
            part if product else gl.zeros_like(sums),
            use_acc=product > 0,
            is_async=True,
        )
        if how.ordered and product == 3 * how.pieces - 5:
            own_memory.arrive(own_memory.MAY_MULTIPLY + 1 - team, 1)
    part = hopper.warpgroup_mma_wait(0, deps=[part])
    if how.pieces == 2:
        part *= gl.convert_layout(inverse * pieces.LIFT, gl.SliceLayout(1, sums.type.layout))[:, None]
    return sums + part


@gluon.jit
def _compute(
    a: Matrices,
    b: Matrices,
    b_scales: Matrices,
    out: Matrices,
    inputs: "tuple[Matrices, ...]",
    alpha: tensor,
    beta: tensor,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    memory: "tuple[tensor, ...]",
    how: Splitting,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    EPILOGUE: constexpr,
) -> None:
    full, a_ring, piece_ring = memory[0], memory[1], memory[2]
    slots: constexpr = piece_ring.shape[0] // how.pieces
    layout: constexpr = rings.sums_layout(BLOCK_N, gl.num_warps())
    rows = gl.arange(0, BLOCK_M, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, BLOCK_N, gl.SliceLayout(0, layout))[None, :]
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase, slot = worker * 0, worker * 0, worker * 0
    team = gl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], gl.int32, True, 1) >> 7
    my_turn = team ^ 1
    for turn in range(turns):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N)
        if turn == 0:
            common.await_previous_kernel(True)
        complete = last - first == schedule.depth
        if not complete:
            common.claim_counter(fix_up, tile, schedule)

        sums = gl.zeros((BLOCK_M, BLOCK_N), gl.float32, layout)
        for _ in range(last - first):
            if how.planes:
                mbarrier.wait(full.index(stage), phase)
            else:
                own_memory.wait(own_memory.STAGE_PREPARED + stage, phase)
            block = rings.as_matrix(a_ring.index(stage), how.a_by_rows)
            for start in gl.static_range(0, BLOCK_K, how.chunk):
                sums = _add_chunk(sums, block, piece_ring, slot, how, start, team, my_turn)
                my_turn ^= 1
            own_memory.arrive(stage, 1)
            stage, phase = rings.advance(stage, phase, full.shape[0])
            slot, _ = rings.advance(slot, phase, slots)

        top, left = own_memory.unforeseen(top), own_memory.unforeseen(left)
        if how.pieces == 3:
            sums *= pieces.DROP
        else:
            sums *= common.load_inputs((b_scales,), outer, inner, rows, left + columns)[0]
        if own_memory.any_in_warp(pieces.are_lost(gl.sum(sums, 1))):
            at = (outer, inner, top + rows, left + columns)
            sums = pieces.mended(sums, a, b, at, first * BLOCK_K, last * BLOCK_K)

        if not complete:
            complete = common.hand_in(sums, rows, columns, tile, worker, schedule, fix_up)
            if complete:
                sums = common.total(sums, rows, columns, tile, schedule, fix_up)
        if complete:
            values = common.load_inputs(inputs, outer, inner, top + rows, left + columns)
            result = gl.convert_layout(EPILOGUE(sums, alpha, beta, values), layout, assert_trivial=True)
            common.store(out, outer, inner, top + rows, left + columns, result)


@gluon.jit
def _ring(boxes: Boxes, DTYPE: constexpr, COUNT: constexpr, ROWS: constexpr, COLUMNS: constexpr, BY_ROWS: constexpr) -> tensor:
    if boxes is not False:
        return rings.for_boxes(boxes, COUNT)
    else:
        return rings.for_matrices(DTYPE, COUNT, ROWS, COLUMNS, BY_ROWS)


@gluon.jit
def kernel(
    a: Matrices,
    a_boxes: Boxes,
    b: Matrices,
    b_boxes: Boxes,
    b_scales: Matrices,
    out: Matrices,
    inputs: "tuple[Matrices, ...]",
    alpha: tensor,
    beta: tensor,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    EPILOGUE: constexpr,
    how: Splitting,
    STAGES: constexpr,
    SLOTS: constexpr,
    LOADING_REGISTERS: constexpr,
) -> None:
    copies: constexpr = a_boxes is False or b_boxes is False
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        # Each thread that copies elements arrives once, beside the one that expects the boxes.
        mbarrier.init(full.index(stage), 1 + 32 * _LOADING_WARPS * copies)
        own_memory.init_barrier(stage, gl.num_warps())
        own_memory.init_barrier(own_memory.STAGE_PREPARED + stage, _LOADING_WARPS)
    for team in gl.static_range(2):
        own_memory.init_barrier(own_memory.MAY_MULTIPLY + team, 4)
    a_ring = _ring(a_boxes, gl.float32, STAGES, BLOCK_M, BLOCK_K, how.a_by_rows)
    if how.planes:
        memory = (full, a_ring, rings.for_boxes(b_boxes, how.pieces * STAGES))
    else:
        piece_ring = rings.for_matrices(gl.bfloat16, 3 * SLOTS, BLOCK_K, BLOCK_N, how.b_by_rows)
        b_ring = _ring(b_boxes, gl.float32, STAGES, BLOCK_K, BLOCK_N, how.b_by_rows)
        memory = (full, a_ring, piece_ring, b_ring)  # type: ignore[assignment]
    hopper.fence_async_shared()
    # fmt: off
    gl.warp_specialize(
        [
            (_compute, (a, b, b_scales, out, inputs, alpha, beta, tiles, schedule, fix_up, memory, how,
                        BLOCK_M, BLOCK_N, BLOCK_K, EPILOGUE)),
            (_load, (a, a_boxes, b, b_boxes, tiles, schedule, memory, how, BLOCK_M, BLOCK_N, BLOCK_K)),
        ],
        [_LOADING_WARPS if copies or not how.planes else 1],
        [LOADING_REGISTERS],
    )
    # fmt: on
