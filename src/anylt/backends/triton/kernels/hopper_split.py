"""The persistent float32 and complex64 product on warp-group matrix instructions: see `pieces`.

The multiplying warps split a in their registers. b is split by the loading warps, or arrives as planes of pieces.
Each chunk of K is summed by the tensor cores, and added to the total outside them, since they truncate.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Ending, FixUp, Matrices, Splitting, Tiles
from anylt.backends.triton.kernels import common, own_memory, pieces, rings, split_feed
from anylt.backends.triton.kernels.ending import halves, load_inputs, store_results
from anylt.schedule import Schedule


@gluon.jit
def _row_of(held: tensor, how: Splitting) -> tensor:
    """Each half of a warp takes every other row, so that its reads do not meet in a bank."""
    return held & -8 | (held & 3) << 1 | held >> 2 & 1 if how.a_by_rows and not how.a_planes else held


@gluon.jit
def _read_chunk(sums: tensor, slot: tensor, how: Splitting, START: constexpr) -> tensor:
    """Of a, laid out for the tensor cores."""
    rows: constexpr = sums.shape[0]
    layout: constexpr = gl.DotOperandLayout(0, sums.type.layout, 2)
    # Undoing the shuffle on a dummy gives the layout in which to load.
    held, lines = gl.zeros((rows, how.chunk), gl.float32, layout), rings.as_matrix(slot, True)
    if how.a_by_rows:
        stored = held.reshape(rows // 8, 2, 4, how.chunk).permute(0, 2, 1, 3).reshape(held.shape)
        x = lines.slice(START, how.chunk, 1).load(stored.type.layout)
        x = x.reshape(rows // 8, 4, 2, how.chunk).permute(0, 2, 1, 3)
    else:
        depth: constexpr = how.chunk // how.parts
        stored = held.reshape(rows, depth, how.parts).permute(1, 0, 2).reshape(depth, rows * how.parts)
        x = lines.slice(START // how.parts, depth).load(stored.type.layout)
        x = x.reshape(depth, rows, how.parts).permute(1, 0, 2)
    return gl.convert_layout(x.reshape(held.shape), layout, assert_trivial=True)


@gluon.jit
def _start_chunk(
    part: tensor,
    carries: tensor,
    memory: "tuple[tensor, ...]",
    at: "tuple[tensor, ...]",
    how: Splitting,
    START: constexpr,
) -> "tuple[tensor, ...]":
    """The running products, which start from `part` if it `carries`; and what undoes the scale of a's rows."""
    a_rings, piece_rings, inverse = memory[1], memory[2], carries
    stage, slot = at
    if how.a_planes:
        left = [rings.as_matrix(ring.index(stage), True) for ring in a_rings]
    else:
        x = _read_chunk(part, a_rings[0].index(stage), how, START)
        if how.pieces == 3:
            left = pieces.thirds(x * pieces.LIFT)
        else:
            scale, inverse = pieces.scales(gl.max(gl.abs(x), 1))
            inverse = gl.convert_layout(inverse * pieces.LIFT, gl.SliceLayout(1, part.type.layout))[:, None]
            left = pieces.halves(x * scale[:, None])
    for product in gl.static_range(3 * how.pieces - 3):
        y = piece_rings[pieces.factor(how.pieces, how.mirrored, product, 1)].index(slot)
        part = hopper.warpgroup_mma(
            left[pieces.factor(how.pieces, how.mirrored, product, 0)],
            rings.as_matrix(y, how.b_by_rows).slice(START, how.chunk),
            part,
            use_acc=True if product else carries,
            is_async=True,
        )
    return part, inverse


@gluon.jit
def _narrow_pair(
    low: tensor,
    carries: tensor,
    memory: "tuple[tensor, ...]",
    at: "tuple[tensor, ...]",
    how: Splitting,
    START: constexpr,
) -> tensor:
    """Two chunks. The first pieces' products have few bits, so in sums of their own they are seldom truncated."""
    stage, slot = at
    zeros, highs = gl.zeros_like(low), ()
    for start in gl.static_range(START, START + 2 * how.chunk, how.chunk):
        xs = pieces.thirds(_read_chunk(zeros, memory[1][0].index(stage), how, start) * pieces.LIFT, True)
        ys = [rings.as_matrix(ring.index(slot), how.b_by_rows).slice(start, how.chunk) for ring in memory[2]]
        low = rings.start_small_products(xs, ys, low, True if start > START else carries)
        highs += (hopper.warpgroup_mma(xs[0], ys[0], zeros, use_acc=False, is_async=True),)  # type: ignore[assignment]
    low, first, second = hopper.warpgroup_mma_wait(0, deps=[low, highs[0], highs[1]])  # type: ignore[misc]
    return first + second + low


