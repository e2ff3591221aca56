"""How long the streaming kernel takes, in microseconds. `calibration/` fits the constants."""

from functools import partial, reduce
from typing import NamedTuple

from anylt.backends.triton.burden import work_of
from anylt.backends.triton.streams import Stream, count_of
from anylt.backends.triton.tiling import ceil_div
from anylt.cost import CONSTANTS, Rates, overlapped
from anylt.modes import bytes_in

_SECTOR_BYTES, _LINE_BYTES = 32, 128


class Fit(NamedTuple):
    launch: float
    #: Before a block's first step: a fixed time, and one for each element of its panel.
    setup: float
    panel: float
    #: A warp's cycles: for a step, and in it for each element that a thread gathers and each piece that it copies.
    step: float
    gathering: float
    copying: float
    #: For each of a thread's results, if it is stored alone or in a pair; and for a GELU, or an input.
    scattering: float
    pairing: float
    activation: float
    input: float
    #: For a box, for each piece that a thread stores, and for each round of the ends of runs.
    box: float
    draining: float
    edge: float
    #: The cycles for which a block waits in a step and in a box, if nothing else runs; and for a load.
    step_wait: float
    box_wait: float
    latency: float
    #: A compute unit's cycles for a sector and for a line that is read, for those that are written, and for a part of one.
    sector_in: float
    line_in: float
    sector_out: float
    line_out: float
    partial_out: float
    #: The shares of the memory's rate in reading and in writing, and the bytes that each run costs besides.
    reading: float
    writing: float
    run_in: float
    run_out: float
    sharpness: float


def microseconds(stream: Stream, rates: Rates) -> tuple[float, int]:
    """With the number of blocks that should share a panel."""
    fit, tile = Fit(**CONSTANTS["streaming_split" if stream.splits else "streaming"]), stream.tile
    request, x, out, threads = stream.request, stream.x_box, stream.out_box, 32 * stream.tile.warps
    (panels, boxes), steps = map(count_of, stream.walks()), stream.steps * stream.turns

    each_result = (fit.pairing if stream.is_paired else fit.scattering) + fit.activation * work_of(
        request.epilogue
    )
    issuing = steps * (fit.step + fit.gathering * tile.k / 2 + fit.copying * stream.copies) + fit.box
    issuing += stream.turns * tile.n / 2 * (each_result + fit.input * len(request.epilogue.inputs))
    issuing += fit.draining * ceil_div(out.runs * (out.run_bytes // stream.piece_bytes), threads)
    issuing += fit.edge * stream.is_ragged * ceil_div(out.runs * _SECTOR_BYTES // out.itemsize, threads)
    alone = issuing + steps * max(fit.step_wait, fit.latency / (stream.stages - 1)) + fit.box_wait

    sectors = out.touched(_SECTOR_BYTES)
    moving = (
        steps * x.runs * (fit.sector_in * x.touched(_SECTOR_BYTES) + fit.line_in * x.touched(_LINE_BYTES))
    )
    moving += out.runs * (fit.sector_out * sectors + fit.line_out * out.touched(_LINE_BYTES))
    moving += out.runs * fit.partial_out * (sectors - out.run_bytes / _SECTOR_BYTES)

    x_bytes, w_bytes, *others = (
        bytes_in(request.modes, request.specs, at)
        for at in (stream.x, 1 - stream.x, *range(2, len(request.specs)))
    )
    read = x_bytes * (1 + fit.run_in / x.run_bytes) + w_bytes + sum(others[:-1])
    memory = (
        1e6
        * (read / fit.reading + others[-1] * (1 + fit.run_out / out.run_bytes) / fit.writing)
        / rates.memory
    )
    joined = partial(overlapped, sharpness=fit.sharpness)

    def total(parts: int) -> float:
        blocks = ceil_div(panels * parts, rates.units)
        waves, each = ceil_div(blocks, tile.resident), 1e6 * ceil_div(boxes, parts) / rates.clock
        times = (
            blocks * each * issuing * tile.warps / 4,
            blocks * each * moving,
            waves * each * alone,
            memory,
        )
        return (
            fit.launch
            + waves * fit.setup
            + blocks * fit.panel * stream.steps * tile.k * tile.n
            + reduce(joined, times)
        )

    slots = rates.units * tile.resident
    return min(
        (total(parts), parts)
        for parts in {min(max(waves * slots // panels, 1), boxes) for waves in (1, 2, 3)}
    )
