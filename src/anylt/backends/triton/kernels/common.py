"""What the Triton and the Gluon kernels share. Nothing here chooses a layout: callers bring their indices."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt import schedule as _schedule
from anylt.backends.triton.arguments import Boxes, Divisor, FixUp, Matrices, Modes, Tiles
from anylt.schedule import Schedule

assignment = triton.jit(_schedule.assignment)
piece = triton.jit(_schedule.piece)
steps_before = triton.jit(_schedule.steps_before)
_chiplet_worker = triton.jit(_schedule.chiplet_worker)
_join_of = triton.jit(_schedule.join_of)
_contributors = triton.jit(_schedule.contributors)
_tile_position = triton.jit(_schedule.tile_position)

# A counter is valid when its upper 48 bits are these: as floats, a signalling NaN that no arithmetic produces.
# So the workspace needs no clearing, which would cost a launch.
_COUNTER_TAG = constexpr(0x7FA5_C3D1_9E6B_0000)


@triton.jit
def instruction(TEXT: constexpr) -> None:
    tl.inline_asm_elementwise(TEXT + " // $0", "=r", [], dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def await_previous_kernel(EARLY_START: constexpr) -> None:
    """Must come before any access to global memory. It also lets the next kernel start its own prologue."""
    if EARLY_START:
        instruction("griddepcontrol.wait; griddepcontrol.launch_dependents;")


@triton.jit
def this_worker(tiles: Tiles, schedule: Schedule) -> tensor:
    worker = tl.program_id(0).to(schedule.depth.dtype)  # type: ignore[attr-defined]
    if tiles.chiplets > 1:
        worker = _chiplet_worker(worker, schedule.workers, tiles.chiplets)
    if tiles.split > 1:
        worker = _chiplet_worker(worker, schedule.workers, tiles.split)
    return worker


@triton.jit
def locate(tile: tensor, tiles: Tiles, BLOCK_M: constexpr, BLOCK_N: constexpr) -> tuple[tensor, ...]:
    """A tile's outer and inner batch index, first row and first column."""
    outer = tile * 0
    inner = tile * 0
    if tiles.inner is not False:
        batch = tile // (tiles.down * tiles.across)
        tile -= batch * tiles.down * tiles.across
        outer = batch // tiles.inner
        inner = batch - outer * tiles.inner
    down, across = _tile_position(tile, tiles.down, tiles.across, tiles.group, tiles.panel)
    return outer, inner, down * BLOCK_M, across * BLOCK_N


@triton.jit
def quotient(index: tensor, by: Divisor) -> tensor:
    if by.shift is False:
        return index // by.factor
    else:
        upper = tl.umulhi(tl.cast(index, tl.uint32) * 2, by.factor.to(tl.uint32))
        return (upper >> by.shift.to(tl.uint32)).to(tl.int32)


@triton.jit
def offsets(index: tensor, stride: tensor, modes: Modes) -> tensor:
    if modes is False:
        return index * stride
    else:
        total = index * stride
        for mode in tl.static_range(len(modes.jumps)):
            total += quotient(index, modes.divisors[mode]) * modes.jumps[mode]
        if modes.run > 0 and len(total.shape) == 2:
            # With runs of one, the claim of two only tells which way neighbouring threads should go.
            run: constexpr = modes.run + (modes.run == 1)
            total = tl.max_contiguous(
                total, [run, 1] if total.shape[0] > 1 else [1, run if total.shape[1] > 1 else 1]
            )
            total = tl.multiple_of(total, [modes.run, modes.run])
        return total


@triton.jit
def _pointers_from(
    first: tensor, x: Matrices, outer: tensor, inner: tensor, rows: tensor, columns: tensor
) -> tensor:
    start = first + (offsets(outer, x.outer, x.outer_modes) + offsets(inner, x.inner, x.inner_modes))
    if x.signs is not False:
        start += offsets(rows >> 1, x.row, x.row_modes)
        return start + offsets(columns >> 1, x.column, x.column_modes) + ((rows ^ columns) & 1)
    else:
        start += offsets(rows, x.row, x.row_modes)
        if x.paired:
            return start + (offsets(columns >> 1, x.column, x.column_modes) + (columns & 1))
        else:
            return start + offsets(columns, x.column, x.column_modes)


@triton.jit
def pointers(x: Matrices, outer: tensor, inner: tensor, rows: tensor, columns: tensor) -> tensor:
    return _pointers_from(x.pointer, x, outer, inner, rows, columns)


@triton.jit
def _signed(values: tensor, signs: tensor, row: tensor, column: tensor) -> tensor:
    return values * (1 - (signs << 1 >> 2 * row + column & 2)).to(values.dtype)