@gluon.jit
def _sum_and_residue(x: tensor, y: tensor) -> tensor:
    """As assembly, or the compiler would share the sum with steps that need no residue, and copy it in those too."""
    text: constexpr = "add.rn.f32 $0, $2, $3; sub.rn.f32 $1, $2, $0; add.rn.f32 $1, $1, $3;"
    return gl.inline_asm_elementwise(text, "=&r,=&r,r,r", [x, y], (gl.float32, gl.float32), True, 1)


@gluon.jit
def _multiply(
    sums: tensor,
    steps: tensor,
    long_steps: tensor,
    place: "tuple[tensor, ...]",
    memory: "tuple[tensor, ...]",
    how: Splitting,
    BLOCK_K: constexpr,
) -> "tuple[tensor, ...]":
    """What rounding takes from the sums is carried into the next chunk: Kahan's method, with no registers of its own.

    Wide tiles do that only in a sum of `long_steps` or more, and in its last third, where most of the error arises.
    """
    stage, phase, slot = place
    part, carries, plain_steps = sums, steps < 0, gl.where(steps < long_steps, steps, steps - steps // 3)
    for step in range(steps):
        own_memory.wait(own_memory.STAGE_PREPARED + stage, phase)
        for start in gl.static_range(0, BLOCK_K, how.chunk * (1 + how.is_narrow)):
            if how.is_narrow:
                part, inverse = _narrow_pair(part, carries, memory, (stage, slot), how, start), carries
            else:
                running, inverse = _start_chunk(
                    part if how.pieces == 3 else gl.zeros_like(sums),
                    carries if how.pieces == 3 else False,
                    memory,
                    (stage, slot),
                    how,
                    start,
                )
                part = hopper.warpgroup_mma_wait(0, deps=[running])
            if start + how.chunk * (1 + how.is_narrow) == BLOCK_K:
                own_memory.arrive(stage, 1)
            if how.pieces == 2:
                sums += part if how.a_planes else part * inverse
            else:
                carries = gl.to_tensor(True) if how.is_narrow else step >= plain_steps
                if carries:
                    sums, part = _sum_and_residue(sums, part)
                else:
                    sums += part
        stage, phase = rings.advance(stage, phase, memory[0].shape[0])
        slot = rings.advance(slot, phase, memory[2][0].shape[0])[0]
    return sums, (stage, phase, slot)


@gluon.jit
def _finish(
    lanes: "tuple[tensor, ...]",
    ending: Ending,
    EPILOGUE: constexpr,
    corner: "tuple[tensor, ...]",
    how: Splitting,
) -> None:
    layout: constexpr = rings.sums_layout(lanes[0].shape[1], gl.num_warps())
    rows = _row_of(gl.arange(0, lanes[0].shape[0], gl.SliceLayout(1, layout))[:, None], how)
    at = corner + (rows, gl.arange(0, lanes[0].shape[1], gl.SliceLayout(0, layout))[None, :])  # noqa: RUF005
    sums = [gl.convert_layout(x, layout, assert_trivial=True) for x in lanes]
    results = EPILOGUE(sums, ending.scalars, load_inputs(ending.inputs, at))
    store_results(ending, [gl.convert_layout(x, layout, assert_trivial=True) for x in results], at)


@gluon.jit
def _compute(
    a: Matrices,
    b: Matrices,
    scales: "tuple[Matrices, ...]",
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    long_steps: tensor,
    memory: "tuple[tensor, ...]",
    how: Splitting,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
) -> None:
    layout: constexpr = rings.sums_layout(BLOCK_N, gl.num_warps())
    held_rows = gl.arange(0, BLOCK_M, gl.SliceLayout(1, layout))[:, None]
    rows, columns = _row_of(held_rows, how), gl.arange(0, BLOCK_N, gl.SliceLayout(0, layout))[None, :]
    worker = common.this_worker(tiles, schedule)
    whole, turns, begin, end = common.assignment(worker, schedule)
    place = (worker * 0, worker * 0, worker * 0)
    for turn in range(turns):
        tile, first, last = common.piece(worker, turn, whole, begin, end, schedule)
        outer, inner, top, left = common.locate(tile, tiles, BLOCK_M, BLOCK_N)
        if turn == 0:
            common.await_previous_kernel(True)
        complete = last - first == schedule.depth
        if not complete:
            common.claim_counter(fix_up, tile, schedule)

        sums = gl.zeros((BLOCK_M, BLOCK_N), gl.float32, layout)
        sums, place = _multiply(sums, last - first, long_steps, place, memory, how, BLOCK_K)

        top, left = own_memory.unforeseen(top), own_memory.unforeseen(left)
        if how.pieces == 3:
            sums *= pieces.DROP
        else:
            inverses = load_inputs(scales, (outer, inner, top, left, rows, columns))
            if how.a_planes:
                sums *= inverses[1] * (1 / pieces.DROP)
            sums *= inverses[0]
        if own_memory.any_in_warp(pieces.are_lost(gl.sum(sums, 1))):
            at = (outer, inner, top + rows, left + columns)
            sums = pieces.mended(sums, a, b, at, first * BLOCK_K, last * BLOCK_K)

        if not complete:
            complete = common.hand_in((sums,), held_rows, columns, tile, worker, schedule, fix_up)
            if complete:
                sums = common.total((sums,), held_rows, columns, tile, schedule, fix_up)[0]
        if complete:
            if b.twin is False:
                _finish((sums,), ending, EPILOGUE, (outer, inner, top, left), how)
            else:
                _finish(halves(sums), ending, EPILOGUE, (outer, inner, top, left // 2), how)


@gluon.jit
def _ring(
    x: tensor, RUN: constexpr, COUNT: constexpr, SIZES: constexpr, BY_ROWS: constexpr, PARTS: constexpr
) -> tensor:
    if RUN:
        return rings.for_lines(gl.float32, COUNT, SIZES[not BY_ROWS], SIZES[BY_ROWS] * PARTS)
    else:
        return rings.for_boxes(x, COUNT)


@gluon.jit
def kernel(
    a: Matrices,
    a_lines: tensor,
    b: Matrices,
    b_lines: "tuple[tensor, ...]",
    scales: "tuple[Matrices, ...]",
    ending: Ending,
    EPILOGUE: constexpr,
    tiles: Tiles,
    schedule: Schedule,
    fix_up: FixUp,
    BLOCK_M: constexpr,
    BLOCK_N: constexpr,
    BLOCK_K: constexpr,
    long_steps: tensor,
    how: Splitting,
    STAGES: constexpr,
    SLOTS: constexpr,
    PREPARING_REGISTERS: constexpr,
) -> None:
    copies: constexpr = how.a_run + how.b_run > 0
    preparing_warps: constexpr = 1 if how.planes else 4
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        # Each thread that copies elements arrives once, beside the one that expects the boxes.
        mbarrier.init(full.index(stage), 1 + 128 * copies)
        own_memory.init_barrier(stage, gl.num_warps())
        own_memory.init_barrier(own_memory.STAGE_PREPARED + stage, preparing_warps)
    depth: constexpr = BLOCK_K // how.parts
    if how.a_planes:
        a_rings = [rings.for_boxes(a_lines, STAGES) for _ in (0, 1)]
    else:
        a_rings = [_ring(a_lines, how.a_run, STAGES, (BLOCK_M, depth), how.a_by_rows, how.parts)]
    # Each piece has a ring of its own, or the compiler would put barriers between their stores.
    if how.planes:
        memory = (full, a_rings, [rings.for_boxes(b_lines[0], STAGES) for _ in (0, 1, 2)[: how.pieces]])
    else:
        lines: constexpr = BLOCK_K if how.b_by_rows else BLOCK_N
        piece_rings = [
            rings.for_lines(gl.bfloat16, SLOTS, lines, BLOCK_K * BLOCK_N // lines) for _ in (0, 1, 2)
        ]
        b_ring = _ring(
            b_lines[0],
            how.b_run,
            STAGES * len(b_lines),
            (depth, BLOCK_N // how.parts),
            how.b_by_rows,
            how.parts,
        )
        memory = (full, a_rings, piece_rings, b_ring)  # type: ignore[assignment]
    hopper.fence_async_shared()
    # fmt: off
    gl.warp_specialize(
        [
            (_compute, (a, b, scales, ending, EPILOGUE, tiles, schedule, fix_up, long_steps, memory, how,
                        BLOCK_M, BLOCK_N, BLOCK_K)),
            (split_feed.prepare, (b, tiles, schedule, memory, how)),
            (split_feed.load, (a_lines, b_lines, (a.rows, b.columns), tiles, schedule, memory, how,
                               BLOCK_M, BLOCK_N, BLOCK_K)),
        ],
        [preparing_warps, 4 if copies else 1],
        [PREPARING_REGISTERS, 40],
    )
    # fmt: on
