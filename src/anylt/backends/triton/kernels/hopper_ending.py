"""How `hopper` finishes a band of a tile: in runs of columns, each of which leaves by the result's route."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes, Ending, Routing
from anylt.backends.triton.kernels import common, lines, lines_out, own_memory, rings
from anylt.backends.triton.kernels.compat import tma_load, tma_store
from anylt.backends.triton.kernels.ending import halves, load_inputs, store_results


@gluon.jit
def indices(COLUMNS: constexpr, how: Routing) -> "tuple[tensor, ...]":
    """Of a band: the rows as the warps hold them, the rows of the result that those are, and the columns."""
    # The assembler allows the widest instruction only if a thread starts with 154 registers: in 12 warps.
    layout: constexpr = rings.sums_layout(
        min(COLUMNS, 128) if how.lines_out_bytes else COLUMNS, gl.num_warps()
    )
    held_rows = gl.arange(0, 16 * gl.num_warps(), gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]
    return held_rows, lines.interleave(held_rows, how.interleaved), columns


@gluon.jit
def _runs(x: tensor, RUN: constexpr) -> "tuple[tensor, ...]":
    if x.shape[1] > RUN:
        low, high = halves(x)
        return _runs(low, RUN) + _runs(high, RUN)  # type: ignore[no-any-return]
    else:
        return (x,)


@gluon.jit
def load_first(ending: Ending, corner: "tuple[tensor, ...]", how: Routing, RUNS: constexpr) -> tensor:
    """The inputs of each run of a band."""
    outer, inner, top, left = corner
    _, rows, columns = indices(how.run, how)
    inputs = ()
    for run in gl.static_range(RUNS):
        inputs += (load_inputs(ending.inputs, (outer, inner, top, left + run * how.run, rows, columns)),)  # type: ignore[assignment]
    return inputs


@gluon.jit
def allocate(
    outs: "tuple[Boxes, ...]", inputs: "tuple[Boxes, ...]", how: Routing, RUNS: constexpr
) -> "tuple[tensor, ...]":
    """For each team, the results' staging. For each of its runs, a barrier and a box of each input that comes so."""
    stagings = rings.for_boxes(outs[0], how.teams) if len(outs) else ()
    if how.input_box_bytes:
        arrivals = gl.allocate_shared_memory(gl.int64, [how.teams * RUNS, 1], mbarrier.MBarrierLayout())
        for index in gl.static_range(how.teams * RUNS):
            mbarrier.init(arrivals.index(index), 1)
        return stagings, arrivals, [rings.for_boxes(x, how.teams * RUNS) for x in inputs]
    else:
        return (stagings,)


@gluon.jit
def fetch_run(
    boxes: "tuple[Boxes, ...]",
    buffers: "tuple[tensor, ...]",
    team: tensor,
    corner: "tuple[tensor, ...]",
    run: constexpr,
    wanted: tensor,
    how: Routing,
) -> None:
    outer, inner, top, left = corner
    slot = team * (buffers[1].shape[0] // how.teams) + run
    arrival = buffers[1].index(slot)
    mbarrier.expect(arrival, how.input_box_bytes, pred=wanted)
    for index in gl.static_range(len(boxes)):
        box = common.box_at(boxes[index], outer, inner, top, left + run * how.run, how.out_by_rows)
        tma_load(boxes[index].map, box, arrival, buffers[2][index].index(slot), pred=wanted)


@gluon.constexpr_function
def _count_ones(bits: int) -> int:
    return bits.bit_count()


@gluon.jit
def _inputs_of_run(
    ending: Ending, buffers: "tuple[tensor, ...]", slot: tensor, at: "tuple[tensor, ...]", how: Routing
) -> tensor:
    values = ()
    for index in gl.static_range(len(ending.inputs)):
        if how.fetched >> index & 1:
            ring = buffers[2][_count_ones(how.fetched % (1 << index))]
            values += (rings.as_matrix(ring.index(slot), how.out_by_rows).load(at[5].type.layout),)  # type: ignore[assignment]
        else:
            values += load_inputs((ending.inputs[index],), at)
    return values


@gluon.jit
def _store_box(
    result: tensor, out: Boxes, staging: tensor, corner: "tuple[tensor, ...]", how: Routing
) -> None:
    outer, inner, top, left = corner
    values = result.to(staging.dtype)
    tma.store_wait(0)
    rings.as_matrix(staging, how.out_by_rows).store(values)
    hopper.fence_async_shared()
    tma_store(out.map, common.box_at(out, outer, inner, top, left, how.out_by_rows), staging)


@gluon.jit
def finish_band(
    lanes: "tuple[tensor, ...]",
    inputs: tensor,
    ending: Ending,
    EPILOGUE: constexpr,
    exits: "tuple[tensor, ...]",
    buffers: "tuple[tensor, ...]",
    corner: "tuple[tensor, ...]",
    turn: "tuple[tensor, ...]",
    how: Routing,
) -> None:
    """`inputs` count only if they were loaded first. `exits` are out as lines, then the outs and the inputs as boxes.

    `turn` is the team, how many bands it has finished modulo 2, and whether another follows in this tile.
    """
    outer, inner, top, left = corner
    team, phase, has_next = turn
    held_rows, rows, columns = indices(how.run, how)
    runs = [_runs(x, how.run) for x in lanes]
    for run in gl.static_range(len(runs[0])):
        at = (outer, inner, top, left + run * how.run, rows, columns)
        slot = team * len(runs[0]) + run
        if how.input_box_bytes:
            mbarrier.wait(buffers[1].index(slot), phase)
        values = inputs[run] if how.inputs_first else _inputs_of_run(ending, buffers, slot, at, how)
        sums = [gl.convert_layout(x[run], columns.type.layout, assert_trivial=True) for x in runs]
        results = EPILOGUE(sums, ending.scalars, values)
        store_results(ending, results, at)
        for index in gl.static_range(len(exits[1])):
            result = results[len(results) - len(exits[1]) + index]
            _store_box(result, exits[1][index], buffers[0].index(team), at[:4], how)
        if how.input_box_bytes:
            fetch_run(exits[2], buffers, team, (outer, inner, top + rows.shape[0], left), run, has_next, how)
        if how.lines_out_bytes:
            lines_out.hand_over(
                own_memory.address(how.lines_out_bytes),
                phase ^ 1,
                lines.window(exits[0], outer, inner, top, left, how.out_by_rows),
                results[len(results) - 1].to(exits[0].pointer.dtype.element_ty),
                held_rows,
                columns,
                how.out_by_rows,
                how.interleaved,
            )
