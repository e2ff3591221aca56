"""The ways in which kernels/streaming.py can cut a contraction into panels and boxes."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.base import Algorithm, Knob
from anylt.backends.triton.arguments import HEADER_BYTES, OWN_ALIGNMENT
from anylt.backends.triton.boxes import PIECE_BYTES, Box, Spans
from anylt.backends.triton.tiling import Tile, ceil_div, needs_wide_indices
from anylt.device import Device
from anylt.dtypes import HALVES, ITEMSIZE
from anylt.modes import Mode, bytes_in, in_order_of, size_of
from anylt.request import Request
from anylt.spec import FULL_ALIGNMENT, LINE_BYTES, SECTOR_BYTES

NEEDS = frozenset({"wgmma", "dependent_launch"})
CHUNK, MOST_MODES = 16, 8
#: Each contraction is nearly a kernel of its own, which fewer bytes would not repay.
FEWEST_BYTES = 4 << 20
#: The three products that splitting leaves out could exceed the contract's bound on a shorter sum.
_SHALLOWEST_SPLIT = 8
_WIDTHS, _WARPS = (32, 64, 128), (4, 8)
#: What registers allow: of K in a step, of pieces that a thread copies then, and of a panel for each thread.
_DEEPEST_STEP, _MOST_COPIES, _MOST_OF_PANEL = {2: 128, 4: 96}, 16, 128
#: The result gains little from longer runs.
_LONG_RUN = 1024
#: From this length on, a run is worth a copy of its own.
_BULK_RUN = 2048
#: The share of shared memory that is left for spreading the boxes over the banks.
_PADDING = 0.1
#: A compute unit needs this much on its way from memory.
_BYTES_IN_FLIGHT, _MOST_STAGES = 64 << 10, 7
#: The system's part of each block's shared memory.
_SYSTEM_BYTES = 1024


class Stream(NamedTuple):
    request: Request
    #: Which factor streams: 0 or 1.
    x: int
    #: `k` is a step with its padding.
    tile: Tile
    rows: Spans
    columns: Spans
    depths: Spans
    #: The mode, if any, of which a box of results has more than a tile does.
    longer: Spans
    x_box: Box
    out_box: Box
    stages: int = 2

    @classmethod
    def of(cls, request: Request, x: int, tile: Tile, spans: tuple[Spans, ...], longer: Spans) -> "Stream":
        """`spans` are the rows, the columns and the depths."""
        (rows, columns, depths), specs = spans, request.specs

        def box(array: int, spans: Spans, grain: int = LINE_BYTES) -> Box:
            known = specs[array].alignment
            grain = grain if known == FULL_ALIGNMENT else math.gcd(grain, known)
            return Box.of(request.modes, spans, array, ITEMSIZE[specs[array].dtype], grain)

        x_box = box(x, rows | depths, box(x, rows | longer | depths).grain if longer else LINE_BYTES)
        return cls(request, x, tile, rows, columns, depths, longer, x_box, box(-1, rows | longer | columns))

    @property
    def splits(self) -> bool:
        return self.request.dtype == "float32"

    @property
    def steps(self) -> int:
        return count_of(self.depths)

    @property
    def turns(self) -> int:
        """The tiles in a box."""
        return math.prod(ceil_div(span, self.rows.get(mode, 1)) for mode, span in self.longer.items())

    @property
    def copies(self) -> int:
        return ceil_div(self.x_box.runs * ceil_div(self.x_box.room, PIECE_BYTES), 32 * self.tile.warps)

    @property
    def is_paired(self) -> bool:
        box = self.out_box
        first = [(mode, span % 2) for mode, span, _ in box.along[:1]]
        return box.grain >= 2 * box.itemsize and first == [(mode, 0) for mode in list(self.columns)[:1]] != []

    @property
    def in_bulk(self) -> bool:
        return self.out_box.run_bytes >= _BULK_RUN

    def walks(self) -> tuple[Spans, Spans]:
        """Through the panels, and through the boxes: each in the order of the larger array."""
        request, spans = self.request, self.rows | self.longer | self.columns
        larger = max((-1, self.x), key=lambda x: bytes_in(request.modes, request.specs, x))
        modes = [mode for mode in in_order_of(request.modes, larger) if mode.role != "k"]
        left = {mode: spans.get(mode, 1) for mode in modes if spans.get(mode, 1) < mode.length}
        return (
            {mode: span for mode, span in left.items() if mode.strides[1 - self.x]},
            {mode: span for mode, span in left.items() if not mode.strides[1 - self.x]},
        )

    def room(self, device: Device) -> int:
        """In shared memory, for the stages and the box of results."""
        panel = 2 * (1 + 2 * self.splits) * self.steps * self.tile.k * self.tile.n
        share = (device.shared_memory_bytes + _SYSTEM_BYTES) // self.tile.resident - _SYSTEM_BYTES
        return share - panel - 8 * self.out_box.runs - HEADER_BYTES - OWN_ALIGNMENT

    def plain_bytes(self) -> tuple[int, int]:
        """Of a stage and of the box of results, with no padding."""
        x, out = self.x_box, self.out_box
        return x.laid_out(x.room).nbytes, out.laid_out(out.run_bytes).nbytes

    def algorithm(self, waves: int) -> Algorithm:
        spans = {"rows": self.rows, "columns": self.columns, "box": self.longer}
        knobs: dict[str, Knob] = {name: "x".join(map(str, x.values())) for name, x in spans.items() if x}
        knobs |= {
            "tile": str(self.tile),
            "streamed": "ab"[self.x],
            "resident": self.tile.resident,
            "waves": waves,
        }
        return Algorithm("triton", "streaming", tuple(knobs.items()))


def count_of(walk: Spans) -> int:
    return math.prod(ceil_div(mode.length, span) for mode, span in walk.items())


def refusal(request: Request, features: frozenset[str]) -> str:
    epilogue, modes, constraints = request.epilogue, request.modes, request.constraints
    depth = size_of(mode for mode in modes if mode.role == "k")
    if missing := NEEDS - features:
        return f"the device lacks {', '.join(sorted(missing))}"
    if request.dtype not in (*HALVES, "float32") or request.epilogue_dtype != "float32":
        return "takes float16, bfloat16 and float32, with a result no wider than float32"
    if epilogue.lanes * len(epilogue.results) > 1 or epilogue.reductions or ITEMSIZE[request.out.dtype] == 1:
        return "takes one product, and stores one result of 16 or 32 bits"
    if constraints.compute_units or constraints.batch_invariant or constraints.precision == "ieee":
        return "keeps to none of compute_units, batch_invariant=True and precision='ieee'"
    if depth < (fewest := _SHALLOWEST_SPLIT if request.dtype == "float32" else 2):
        return f"takes sums of {fewest} terms or more"
    if sum(bytes_in(modes, request.specs, x) for x in (0, 1, -1)) < FEWEST_BYTES:
        return f"takes {FEWEST_BYTES >> 20} MiB of operands or more"
    return ""


class _Cutter:
    """For one choice of the factor that streams."""

    def __init__(self, request: Request, x: int, device: Device) -> None:
        self.request, self.x, self.device, self.size = request, x, device, ITEMSIZE[request.dtype]
        kept = [mode for mode in request.modes if mode.role != "k"]
        self.down = [mode for mode in kept if not mode.strides[1 - x]]
        self.across = in_order_of(
            (mode for mode in kept if mode not in self.down and not mode.strides[x]), -1
        )
        self.summed = in_order_of((mode for mode in request.modes if mode.role == "k"), x)

    def _span(self, mode: Mode, most: int) -> int:
        """The least that cuts the mode into as few parts. They start on sectors or on pieces, if they can."""
        if most >= mode.length:
            return mode.length
        steps = mode.strides[-1] * ITEMSIZE[self.request.out.dtype], (mode.strides[self.x] == 1) * self.size
        unit = math.gcd(
            SECTOR_BYTES // math.gcd(SECTOR_BYTES, *(x * (abs(x) < LINE_BYTES) for x in steps)), mode.length
        )
        while unit > most:
            unit //= 2
        return ceil_div(ceil_div(mode.length, ceil_div(mode.length, most // unit * unit)), unit) * unit

    def _filled(self, modes: list[Mode], most: int, spans: Spans) -> Spans:
        spans = dict(spans)
        for mode in modes:
            if mode not in spans and (span := self._span(mode, most // math.prod(spans.values()))) > 1:
                spans[mode] = span
        return spans

    def _depths(self) -> Iterator[Spans]:
        """Only the slowest summed mode is cut into steps."""
        *inner, last = self.summed
        room = _DEEPEST_STEP[self.size] // size_of(inner)
        for span in {
            self._span(last, each) for each in (room, room // 2)[: 1 + (room < last.length)] if each
        }:
            yield {mode: mode.length for mode in inner} | {last: span}

    def _rows(self, height: int) -> Iterator[Spans]:
        by_x, by_out = in_order_of(self.down, self.x), in_order_of(self.down, -1)
        choices = [self._filled(by_out, height, {})]
        if by_x != by_out:
            choices += (self._filled(by_out, height, self._filled(by_x, height >> i, {})) for i in range(4))
        distinct = {frozenset(spans.items()): spans for spans in choices}.values()
        yield from (spans for spans in distinct if 2 * math.prod(spans.values()) > height)

    def plain_streams(self) -> Iterator[Stream]:
        for depths, warps, width in itertools.product(self._depths(), _WARPS, _WIDTHS):
            tile = Tile(16 * warps, width, ceil_div(math.prod(depths.values()), CHUNK) * CHUNK, warps)
            columns = self._filled(self.across, width, {})
            is_filled = width == _WIDTHS[0] or 2 * math.prod(columns.values()) > width
            if is_filled and count_of(depths) * tile.k * width <= _MOST_OF_PANEL * 32 * warps:
                for rows in self._rows(tile.m):
                    yield Stream.of(self.request, self.x, tile, (rows, columns, depths), {})

    def fitted(self, plain: Stream) -> Iterator[Stream]:
        """For each number of resident blocks, with the longest box that leaves room for three stages."""
        spans, out, stage = plain.rows | plain.columns, plain.out_box, plain.plain_bytes()[0]
        mode = next((x for x in in_order_of(self.request.modes, -1) if spans.get(x, 1) < x.length), None)
        for resident in range(_most_resident(plain), 0, -1)[:3]:
            stream = plain._replace(tile=plain.tile._replace(resident=resident))
            if mode in self.down and mode is not None:
                span, room = spans.get(mode, 1), int(stream.room(self.device) * (1 - _PADDING)) - 3 * stage
                most = min(
                    room * span // (out.runs * out.run_bytes), ceil_div(_LONG_RUN, out.run_bytes) * span
                )
                if most > span and (length := self._span(mode, most)) > span:
                    stream = Stream.of(self.request, self.x, stream.tile, plain[3:6], {mode: length})
            stage_bytes, results = stream.plain_bytes()
            stages = (int(stream.room(self.device) * (1 - _PADDING)) - results) // stage_bytes
            wanted = max(ceil_div(_BYTES_IN_FLIGHT, resident * stage_bytes) + 1, 3)
            if stages >= 2 and _fits_registers(stream):
                yield stream._replace(stages=min(stages, wanted, _MOST_STAGES))


def _most_resident(stream: Stream) -> int:
    tile = stream.tile
    sums = tile.n // 2 * (1 + stream.splits * (1 + (stream.steps > 1)))
    places = tile.n // (8 if stream.is_paired else 4) + tile.k // 4 + 2 * stream.copies
    registers = 32 + sums + places + (min(tile.k, 48) * 3 // 4 if stream.splits else tile.k // 4)
    return min(512 // (tile.warps // 4 * (registers + -registers % 8)), 4) * (registers < 256)


def _fits_registers(stream: Stream) -> bool:
    walks, lengths = stream.walks(), (mode.length for mode in stream.request.modes)
    groups = (stream.rows, stream.columns, stream.depths, stream.x_box.across, stream.out_box.across)
    counts = 2 * math.prod(map(count_of, walks)), stream.x_box.reach, stream.out_box.reach, 2 * max(lengths)
    return (
        not needs_wide_indices(*counts)
        and max(map(len, groups)) <= MOST_MODES
        and stream.copies <= _MOST_COPIES
    )


def streams(request: Request, device: Device) -> Iterator[Stream]:
    """For a request that has no `refusal`."""
    for x in range(2):
        cutter = _Cutter(request, x, device)
        for plain in cutter.plain_streams():
            if plain.copies <= _MOST_COPIES:
                yield from cutter.fitted(plain)