@triton.jit
def as_factor(lines: tensor, signs: tensor, BY_ROWS: constexpr) -> tensor:
    """Of a right operand. Each line of complex numbers becomes two: see `Matrices.signs`."""
    if signs is False:
        return lines
    else:
        real, imaginary = lines.reshape(lines.shape[0], lines.shape[1] // 2, 2).split()
        upper, lower = _signed(imaginary, signs, 0, 1), _signed(imaginary, signs, 1, 0)
        even = tl.join(real, upper if BY_ROWS else lower)
        odd = tl.join(lower if BY_ROWS else upper, _signed(real, signs, 1, 1))
        return tl.join(even, odd).permute(0, 3, 1, 2).reshape(2 * lines.shape[0], lines.shape[1])


@triton.jit
def load(x: Matrices, outer: tensor, inner: tensor, rows: tensor, columns: tensor) -> tensor:
    """With zeros outside the matrix."""
    if x.twin is not False:
        start = tl.where(columns & x.turn == 0, x.pointer, x.twin)
        columns = columns // (2 * x.turn) * x.turn + columns % x.turn
        places = _pointers_from(start, x, outer, inner, rows, columns)
    else:
        places = pointers(x, outer, inner, rows, columns)
    values = tl.load(places, (rows < x.rows) & (columns < x.columns), 0)
    return values if x.signs is False else _signed(values, x.signs, rows & 1, columns & 1)


@triton.jit
def box_at(x: Boxes, outer: tensor, inner: tensor, row: tensor, column: tensor, BY_ROWS: constexpr) -> tensor:
    place = (row, column) if BY_ROWS else (column, row)
    if x.outer is not False:
        place = (outer * x.outer, inner * x.inner, place[0], place[1])  # type: ignore[assignment]
    return place


@triton.jit
def store(out: Matrices, outer: tensor, inner: tensor, rows: tensor, columns: tensor, values: tensor) -> None:
    tl.store(pointers(out, outer, inner, rows, columns), values, (rows < out.rows) & (columns < out.columns))


@triton.jit
def claim_counter(fix_up: FixUp, tile: tensor, schedule: Schedule) -> None:
    """Each contributor does this before `hand_in`, early, so that it costs no time. The first to come wins."""
    first, _ = _contributors(tile - schedule.whole_tiles, schedule)
    counter = fix_up.counters + _join_of(tile - schedule.whole_tiles, first)
    seen = tl.load(counter, volatile=True)
    tag = seen * 0 + _COUNTER_TAG
    tl.atomic_cas(counter, tl.where(seen >> 16 == tag >> 16, tag, seen), tag, sem="relaxed")


@triton.jit
def drain_stores() -> None:
    """On CDNA a barrier leaves stores in flight, and the wave that then releases them waits only for its own."""
    tl.inline_asm_elementwise("s_waitcnt vmcnt(0) ; $0", "=v", [], dtype=tl.int32, is_pure=False, pack=1)


@triton.jit
def _meeting_place(
    size: constexpr, rows: tensor, columns: tensor, tile: tensor, schedule: Schedule, fix_up: FixUp
) -> tuple[tensor, ...]:
    """A shared tile's first and last contributor, its counter, and its first band's cells in worker 0's slot."""
    first, last = _contributors(tile - schedule.whole_tiles, schedule)
    join = _join_of(tile - schedule.whole_tiles, first)
    # In 8x8 blocks, which is how a warp holds them.
    cells = fix_up.slots + join * size + (rows // 8 * (8 * columns.shape[1]) + rows % 8 * 8)
    return first, last, fix_up.counters + join, cells + (columns // 8 * 64 + columns % 8)


@triton.jit
def hand_in(
    bands: "tuple[tensor, ...]",
    rows: tensor,
    columns: tensor,
    tile: tensor,
    worker: tensor,
    schedule: Schedule,
    fix_up: FixUp,
) -> tensor:
    """Leave a part of a tile. Returns whether it was the last, whose worker then takes the `total`; nobody waits."""
    size: constexpr = len(bands) * bands[0].numel
    first, last, counter, cells = _meeting_place(size, rows, columns, tile, schedule, fix_up)
    for band in tl.static_range(len(bands)):
        if fix_up.atomic:
            tl.atomic_add(cells + band * bands[0].numel, bands[band], sem="relaxed")
        else:
            tl.store(cells + worker * size + band * bands[0].numel, bands[band])
    if fix_up.drains:
        drain_stores()
    tl.debug_barrier()
    return tl.atomic_add(counter, 1, sem="acq_rel") & 0xFFFF == last - first


@triton.jit
def _band_total(
    sums: tensor, cells: tensor, size: constexpr, first: tensor, last: tensor, fix_up: FixUp
) -> tensor:
    at_once: constexpr = fix_up.at_once
    if fix_up.atomic:
        sums = tl.load(cells, cache_modifier=".cg")
    else:
        sums = (
            tl.load(cells + first * size, cache_modifier=".cg") if at_once == 1 else tl.where(True, 0, sums)
        )
        for slot in range(first + (at_once == 1), last + 1, at_once):
            # A sum of sums errs less than one long one.
            group = tl.load(cells + slot * size, cache_modifier=".cg")
            for ahead in tl.static_range(1, at_once):
                group += tl.load(cells + (slot + ahead) * size, slot + ahead <= last, 0, cache_modifier=".cg")
            sums += group
    return sums


@triton.jit
def total(
    bands: "tuple[tensor, ...]",
    rows: tensor,
    columns: tensor,
    tile: tensor,
    schedule: Schedule,
    fix_up: FixUp,
) -> "tuple[tensor, ...]":
    """The parts of a tile, added in a fixed order. `bands` give only the shape and the layout."""
    size: constexpr = len(bands) * bands[0].numel
    first, last, counter, cells = _meeting_place(size, rows, columns, tile, schedule, fix_up)
    tl.store(counter, 0)
    totals = ()
    for band in tl.static_range(len(bands)):
        totals += (_band_total(bands[band], cells + band * bands[0].numel, size, first, last, fix_up),)  # type: ignore[assignment]
    return totals
