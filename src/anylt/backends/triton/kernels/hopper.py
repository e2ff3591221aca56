"""The persistent 16-bit product on warp-group matrix instructions: some warps load, the others multiply.

b always arrives by tensor map. a does too, or, at any alignment, as shifted lines that go to the tensor cores
through registers. The result leaves by tensor map, as shifted lines, or straight from registers.

The multiplying warps are one team, or two that take tiles in turn: one's epilogue then runs under the other's products.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes, FixUp, Matrices, Tiles
from anylt.backends.triton.kernels import common, lines, lines_in, lines_out, own_memory, rings
from anylt.backends.triton.kernels.compat import tma_load, tma_store
from anylt.schedule import Schedule


@gluon.jit
def _free_stage_before(stage: tensor, STAGES: constexpr, wanted: tensor) -> None:
    own_memory.arrive(gl.where(stage == 0, STAGES, stage) - 1, wanted)


@gluon.jit
def _load(
    a: Matrices,
    a_boxes: Boxes,
    b_boxes: Boxes,
    tiles: Tiles,
    schedule: Schedule,
    memory: "tuple[tensor, ...]",
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    A_BY_ROWS: constexpr,
    B_BY_ROWS: constexpr,
    LINES_STAGE_BYTES: constexpr,
    OWN_BYTES: constexpr,
    STRANDS: constexpr,
) -> None:
    full, b_ring = memory[0], memory[1]
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase = worker * 0, worker * 0 + 1
    for turn in range(turns):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N)
        if turn == 0:
            common.await_previous_kernel(True)
        for step in range(first, last):
            k = step * BLOCK_K
            arrival = full.index(stage)
            own_memory.wait(stage, phase)
            mbarrier.expect(arrival, 2 * BLOCK_K * (BLOCK_N if LINES_STAGE_BYTES else BLOCK_M + BLOCK_N))
            tma_load(
                b_boxes.map,
                common.box_at(b_boxes, outer, inner, k, left, B_BY_ROWS),
                arrival,
                b_ring.index(stage),
            )
            if LINES_STAGE_BYTES:
                buffer = own_memory.address(OWN_BYTES) + stage * LINES_STAGE_BYTES
                if A_BY_ROWS:
                    at = lines.window(a, outer, inner, top, 0, True)
                    lines_in.fetch_rows(buffer, stage, a, at, k, BLOCK_M, BLOCK_K, STRANDS)
                else:
                    lines_in.fetch_columns(
                        buffer, lines.window(a, outer, inner, top, k, False), BLOCK_K, BLOCK_M
                    )
                    async_copy.mbarrier_arrive(arrival, increment_count=False)
            else:
                box = common.box_at(a_boxes, outer, inner, top, k, A_BY_ROWS)
                tma_load(a_boxes.map, box, arrival, memory[2].index(stage))
            stage, phase = rings.advance(stage, phase, full.shape[0])
    if LINES_STAGE_BYTES and not A_BY_ROWS:
        common.instruction("cp.async.wait_all;")


@gluon.jit
def _multiply_boxes(
    sums: tensor,
    steps: tensor,
    stage: tensor,
    phase: tensor,
    memory: "tuple[tensor, ...]",
    A_BY_ROWS: constexpr,
    B_BY_ROWS: constexpr,
    team: tensor,
    TEAMS: constexpr,
) -> tuple[tensor, tensor, tensor]:
    full, b_ring, a_ring = memory
    # A path around the loop would make the assembler run the products one at a time.
    gl.assume(steps > 0)
    for step in range(steps):
        mbarrier.wait(full.index(stage), phase)
        x, y = (
            rings.as_matrix(a_ring.index(stage), A_BY_ROWS),
            rings.as_matrix(b_ring.index(stage), B_BY_ROWS),
        )
        sums = hopper.warpgroup_mma_wait(1, deps=[hopper.warpgroup_mma(x, y, sums, is_async=True)])
        _free_stage_before(stage, full.shape[0], step)
        stage, phase = rings.advance(stage, phase, full.shape[0])
    if TEAMS > 1:
        own_memory.arrive(own_memory.MAY_MULTIPLY + 1 - team, 1)
    sums = hopper.warpgroup_mma_wait(0, deps=[sums])
    _free_stage_before(stage, full.shape[0], steps)
    return sums, stage, phase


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
    buffers: tensor,
    BLOCK_K: constexpr,
    A_BY_ROWS: constexpr,
    B_BY_ROWS: constexpr,
    STAGE_BYTES: constexpr,
) -> tuple[tensor, tensor, tensor]:
    full, b_ring = memory
    # A last step that is at least half padding is cut short, unless it is the only one.
    ends_early = (steps > 1) & ((at[3] if A_BY_ROWS else at[2]) <= steps * BLOCK_K - BLOCK_K // 2)
    steps -= ends_early.to(gl.int32)
    gl.assume(steps > 0)
    for step in range(steps):
        mbarrier.wait(full.index(stage), phase)
        buffer, y = buffers + stage * STAGE_BYTES, rings.as_matrix(b_ring.index(stage), B_BY_ROWS)
        if A_BY_ROWS:
            _await_rows(sums, buffer, at, step, stage, phase, BLOCK_K)
        # One half is read into registers while the tensor cores work on the other.
        sums = hopper.warpgroup_mma_wait(1, deps=[_start_half(sums, buffer, at, y, 0, A_BY_ROWS)])
        _free_stage_before(stage, full.shape[0], step)
        sums = hopper.warpgroup_mma_wait(1, deps=[_start_half(sums, buffer, at, y, 1, A_BY_ROWS)])
        stage, phase = rings.advance(stage, phase, full.shape[0])
    sums = hopper.warpgroup_mma_wait(0, deps=[sums])
    _free_stage_before(stage, full.shape[0], steps)
    if ends_early:
        mbarrier.wait(full.index(stage), phase)
        buffer, y = buffers + stage * STAGE_BYTES, rings.as_matrix(b_ring.index(stage), B_BY_ROWS)
        if A_BY_ROWS:
            _await_rows(sums, buffer, at, steps, stage, phase, BLOCK_K)
        running = _start_half(sums, buffer, at, y, 0, A_BY_ROWS)
        sums = hopper.warpgroup_mma_wait(0, deps=[running])
        own_memory.arrive(stage, 1)
        stage, phase = rings.advance(stage, phase, full.shape[0])
    return sums, stage, phase


@gluon.jit
def _store_boxes(
    values: tensor,
    out: Boxes,
    staging: tensor,
    outer: tensor,
    inner: tensor,
    top: tensor,
    left: tensor,
    BY_ROWS: constexpr,
) -> None:
    """Store a tile, in as many runs of columns as it takes to pass through `staging`."""
    matrix = rings.as_matrix(staging, BY_ROWS)
    if values.shape[1] > matrix.shape[1]:
        half: constexpr = values.shape[1] // 2
        low, high = values.reshape(values.shape[0], 2, half).permute(0, 2, 1).split()
        _store_boxes(low, out, staging, outer, inner, top, left, BY_ROWS)
        _store_boxes(high, out, staging, outer, inner, top, left + half, BY_ROWS)
    else:
        tma.store_wait(0)
        matrix.store(values)
        hopper.fence_async_shared()
        tma_store(out.map, common.box_at(out, outer, inner, top, left, BY_ROWS), staging)


@gluon.jit
def _compute(
    stagings: tensor,
    a: Matrices,
    out: Matrices,
    out_boxes: Boxes,
    inputs: "tuple[Matrices, ...]",
    alpha: tensor,
    beta: tensor,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    memory: "tuple[tensor, ...]",
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    EPILOGUE: constexpr,
    A_BY_ROWS: constexpr,
    B_BY_ROWS: constexpr,
    OUT_BY_ROWS: constexpr,
    LINES_STAGE_BYTES: constexpr,
    LINES_OUT_BYTES: constexpr,
    OWN_BYTES: constexpr,
    INPUTS_FIRST: constexpr,
    TEAMS: constexpr,
    team: tensor,
) -> None:
    # The assembler allows the widest instruction only if a thread starts with 154 registers: in 12 warps.
    layout: constexpr = rings.sums_layout(min(BLOCK_N, 128) if LINES_OUT_BYTES else BLOCK_N, gl.num_warps())
    interleaved: constexpr = LINES_STAGE_BYTES > 0 and A_BY_ROWS
    held_rows = gl.arange(0, BLOCK_M, gl.SliceLayout(1, layout))[:, None]
    rows = lines.interleave(held_rows, interleaved)
    columns = gl.arange(0, BLOCK_N, gl.SliceLayout(0, layout))[None, :]
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    stage, phase, out_phase = worker * 0, worker * 0, worker * 0 + 1
    for turn in range(team, turns, TEAMS):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N)
        if turn == team:
            common.await_previous_kernel(True)
        if INPUTS_FIRST:
            values = common.load_inputs(inputs, outer, inner, top + rows, left + columns)
        complete = last - first == schedule.depth
        if not complete:
            common.claim_counter(fix_up, tile, schedule)

        sums = gl.zeros((BLOCK_M, BLOCK_N), gl.float32, layout)
        if LINES_STAGE_BYTES:
            at = lines.window(a, outer, inner, top, first * BLOCK_K, A_BY_ROWS)
            buffers = own_memory.address(OWN_BYTES)
            sums, stage, phase = _multiply_lines(
                sums,
                last - first,
                stage,
                phase,
                memory,
                at,
                buffers,
                BLOCK_K,
                A_BY_ROWS,
                B_BY_ROWS,
                LINES_STAGE_BYTES,
            )
        else:
            if TEAMS > 1:
                done = common.steps_before(turn, whole, begin, schedule)
                stage, phase = done % memory[0].shape[0], done // memory[0].shape[0] & 1
                own_memory.wait(own_memory.MAY_MULTIPLY + team, (turn // 2 + 1 + team) & 1)
            sums, stage, phase = _multiply_boxes(
                sums, last - first, stage, phase, memory, A_BY_ROWS, B_BY_ROWS, team, TEAMS
            )

        if not complete:
            complete = common.hand_in(sums, held_rows, columns, tile, worker, schedule, fix_up)
            if complete:
                sums = common.total(sums, held_rows, columns, tile, schedule, fix_up)
        if complete:
            if not INPUTS_FIRST:
                values = common.load_inputs(inputs, outer, inner, top + rows, left + columns)
            result = EPILOGUE(sums, alpha, beta, values)
            if out_boxes is not False:
                staging = stagings.index(team)
                _store_boxes(
                    result.to(staging.dtype), out_boxes, staging, outer, inner, top, left, OUT_BY_ROWS
                )
            elif LINES_OUT_BYTES:
                out_phase = lines_out.hand_over(
                    own_memory.address(LINES_OUT_BYTES),
                    out_phase,
                    lines.window(out, outer, inner, top, left, OUT_BY_ROWS),
                    result.to(out.pointer.dtype.element_ty),
                    held_rows,
                    columns,
                    OUT_BY_ROWS,
                    interleaved,
                )
            else:
                common.store(out, outer, inner, top + rows, left + columns, result)
    if out_boxes is not False:
        tma.store_wait(0)
    elif LINES_OUT_BYTES:
        lines_out.finish(out_phase)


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
    a_boxes: Boxes,
    b_boxes: Boxes,
    out: Matrices,
    out_boxes: Boxes,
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
    STRANDS: constexpr,
    STAGES: constexpr,
    A_BY_ROWS: constexpr,
    B_BY_ROWS: constexpr,
    OUT_BY_ROWS: constexpr,
    LINES_STAGE_BYTES: constexpr,
    LINES_OUT_BYTES: constexpr,
    INPUTS_FIRST: constexpr,
    TEAMS: constexpr,
    LOADING_REGISTERS: constexpr,
    STORING_REGISTERS: constexpr,
    TEAM_REGISTERS: constexpr,
) -> None:
    own_bytes: constexpr = STAGES * LINES_STAGE_BYTES + LINES_OUT_BYTES
    loading_warps: constexpr = 4 if LINES_STAGE_BYTES and not A_BY_ROWS else 1
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        # Each thread that fetches columns arrives once, beside the one that expects the boxes.
        mbarrier.init(full.index(stage), 1 + 32 * loading_warps if loading_warps > 1 else 1)
        if STRANDS is not False:
            own_memory.init_barrier(own_memory.STAGE_PREPARED + stage, 1)
        own_memory.init_barrier(stage, gl.num_warps())
    if LINES_OUT_BYTES:
        own_memory.init_barrier(own_memory.TILE_TAKEN, 4)
        own_memory.init_barrier(own_memory.TILE_READY, gl.num_warps())
    if TEAMS > 1:
        for team in gl.static_range(TEAMS):
            own_memory.init_barrier(own_memory.MAY_MULTIPLY + team, gl.num_warps())
    if LINES_STAGE_BYTES:
        memory = (full, rings.for_boxes(b_boxes, STAGES))
    else:
        memory = (full, rings.for_boxes(b_boxes, STAGES), rings.for_boxes(a_boxes, STAGES))  # type: ignore[assignment]
    stagings = rings.for_boxes(out_boxes, TEAMS) if out_boxes is not False else False
    hopper.fence_async_shared()

    # Each role's arguments are spelled out where they are passed: assigning them would unwrap the constants.
    # fmt: off
    _take_roles(
        (stagings, a, out, out_boxes, inputs, alpha, beta, tiles, schedule, fix_up, memory,
         BLOCK_M, BLOCK_N, BLOCK_K, EPILOGUE, A_BY_ROWS, B_BY_ROWS, OUT_BY_ROWS,
         LINES_STAGE_BYTES, LINES_OUT_BYTES, own_bytes, INPUTS_FIRST, TEAMS),
        (a, a_boxes, b_boxes, tiles, schedule, memory,
         BLOCK_M, BLOCK_N, BLOCK_K, A_BY_ROWS, B_BY_ROWS, LINES_STAGE_BYTES, own_bytes, STRANDS),
        (out, BLOCK_M, BLOCK_N, OUT_BY_ROWS, LINES_STAGE_BYTES > 0 and A_BY_ROWS and OUT_BY_ROWS),
        TEAMS, loading_warps, LOADING_REGISTERS, STORING_REGISTERS, TEAM_REGISTERS,
    )
    # fmt: on
