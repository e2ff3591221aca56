"""How long the streaming kernel takes, in microseconds. `calibration/` fits the constants."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

from anylt.backends.triton.boxes import PIECE_BYTES
from anylt.backends.triton.burden import work_of
from anylt.backends.triton.streams import Stream, count_of
from anylt.backends.triton.tiling import Tile, ceil_div
from anylt.cost import CONSTANTS, Rates, overlapped
from anylt.modes import bytes_in
from anylt.spec import LINE_BYTES, SECTOR_BYTES

#: In instructions for each element.
_GELU, _INPUT = 14, 8
_WAVES = (1, 2, 4)


class Fit(NamedTuple):
    launch: float
    #: Before a block's first step: a fixed time, and one for each element of its panel.
    setup: float
    panel: float
    #: A warp's cycles: for a step, and in it for each element that a thread gathers and each piece that it copies.
    step: float
    gathering: float
    copying: float
    #: For each of a thread's results, if it is stored alone or in a pair.
    scattering: float
    pairing: float
    #: For a box, for each piece that a thread stores, for each run in bulk, and for each round of the ends of runs.
    box: float
    draining: float
    bulk_store: float
    ending: float
    #: How much longer all that takes in a block that runs alone.
    stalling: float
    #: The cycles of a thread's multiply-add on the matrix units.
    multiplying: float
    #: The cycles for which a block waits in a step and in a box, and for a load.
    step_wait: float
    box_wait: float
    latency: float
    #: The same for each sector of a box that leaves.
    leaving: float
    #: A compute unit's cycles for a sector and for a line that is read, and for those that are written.
    sector_in: float
    line_in: float
    sector_out: float
    line_out: float
    #: The share of those two that is left in bulk.
    in_bulk: float
    #: The shares of the memory's rate in reading and in writing.
    reading: float
    writing: float
    #: The bytes that each run costs besides; and those for a sector, and a line, that is only partly written.
    run_in: float
    run_out: float
    partial_sector: float
    partial_line: float
    #: What is lost at the end of a single wave, since blocks do not all run at one speed.
    unevenness: float
    #: How the parts overlap.
    sharpness: float


class Load(NamedTuple):
    """What a stream does, whatever the constants. Counts are for one box."""

    family: str
    tile: Tile
    panels: int
    boxes: int
    steps: int
    turns: int
    stages: int
    copies: int
    is_paired: bool
    epilogue: float
    pieces: int
    bulk_stores: int
    ends: int
    #: Runs, and the sectors and lines that they touch: of the operand, and of the result.
    read: tuple[float, float, float]
    written: tuple[float, float, float]
    #: In all: the bytes of the operand, of what else is read, and of the result.
    nbytes: tuple[int, int, int]
    run_bytes: tuple[int, int]

    @classmethod
    def of(cls, stream: Stream) -> "Load":
        request, x, out, threads = stream.request, stream.x_box, stream.out_box, 32 * stream.tile.warps
        sizes = [bytes_in(request.modes, request.specs, at) for at in range(len(request.specs))]
        (panels, boxes), steps = map(count_of, stream.walks()), stream.steps * stream.turns
        read, written = (
            (n, n * box.touched(SECTOR_BYTES), n * box.touched(LINE_BYTES))
            for box, n in ((x, steps * x.runs), (out, out.runs))
        )
        has_ends = (out.grain | out.run_bytes) % SECTOR_BYTES > 0
        return cls(
            "streaming_split" if stream.splits else "streaming",
            stream.tile,
            panels,
            boxes,
            steps,
            stream.turns,
            stream.stages,
            stream.copies,
            stream.is_paired,
            _GELU * work_of(request.epilogue) + _INPUT * len(request.epilogue.inputs),
            0 if stream.in_bulk else ceil_div(out.runs * (out.run_bytes // PIECE_BYTES), threads),
            stream.in_bulk * ceil_div(out.runs, stream.tile.warps),
            has_ends * ceil_div(out.runs * 2 * SECTOR_BYTES // out.end_bytes, threads),
            read,
            written,
            (sizes[stream.x], sum(sizes[:-1]) - sizes[stream.x], sizes[-1]),
            (x.run_bytes, out.run_bytes),
        )

    def shares(self, units: int) -> Iterator[tuple[int, int]]:
        """Each number of waves that is worth weighing, with how many blocks then share a panel."""
        parts = {
            min(max(n * units * self.tile.resident // self.panels, 1), self.boxes): n for n in _WAVES[::-1]
        }
        return ((waves, count) for count, waves in parts.items())


def microseconds(load: Load, parts: int, rates: Rates) -> float:
    fit, tile, steps = Fit(**CONSTANTS[load.family]), load.tile, load.steps
    issuing = steps * (fit.step + fit.gathering * tile.k / 2 + fit.copying * load.copies) + fit.box
    issuing += load.turns * tile.n / 2 * ((fit.pairing if load.is_paired else fit.scattering) + load.epilogue)
    issuing += fit.draining * load.pieces + fit.bulk_store * load.bulk_stores + fit.ending * load.ends
    multiplying = steps * tile.n * tile.k / 2 * fit.multiplying
    alone = issuing * fit.stalling * (tile.warps / 4) ** 0.5 + multiplying * tile.warps / 4 + fit.box_wait
    # In bulk, a box leaves while the next one's first tile is multiplied.
    alone += fit.leaving * load.written[1] * (1 - bool(load.bulk_stores) / load.turns)
    alone = overlapped(alone + steps * fit.step_wait, steps * fit.latency / (load.stages - 1), 2)
    moving = fit.sector_in * load.read[1] + fit.line_in * load.read[2]
    moving += (fit.sector_out * load.written[1] + fit.line_out * load.written[2]) * (
        fit.in_bulk if load.bulk_stores else 1
    )

    (x_bytes, other_bytes, out_bytes), (x_run, out_run), (runs, sectors, lines) = (
        load.nbytes,
        load.run_bytes,
        load.written,
    )
    extra = fit.run_out * runs + fit.partial_sector * (sectors - runs * out_run / SECTOR_BYTES)
    extra += fit.partial_line * (lines - runs * out_run / LINE_BYTES)
    nbytes = (x_bytes * (1 + fit.run_in / x_run) + other_bytes) / fit.reading
    memory = 1e6 * (nbytes + (out_bytes + extra * load.panels * load.boxes) / fit.writing) / rates.memory

    blocks = ceil_div(load.panels * parts, rates.units)
    waves, each = ceil_div(blocks, tile.resident), 1e6 * ceil_div(load.boxes, parts) / rates.clock
    busy = (issuing * tile.warps / 4, multiplying * tile.warps / 4, moving)
    times = (*(blocks * each * cycles for cycles in busy), waves * each * alone, memory)
    fixed = fit.launch + waves * fit.setup + blocks * fit.panel * steps / load.turns * tile.k * tile.n
    return fixed + (1 + fit.unevenness / waves) * reduce(partial(overlapped, sharpness=fit.sharpness), times)
