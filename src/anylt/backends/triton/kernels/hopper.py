"""The persistent 16-bit product on warp-group matrix instructions: some warps load, the others multiply.

b always arrives by tensor map. a does too, or, at any alignment, as shifted lines that go to the tensor cores
through registers. The result leaves by tensor map, as shifted lines, or straight from registers.

A tile is one or more bands of 16 rows for each multiplying warp. Those warps are one team, or two that take tiles in
turn: one's epilogue then runs under the other's products. Two lanes are two bands, or the halves of a band's columns.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes, Ending, FixUp, Matrices, Routing, Tiles
from anylt.backends.triton.kernels import common, lines, lines_in, lines_out, own_memory, rings
from anylt.backends.triton.kernels.compat import tma_load
from anylt.backends.triton.kernels.ending import halves
from anylt.backends.triton.kernels.hopper_ending import allocate, fetch_run, finish_band, indices, load_first
from anylt.schedule import Schedule


@gluon.jit
def _free_stage_before(stage: tensor, STAGES: constexpr, wanted: tensor) -> None:
    own_memory.arrive(gl.where(stage == 0, STAGES, stage) - 1, wanted)


@gluon.jit
def _lines_buffers(STAGES: constexpr, how: Routing) -> tensor:
    return own_memory.address(STAGES * how.lines_stage_bytes + how.lines_out_bytes)


@gluon.jit
def _load(
    a: Matrices,
    a_boxes: "tuple[Boxes, ...]",
    b_boxes: "tuple[Boxes, ...]",
    tiles: Tiles,
    schedule: Schedule,
    memory: "tuple[tensor, ...]",
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    how: Routing,
) -> None:
    full, b_ring, a_rings = memory
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase = worker * 0, worker * 0 + 1
    for turn in range(turns):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(
            tile, tiles, BLOCK_M // max(len(a_boxes), 1), BLOCK_N // len(b_boxes)
        )
        if turn == 0:
            common.await_previous_kernel(True)
        for step in range(first, last):
            k = step * BLOCK_K
            arrival = full.index(stage)
            own_memory.wait(stage, phase)
            mbarrier.expect(arrival, 2 * BLOCK_K * (BLOCK_N if how.lines_stage_bytes else BLOCK_M + BLOCK_N))
            for lane in gl.static_range(len(b_boxes)):
                box = common.box_at(b_boxes[lane], outer, inner, k, left, how.b_by_rows)
                tma_load(b_boxes[lane].map, box, arrival, b_ring.index(len(b_boxes) * stage + lane))
            if how.lines_stage_bytes:
                buffer = _lines_buffers(full.shape[0], how) + stage * how.lines_stage_bytes
                if how.a_by_rows:
                    at = lines.window(a, outer, inner, top, 0, True)
                    lines_in.fetch_rows(buffer, stage, a, at, k, BLOCK_M, BLOCK_K, how.strands)
                else:
                    lines_in.fetch_columns(
                        buffer, lines.window(a, outer, inner, top, k, False), BLOCK_K, BLOCK_M
                    )
                    async_copy.mbarrier_arrive(arrival, increment_count=False)
            for band in gl.static_range(len(a_rings)):
                row = top + band // len(a_boxes) * (BLOCK_M // len(a_rings))
                box = common.box_at(a_boxes[band % len(a_boxes)], outer, inner, row, k, how.a_by_rows)
                tma_load(a_boxes[band % len(a_boxes)].map, box, arrival, a_rings[band].index(stage))
            stage, phase = rings.advance(stage, phase, full.shape[0])
    if how.lines_stage_bytes and not how.a_by_rows:
        common.instruction("cp.async.wait_all;")


@gluon.jit
def _awaited(bands: "tuple[tensor, ...]", IN_FLIGHT: constexpr) -> "tuple[tensor, ...]":
    done = hopper.warpgroup_mma_wait(IN_FLIGHT, deps=bands)
    return done if len(bands) > 1 else (done,)


@gluon.jit
def _multiply_boxes(
    bands: "tuple[tensor, ...]",
    steps: tensor,
    stage: tensor,
    phase: tensor,
    memory: "tuple[tensor, ...]",
    team: tensor,
    how: Routing,
) -> tuple[tensor, tensor, tensor]:
    full, b_ring, a_rings = memory
    b_ring = rings.side_by_side(b_ring, full.shape[0], how.b_by_rows)
    # A path around the loop would make the assembler run the products one at a time.
    gl.assume(steps > 0)
    for step in range(steps):
        mbarrier.wait(full.index(stage), phase)
        y, running = rings.as_matrix(b_ring.index(stage), how.b_by_rows), ()
        for band in gl.static_range(len(bands)):
            x = rings.as_matrix(a_rings[band].index(stage), how.a_by_rows)
            running += (hopper.warpgroup_mma(x, y, bands[band], is_async=True),)  # type: ignore[assignment]
        bands = _awaited(running, len(bands))
        _free_stage_before(stage, full.shape[0], step)
        stage, phase = rings.advance(stage, phase, full.shape[0])
    if how.teams > 1:
        own_memory.arrive(own_memory.MAY_MULTIPLY + 1 - team, 1)
    bands = _awaited(bands, 0)
    _free_stage_before(stage, full.shape[0], steps)
    return bands, stage, phase


@gluon.jit
def _start_half(
    sums: tensor, buffer: tensor, at: "tuple[tensor, ...]", y: tensor, HALF: constexpr, A_BY_ROWS: constexpr
) -> tensor:
    """Start the first or second half of a step, with a in registers."""
    depth: constexpr = y.shape[0] // 2
    layout: constexpr = gl.DotOperandLayout(0, sums.type.layout, 2)
    rows = gl.arange(0, sums.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(HALF * depth, (HALF + 1) * depth, gl.SliceLayout(0, layout))[None, :]
    x = lines_in.read(buffer, at, rows, columns, y.shape[0] if A_BY_ROWS else sums.shape[0], A_BY_ROWS)
    return hopper.warpgroup_mma(
        x.to(y.dtype, bitcast=True), y.slice(HALF * depth, depth), sums, is_async=True
    )


@gluon.jit
def _await_rows(
    sums: tensor,
    buffer: tensor,
    at: "tuple[tensor, ...]",
    step: tensor,
    stage: tensor,
    phase: tensor,
    BLOCK_K: constexpr,
) -> None:
    own_memory.wait(own_memory.STAGE_PREPARED + stage, phase)
    length = at[3] - step * BLOCK_K
    if length < BLOCK_K:
        lines_in.clear_past_rows(buffer, at, length, sums.shape[0], BLOCK_K)


@gluon.jit
def _multiply_lines(
    sums: tensor,
    steps: tensor,
    stage: tensor,
    phase: tensor,
    memory: "tuple[tensor, ...]",
    at: "tuple[tensor, ...]",
    BLOCK_K: constexpr,
    how: Routing,
) -> tuple[tensor, tensor, tensor]:
    full, b_ring = memory[0], rings.side_by_side(memory[1], memory[0].shape[0], how.b_by_rows)
    buffers = _lines_buffers(full.shape[0], how)
    # A last step that is at least half padding is cut short, unless it is the only one.
    ends_early = (steps > 1) & ((at[3] if how.a_by_rows else at[2]) <= steps * BLOCK_K - BLOCK_K // 2)
    steps -= ends_early.to(gl.int32)
    gl.assume(steps > 0)
    for step in range(steps):
        mbarrier.wait(full.index(stage), phase)
        buffer, y = (
            buffers + stage * how.lines_stage_bytes,
            rings.as_matrix(b_ring.index(stage), how.b_by_rows),
        )
        if how.a_by_rows:
            _await_rows(sums, buffer, at, step, stage, phase, BLOCK_K)
        # One half is read into registers while the tensor cores work on the other.
        sums = hopper.warpgroup_mma_wait(1, deps=[_start_half(sums, buffer, at, y, 0, how.a_by_rows)])
        _free_stage_before(stage, full.shape[0], step)
        sums = hopper.warpgroup_mma_wait(1, deps=[_start_half(sums, buffer, at, y, 1, how.a_by_rows)])
        stage, phase = rings.advance(stage, phase, full.shape[0])
    sums = hopper.warpgroup_mma_wait(0, deps=[sums])
    _free_stage_before(stage, full.shape[0], steps)
    if ends_early:
        mbarrier.wait(full.index(stage), phase)
        buffer, y = (
            buffers + stage * how.lines_stage_bytes,
            rings.as_matrix(b_ring.index(stage), how.b_by_rows),
        )
        if how.a_by_rows:
            _await_rows(sums, buffer, at, steps, stage, phase, BLOCK_K)
        running = _start_half(sums, buffer, at, y, 0, how.a_by_rows)
        sums = hopper.warpgroup_mma_wait(0, deps=[running])
        own_memory.arrive(stage, 1)
        stage, phase = rings.advance(stage, phase, full.shape[0])
    return sums, stage, phase


@gluon.jit
def _compute(
    a: Matrices,
    exits: "tuple[tensor, ...]",
    buffers: "tuple[tensor, ...]",
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    memory: "tuple[tensor, ...]",
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    A_LANES: constexpr,
    B_LANES: constexpr,
    how: Routing,
    team: tensor,
) -> None:
    height: constexpr = 16 * gl.num_warps()
    held_rows, _, columns = indices(BLOCK_N, how)
    layout: constexpr = columns.type.layout
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase, finished = worker * 0, worker * 0, worker * 0
    runs: constexpr = BLOCK_N // B_LANES // how.run
    for turn in range(team, turns, how.teams):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M // A_LANES, BLOCK_N // B_LANES)
        if turn == team:
            common.await_previous_kernel(True)
        corner = (outer, inner, top, left)
        inputs = load_first(ending, corner, how, runs) if how.inputs_first else ()
        whole_tile = last - first == schedule.depth
        if not whole_tile:
            common.claim_counter(fix_up, tile, schedule)
        for run in gl.static_range(runs if how.input_box_bytes else 0):
            fetch_run(exits[2], buffers, team, corner, run, whole_tile, how)

        zeros = gl.zeros((height, BLOCK_N), gl.float32, layout)
        if how.lines_stage_bytes:
            at = lines.window(a, outer, inner, top, first * BLOCK_K, how.a_by_rows)
            sums, stage, phase = _multiply_lines(zeros, last - first, stage, phase, memory, at, BLOCK_K, how)
            bands = (sums,)
        else:
            if how.teams > 1:
                done = common.steps_before(turn, whole, begin, schedule)
                stage, phase = done % memory[0].shape[0], done // memory[0].shape[0] & 1
                own_memory.wait(own_memory.MAY_MULTIPLY + team, (turn // 2 + 1 + team) & 1)
            bands, stage, phase = _multiply_boxes(
                [zeros for ring in memory[2]], last - first, stage, phase, memory, team, how
            )

        complete = whole_tile
        if not whole_tile:
            complete = common.hand_in(bands, held_rows, columns, tile, worker, schedule, fix_up)
            if complete:
                for run in gl.static_range(runs if how.input_box_bytes else 0):
                    fetch_run(exits[2], buffers, team, corner, run, complete, how)
                bands = common.total(bands, held_rows, columns, tile, schedule, fix_up)
        if complete:
            count: constexpr = len(bands) // A_LANES
            for band in (range if how.loops else gl.static_range)(count):
                lanes = bands if A_LANES > 1 else halves(bands[0]) if B_LANES > 1 else bands[:1]
                moved, has_next = (outer, inner, top + band * height, left), gl.to_tensor(band < count - 1)
                finish_band(
                    lanes, inputs, ending, EPILOGUE, exits, buffers, moved, (team, finished, has_next), how
                )
                bands, finished = bands[1:] + bands[len(bands) - 1 :], finished ^ 1
    if len(exits[1]):
        tma.store_wait(0)
    elif how.lines_out_bytes:
        lines_out.finish(finished ^ 1)


@gluon.jit
def _take_roles(
    computing: "tuple[tensor, ...]",
    loading: "tuple[tensor, ...]",
    storing: "tuple[tensor, ...]",
    TEAMS: constexpr,
    LOADING_WARPS: constexpr,
    LOADING_REGISTERS: constexpr,
    STORING_REGISTERS: constexpr,
    TEAM_REGISTERS: constexpr,
) -> None:
    """The first role keeps the block's own warps, and the registers that the others leave."""
    first, second = (gl.to_tensor(0),), (gl.to_tensor(1),)
    if TEAMS > 1:
        gl.warp_specialize(
            [(_compute, computing + first), (_compute, computing + second), (_load, loading)],
            [4, LOADING_WARPS],
            [TEAM_REGISTERS, LOADING_REGISTERS],
        )
    elif STORING_REGISTERS:
        gl.warp_specialize(
            [(_compute, computing + first), (lines_out.drain, storing), (_load, loading)],
            [4, LOADING_WARPS],
            [STORING_REGISTERS, LOADING_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [(_compute, computing + first), (_load, loading)], [LOADING_WARPS], [LOADING_REGISTERS]
        )


@gluon.jit
def kernel(
    a_strands: tensor,
    a: Matrices,
    a_boxes: "tuple[Boxes, ...]",
    b_boxes: "tuple[Boxes, ...]",
    out_lines: Matrices,
    out_boxes: "tuple[Boxes, ...]",
    input_boxes: "tuple[Boxes, ...]",
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    how: Routing,
    STAGES: constexpr,
    LOADING_REGISTERS: constexpr,
    STORING_REGISTERS: constexpr,
    TEAM_REGISTERS: constexpr,
) -> None:
    loading_warps: constexpr = 4 if how.lines_stage_bytes and not how.a_by_rows else 1
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        # Each thread that fetches columns arrives once, beside the one that expects the boxes.
        mbarrier.init(full.index(stage), 1 + 32 * loading_warps if loading_warps > 1 else 1)
        if how.interleaved:
            own_memory.init_barrier(own_memory.STAGE_PREPARED + stage, 1)
        own_memory.init_barrier(stage, gl.num_warps())
    if how.lines_out_bytes:
        own_memory.init_barrier(own_memory.TILE_TAKEN, 4)
        own_memory.init_barrier(own_memory.TILE_READY, gl.num_warps())
    if how.teams > 1:
        for team in gl.static_range(how.teams):
            own_memory.init_barrier(own_memory.MAY_MULTIPLY + team, gl.num_warps())
    b_ring, a_rings = rings.for_boxes(b_boxes[0], STAGES * len(b_boxes)), ()
    for _ in gl.static_range(BLOCK_M // (16 * gl.num_warps()) if len(a_boxes) else 0):
        a_rings += (rings.for_boxes(a_boxes[0], STAGES),)  # type: ignore[assignment]
    memory = (full, b_ring, a_rings)
    buffers = allocate(out_boxes, input_boxes, how, BLOCK_N // len(b_boxes) // how.run)
    hopper.fence_async_shared()

    # Each role's arguments are spelled out where they are passed: assigning them would unwrap the constants.
    # fmt: off
    _take_roles(
        (a, (out_lines, out_boxes, input_boxes), buffers, ending, EPILOGUE, tiles, schedule, fix_up, memory,
         BLOCK_M, BLOCK_N, BLOCK_K, max(len(a_boxes), 1), len(b_boxes), how),
        (a, a_boxes, b_boxes, tiles, schedule, memory, BLOCK_M, BLOCK_N, BLOCK_K, how),
        (out_lines, 16 * gl.num_warps(), how.run, how.out_by_rows, how.interleaved and how.out_by_rows),
        how.teams, loading_warps, LOADING_REGISTERS, STORING_REGISTERS, TEAM_REGISTERS,
    )
    # fmt: on
