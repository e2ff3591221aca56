"""A contraction in which one operand is small: a panel of it stays in shared memory, and the other streams past.

Both that operand and the result move in boxes that span their fastest modes. A box lies in shared memory with the
same alignment as in global memory, so it travels in whole 16-byte pieces whatever its extents, and only the
threads' own reads and writes of shared memory see the order of the modes.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Ending, Held, Matrices, Streaming, Trail, Walk
from anylt.backends.triton.kernels import bytes_moving, common, held, own_memory, pieces, rings
from anylt.backends.triton.kernels.compat import barrier
from anylt.backends.triton.kernels.ending import halves, load_inputs

#: The depth of a matrix instruction.
_CHUNK = constexpr(16)


@gluon.jit
def _corner(index: tensor, walk: Walk, strides: "tuple[tensor, ...]") -> tensor:
    total = index.to(gl.int64) * 0
    for mode in gl.static_range(len(strides)):
        rest = common.quotient(index, walk.divisors[mode])
        digit = index - rest * walk.counts[mode]
        total += gl.minimum(digit * walk.spans[mode], walk.lasts[mode]) * strides[mode]
        index = rest
    return total


@gluon.jit
def _start(at: "tuple[tensor, ...]", walks: "tuple[Walk, ...]", trail: Trail) -> tensor:
    """`at` is a panel, a box and a place in that."""
    return _corner(at[0], walks[0], trail.panels) + _corner(at[1], walks[1], trail.boxes) + at[2] * trail.turn


@gluon.jit
def _turned(turn: tensor, counts: "tuple[tensor, ...]") -> tensor:
    """Where in its box a tile starts. The last overlaps its neighbour, to stay whole."""
    return gl.minimum(turn * counts[4], counts[5])


@gluon.jit
def _fetch(
    cursor: "tuple[tensor, ...]",
    stage: tensor,
    copies: "tuple[tensor, ...]",
    source: "tuple[tensor, ...]",
    counts: "tuple[tensor, ...]",
    how: Streaming,
) -> "tuple[tensor, ...]":
    """Starts the copy of the cursor's step, and moves on. The cursor ends with the last steps' misalignments."""
    box, turn, step, corner, shifts = cursor
    x, first, walk, trail = source
    boxes, parts, turns, depth = counts[:4]
    k = gl.minimum(step * depth, x.columns - depth) if how.steps > 1 else step * 0
    start = (
        first + corner + _turned(turn, counts) * trail.turn + common.offsets(k, x.column, x.column_modes)
    ).to(gl.int64)
    shift = start.to(gl.int32) & 15
    if box < boxes:
        for piece in gl.static_range(len(copies)):
            bytes_moving.start_copy(stage + shift + copies[piece][1] & -16, start + copies[piece][0] & -16)
    bytes_moving.close_copies()
    step += 1
    if step == how.steps:
        step *= 0
        turn += 1
        if turn == turns:
            turn *= 0
            box += parts
            corner = _corner(box, walk, trail.boxes)
    return box, turn, step, corner, shifts << 4 | shift


@gluon.jit
def _valid(k: tensor, step: tensor, whole: tensor, depth: tensor, how: Streaming) -> tensor:
    """The last step ends where K does, and so begins with some of what the one before has done."""
    return (k < depth) & (k >= (step + 1) * depth - whole) if how.steps > 1 else k < depth


@gluon.jit
def _repeating(columns: tensor, count: tensor, how: Streaming) -> tensor:
    return (
        gl.minimum(columns & -2, count - 2) + (columns & 1) if how.paired else gl.minimum(columns, count - 1)
    )


@gluon.jit
def _indices(
    x: Matrices, w: Matrices, FIRST: constexpr, WIDTH: constexpr, how: Streaming
) -> "tuple[tensor, ...]":
    """The rows, and some columns, of a tile. Worked out anew at each use, they take no registers in between."""
    layout: constexpr = rings.sums_layout(WIDTH, gl.num_warps())
    rows = gl.minimum(gl.arange(0, 16 * gl.num_warps(), gl.SliceLayout(1, layout)), x.rows - 1)[:, None]
    columns = gl.arange(FIRST, FIRST + WIDTH, gl.SliceLayout(0, layout))[None, :]
    return rows, _repeating(columns + own_memory.opaque(x.rows * 0), w.columns, how)


@gluon.jit
def _mended(
    sums: tensor, x: Matrices, w: Matrices, corners: "tuple[tensor, ...]", FIRST: constexpr, how: Streaming
) -> tensor:
    """A few columns at a time, or this rare path would take the registers of the usual one."""
    width: constexpr = sums.shape[1]
    if width > 16:
        low, high = halves(sums)
        both = gl.join(
            _mended(low, x, w, corners, FIRST, how), _mended(high, x, w, corners, FIRST + width // 2, how)
        )
        return gl.convert_layout(
            both.permute(0, 2, 1).reshape(sums.shape), rings.sums_layout(width, gl.num_warps()), True
        )
    else:
        sums = gl.convert_layout(sums, rings.sums_layout(width, gl.num_warps()), True)
        return pieces.mended(sums, x, w, corners + _indices(x, w, FIRST, width, how), 0, x.columns)


@gluon.jit
def _hold_panel(w: Matrices, corner: tensor, depth: tensor, how: Streaming, BLOCK_N: constexpr) -> tensor:
    """A ring for each piece, with a block for each chunk of K."""
    splits: constexpr = w.pointer.dtype.element_ty == gl.float32
    dtype: constexpr = gl.bfloat16 if splits else w.pointer.dtype.element_ty
    if how.w_along_k:
        layout: constexpr = gl.BlockedLayout([1, 2], [4, 8], [gl.num_warps(), 1], [1, 0])
    else:
        layout: constexpr = gl.BlockedLayout([1, 2], [32, 1], [1, gl.num_warps()], [0, 1])  # type: ignore[no-redef]
    columns = _repeating(gl.arange(0, BLOCK_N, gl.SliceLayout(1, layout))[:, None], w.columns, how)
    blocks = ()
    for index in gl.static_range(how.steps * how.chunks):
        k = index % how.chunks * _CHUNK + gl.arange(0, _CHUNK, gl.SliceLayout(0, layout))[None, :]
        rows = gl.minimum(index // how.chunks * depth, w.rows - depth) + k
        places = common.pointers(w, corner, corner, rows, columns)
        blocks += (gl.load(places, _valid(k, index // how.chunks, w.rows, depth, how), 0.0),)  # type: ignore[assignment]
    panel = [rings.for_lines(dtype, len(blocks), BLOCK_N, _CHUNK) for _ in (0, 1, 2)[: 1 + 2 * splits]]
    for index in gl.static_range(len(blocks)):
        parts = pieces.thirds(blocks[index] * pieces.LIFT, True) if splits else (blocks[index],)
        for piece in gl.static_range(len(panel)):
            panel[piece].index(index).store(parts[piece])
    hopper.fence_async_shared()
    return panel


@gluon.jit
def _start_products(
    high: tensor,
    low: tensor,
    rows: tensor,
    ks: "tuple[tensor, ...]",
    panel: "tuple[tensor, ...]",
    at: "tuple[tensor, ...]",
    DTYPE: constexpr,
    how: Streaming,
) -> "tuple[tensor, ...]":
    """Of one step. The pieces' smaller products have sums of their own, `low`, so that `high` is seldom truncated."""
    step, whole, depth = at
    # Loads cannot pass a matrix instruction, so as many as registers allow come first.
    together: constexpr = 3 if gl.float32 == DTYPE else how.chunks
    for first in gl.static_range(0, how.chunks, together):
        xs = ()
        for chunk in gl.static_range(first, min(first + together, how.chunks)):
            x = bytes_moving.gather(rows + ks[chunk][1], DTYPE)
            if chunk >= how.full_chunks:
                x = gl.where(_valid(ks[chunk][0], step, whole, depth, how), x, 0.0)
            xs += (x,)  # type: ignore[assignment]
        if first > 0:
            high, low = hopper.warpgroup_mma_wait(0, deps=[high, low])
        for chunk in gl.static_range(first, first + len(xs)):
            ys = [rings.as_matrix(ring.index(step * how.chunks + chunk), False) for ring in panel]
            if gl.float32 == DTYPE:
                thirds = pieces.thirds(xs[chunk - first] * pieces.LIFT, True)
                low = rings.start_small_products(thirds, ys, low, how.steps > 1 or chunk > 0)
                high = hopper.warpgroup_mma(thirds[0], ys[0], high, use_acc=chunk > 0, is_async=True)
            else:
                high = hopper.warpgroup_mma(
                    xs[chunk], ys[0], high, use_acc=how.steps > 1 or chunk > 0, is_async=True
                )
    return high, low


