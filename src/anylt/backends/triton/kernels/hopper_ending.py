"""How `hopper` finishes a band of a tile: in runs of columns, each of which leaves by the result's route."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Boxes, Ending, Matrices, Routing
from anylt.backends.triton.kernels import common, lines, lines_out, own_memory, rings
from anylt.backends.triton.kernels.compat import tma_store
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
def inputs_of_runs(ending: Ending, corner: "tuple[tensor, ...]", how: Routing, COLUMNS: constexpr) -> tensor:
    """As a tree that halves the columns until they are a run."""
    outer, inner, top, left = corner
    if how.run < COLUMNS:
        low = inputs_of_runs(ending, corner, how, COLUMNS // 2)
        return low, inputs_of_runs(ending, (outer, inner, top, left + COLUMNS // 2), how, COLUMNS // 2)
    else:
        _, rows, columns = indices(COLUMNS, how)
        return load_inputs(ending.inputs, (outer, inner, top, left, rows, columns))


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
    exits: "tuple[Matrices, tuple[Boxes, ...]]",
    staging: tensor,
    corner: "tuple[tensor, ...]",
    lines_phase: tensor,
    how: Routing,
) -> None:
    """`inputs` count only if they were loaded first. `exits` are out as lines, and the outs as boxes."""
    outer, inner, top, left = corner
    width: constexpr = lanes[0].shape[1]
    if width > how.run:
        split = [halves(x) for x in lanes]
        for side in gl.static_range(2):
            moved = (outer, inner, top, left + side * width // 2)
            part = [x[side] for x in split]
            finish_band(
                part,
                inputs[side] if how.inputs_first else inputs,
                ending,
                EPILOGUE,
                exits,
                staging,
                moved,
                lines_phase,
                how,
            )
    else:
        held_rows, rows, columns = indices(width, how)
        at = (outer, inner, top, left, rows, columns)
        values = inputs if how.inputs_first else load_inputs(ending.inputs, at)
        sums = [gl.convert_layout(x, columns.type.layout, assert_trivial=True) for x in lanes]
        results = EPILOGUE(sums, ending.scalars, values)
        store_results(ending, results, at)
        for index in gl.static_range(len(exits[1])):
            _store_box(results[len(results) - len(exits[1]) + index], exits[1][index], staging, corner, how)
        if how.lines_out_bytes:
            lines_out.hand_over(
                own_memory.address(how.lines_out_bytes),
                lines_phase,
                lines.window(exits[0], outer, inner, top, left, how.out_by_rows),
                results[len(results) - 1].to(exits[0].pointer.dtype.element_ty),
                held_rows,
                columns,
                how.out_by_rows,
                how.interleaved,
            )