@gluon.jit
def kernel(
    x: Matrices,
    w: Matrices,
    ending: Ending,
    EPILOGUE: constexpr,
    walks: "tuple[Walk, ...]",
    trails: "tuple[Trail, ...]",
    counts: "tuple[tensor, ...]",
    x_box: Held,
    out_box: Held,
    how: Streaming,
    BLOCK_N: constexpr,
) -> None:
    """Each block takes one panel, and every so-manyth box. Rows and columns past a tile's last repeat that one."""
    dtype: constexpr = x.pointer.dtype.element_ty
    out_dtype: constexpr = ending.outs[0].pointer.dtype.element_ty
    layout: constexpr = rings.sums_layout(BLOCK_N, gl.num_warps())
    left_layout: constexpr = gl.DotOperandLayout(0, layout, 2)
    boxes, parts, turns, depth = counts[:4]
    panel_index, part = gl.program_id(0) // parts, gl.program_id(0) % parts
    stages = own_memory.address(0) - how.stages * x_box.nbytes
    results = stages - out_box.nbytes
    table = results - 8 * out_box.runs

    copies = held.pieces_of(x_box, dtype.primitive_bitwidth // 8, how.copies)
    source = (x, x.pointer + _corner(panel_index, walks[0], trails[0].panels), walks[1], trails[0])
    cursor = (part, part * 0, part * 0, _corner(part, walks[1], trails[0].boxes), part * 0)
    common.await_previous_kernel(True)
    for ahead in range(how.stages - 1):
        cursor = _fetch(cursor, stages + ahead * x_box.nbytes, copies, source, counts, how)
    w_corner = _corner(panel_index, walks[0], trails[1].panels)
    panel = _hold_panel(w, w_corner, depth, how, BLOCK_N)
    held.list_runs(out_box, table)

    height: constexpr = 16 * gl.num_warps()
    x_rows = held.places(
        gl.minimum(gl.arange(0, height, gl.SliceLayout(1, left_layout)), x.rows - 1), x_box.rows
    )
    ks = ()
    for chunk in gl.static_range(how.chunks):
        k = chunk * _CHUNK + gl.arange(0, _CHUNK, gl.SliceLayout(0, left_layout))[None, :]
        ks += ((k, held.places(gl.minimum(k, depth - 1), x_box.columns)),)  # type: ignore[assignment]
    rows, columns = _indices(x, w, 0, BLOCK_N, how)
    out_rows, out_columns = held.places(rows, out_box.rows), held.places(columns, out_box.columns)
    out_trail = trails[len(trails) - 1]
    out = ending.outs[0].pointer + _corner(panel_index, walks[0], out_trail.panels)

    stage = part * 0
    for box in range(part, boxes, parts):
        start = (out + _corner(box, walks[1], out_trail.boxes)).to(gl.int64)
        shared = results + (start.to(gl.int32) & 15)
        for turn in range(turns):
            sums = gl.zeros((height, BLOCK_N), gl.float32, layout)
            low = sums
            for step in range(how.steps):
                bytes_moving.await_copies(how.stages - 2)
                barrier()
                shift = cursor[4] >> 4 * (how.stages - 2) & 15
                starts = own_memory.opaque(stages + stage * x_box.nbytes + shift + x_rows[:, None])
                high, running = _start_products(
                    sums, low, starts, ks, panel, (step, x.columns, depth), dtype, how
                )
                free = gl.where(stage == 0, how.stages - 1, stage - 1)
                cursor = _fetch(cursor, stages + free * x_box.nbytes, copies, source, counts, how)
                if dtype == gl.float32:
                    high, low = hopper.warpgroup_mma_wait(0, deps=[high, running])
                else:
                    high = hopper.warpgroup_mma_wait(0, deps=[high])
                sums = sums + high if dtype == gl.float32 and how.steps > 1 else high
                stage = gl.where(stage == how.stages - 1, 0, stage + 1)
            at = (panel_index, box, _turned(turn, counts))
            if dtype == gl.float32:
                sums = (sums + low) * pieces.DROP
                if own_memory.any_in_warp(pieces.are_lost(gl.sum(sums, 1))):
                    sums = _mended(sums, x, w, (_start(at, walks, trails[0]), w_corner), 0, how)
            inputs = ()
            for index in gl.static_range(len(ending.inputs)):
                corner = _start(at, walks, trails[2 + index])
                where = (corner, corner, 0, 0) + _indices(x, w, 0, BLOCK_N, how)  # noqa: RUF005
                inputs += (load_inputs((ending.inputs[index],), where)[0],)  # type: ignore[assignment]
            values = EPILOGUE((sums,), ending.scalars, inputs)[0].to(out_dtype)
            if how.in_bulk:
                if turn == 0:
                    bytes_moving.await_bulk_reads()
                    barrier()
            places = own_memory.opaque(shared + at[2] * out_box.turn + out_rows) + out_columns
            bytes_moving.scatter(places, values, how.paired)
        if how.in_bulk:
            hopper.fence_async_shared()
        barrier()
        held.drain(out_box, table, shared, start, how)
    bytes_moving.await_copies(0)
    if how.in_bulk:
        bytes_moving.await_bulk_reads()
