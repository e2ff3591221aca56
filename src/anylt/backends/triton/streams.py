"""The ways in which kernels/streaming.py can cut a contraction into panels and boxes."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.base import Algorithm
from anylt.backends.triton.arguments import HEADER_BYTES, OWN_ALIGNMENT
from anylt.backends.triton.boxes import MOST_PADDING, Box, Spans
from anylt.backends.triton.tiling import Tile, ceil_div, needs_wide_indices
from anylt.device import Device
from anylt.dtypes import HALVES, ITEMSIZE
from anylt.modes import Mode, bytes_in, in_order_of, size_of
from anylt.request import Request
from anylt.spec import FULL_ALIGNMENT, alignment_of

NEEDS = frozenset({"wgmma", "dependent_launch"})
CHUNK, MOST_MODES = 16, 8
#: Each contraction is nearly a kernel of its own, which fewer bytes would not repay.
FEWEST_BYTES = 4 << 20
#: The three products that splitting leaves out could exceed the contract's bound on a shorter sum.
_SHALLOWEST_SPLIT = 8
_WIDTHS, _WARPS = (32, 64, 128), (4, 8)
#: What registers allow: of K in a step, of pieces that a thread copies then, and of a panel's elements for each thread.
_DEEPEST_STEP, _MOST_COPIES, _MOST_OF_PANEL = {2: 128, 4: 96}, 16, 128
#: A run this long is stored in whole pieces even if it is misaligned.
_LONG_RUN = 256
_MOST_STAGES, _RESERVED_BYTES = 4, 1024 + HEADER_BYTES + OWN_ALIGNMENT


class Stream(NamedTuple):
    request: Request
    #: Which factor streams: 0 or 1.
    x: int
    #: `k` is a step with its padding.
    tile: Tile
    rows: Spans
    columns: Spans
    depths: Spans
    #: The box of results is `turns` tiles long in this mode.
    turning: Mode | None
    turns: int
    x_box: Box
    out_box: Box
    stages: int = 2

    @property
    def splits(self) -> bool:
        return self.request.dtype == "float32"

    @property
    def steps(self) -> int:
        return math.prod(ceil_div(mode.length, span) for mode, span in self.depths.items())

    @property
    def copies(self) -> int:
        return ceil_div(self.x_box.runs * self.x_box.most_pieces, 32 * self.tile.warps)

    @property
    def piece_bytes(self) -> int:
        """Of the result."""
        box = self.out_box
        return FULL_ALIGNMENT if box.run_bytes >= _LONG_RUN else alignment_of(box.alignment, box.run_bytes)

    @property
    def is_ragged(self) -> bool:
        return self.piece_bytes > alignment_of(self.out_box.alignment, self.out_box.run_bytes)

    @property
    def is_paired(self) -> bool:
        box = self.out_box
        first = [(mode, span % 2) for mode, span, _ in box.along[:1]]
        return (
            box.alignment >= 2 * box.itemsize
            and first == [(mode, 0) for mode in list(self.columns)[:1]] != []
        )

    @property
    def x_room(self) -> int:
        """For a run, so that no piece holds parts of two."""
        return self.x_box.run_bytes + FULL_ALIGNMENT - self.x_box.alignment

    def walks(self) -> tuple[Spans, Spans]:
        """Through the panels, and through the boxes: each in the order of the largest array."""
        request, spans = self.request, _box_spans(self.rows, self.turning, self.turns) | self.columns
        largest = max((-1, self.x), key=lambda x: bytes_in(request.modes, request.specs, x))
        modes = [mode for mode in in_order_of(request.modes, largest) if mode.role != "k"]
        left = {mode: spans.get(mode, 1) for mode in modes if spans.get(mode, 1) < mode.length}
        return (
            {mode: span for mode, span in left.items() if mode.strides[1 - self.x]},
            {mode: span for mode, span in left.items() if not mode.strides[1 - self.x]},
        )

    def plain_bytes(self) -> tuple[int, int, int]:
        """In shared memory and with no padding: of a stage, of the results, and of all else."""
        x, out = self.x_box, self.out_box
        panel = 2 * (1 + 2 * self.splits) * self.steps * self.tile.k * self.tile.n
        return (
            x.laid_out(FULL_ALIGNMENT, self.x_room, range(len(x.across)))[1],
            out.laid_out(self.piece_bytes, out.run_bytes, range(len(out.across)))[1],
            panel + 8 * out.runs + _RESERVED_BYTES,
        )

    def algorithm(self) -> Algorithm:
        knobs = {
            "tile": str(self.tile),
            "streamed": "ab"[self.x],
            "rows": "x".join(map(str, self.rows.values())),
            "columns": "x".join(map(str, self.columns.values())),
            "turns": self.turns,
            "resident": self.tile.resident,
        }
        return Algorithm("triton", "streaming", tuple(knobs.items()))  # type: ignore[arg-type]


def count_of(walk: Spans) -> int:
    return math.prod(ceil_div(mode.length, span) for mode, span in walk.items())


def _box_spans(rows: Spans, turning: Mode | None, turns: int) -> Spans:
    return rows | {turning: rows.get(turning, 1) * turns} if turning else rows


def _balanced(mode: Mode, most: int, unit: int = 1) -> int:
    """The least span that cuts the mode into as few parts. Those of a line start on whole pieces, if they can."""
    if most >= mode.length:
        return mode.length
    unit = unit if 1 in mode.strides and mode.length % unit == 0 and most >= unit else 1
    return ceil_div(ceil_div(mode.length, ceil_div(mode.length, most // unit * unit)), unit) * unit


def _filled(modes: list[Mode], most: int, unit: int, spans: Spans) -> Spans:
    spans = dict(spans)
    for mode in modes:
        if mode not in spans and (span := _balanced(mode, most // math.prod(spans.values()), unit)) > 1:
            spans[mode] = span
    return spans


def _depth_choices(modes: list[Mode], most: int, unit: int) -> Iterator[Spans]:
    """Only the slowest summed mode is cut into steps."""
    *inner, last = modes
    room = most // size_of(inner)
    for span in dict.fromkeys(_balanced(last, each, unit) for each in (room, room // 2) if each):
        if span == last.length or room < last.length:
            yield {mode: mode.length for mode in inner} | {last: span}


def _row_choices(modes: list[Mode], x: int, height: int, unit: int) -> Iterator[Spans]:
    by_x, by_out = in_order_of(modes, x), in_order_of(modes, -1)
    choices = [_filled(by_out, height, unit, {})]
    if by_x != by_out:
        choices.append(_filled(by_x, height, unit, {}))
        choices += (
            _filled(by_out, height, unit, _filled(by_x, height >> shift, unit, {})) for shift in range(3)
        )
    yield from {tuple(sorted(spans.items())): spans for spans in reversed(choices)}.values()


def refusal(request: Request, features: frozenset[str]) -> str:
    epilogue, modes = request.epilogue, request.modes
    depth = size_of(mode for mode in modes if mode.role == "k")
    if missing := NEEDS - features:
        return f"the device lacks {', '.join(sorted(missing))}"
    if request.dtype not in (*HALVES, "float32") or request.epilogue_dtype != "float32":
        return "takes float16, bfloat16 and float32, with a result no wider than float32"
    if (
        epilogue.lanes > 1
        or len(epilogue.results) > 1
        or epilogue.reductions
        or ITEMSIZE[request.out.dtype] == 1
    ):
        return "takes one product, and stores one result of floats"
    if request.constraints.compute_units or request.constraints.batch_invariant:
        return "it keeps to neither compute_units nor batch_invariant=True"
    if depth == 1 or (
        request.dtype == "float32" and (depth < _SHALLOWEST_SPLIT or request.constraints.precision == "ieee")
    ):
        return f"it needs a sum; one of float32 is split, which takes {_SHALLOWEST_SPLIT} terms, and no precision='ieee'"
    if sum(bytes_in(modes, request.specs, x) for x in (0, 1, -1)) < FEWEST_BYTES:
        return f"takes {FEWEST_BYTES >> 20} MiB of operands or more"
    return ""


def _tiles(request: Request, x: int) -> Iterator[tuple[Tile, Spans, Spans, Spans]]:
    """With their rows, columns and depths."""
    size, modes = ITEMSIZE[request.dtype], request.modes
    unit, kept = FULL_ALIGNMENT // size, [mode for mode in modes if mode.role != "k"]
    summed = in_order_of((mode for mode in modes if mode.role == "k"), x)
    down = [mode for mode in kept if not mode.strides[1 - x]]
    across = in_order_of((mode for mode in kept if mode.strides[1 - x] and not mode.strides[x]), -1)
    for depths, warps, width in itertools.product(
        _depth_choices(summed, _DEEPEST_STEP[size], unit), _WARPS, _WIDTHS
    ):
        tile = Tile(16 * warps, width, ceil_div(math.prod(depths.values()), CHUNK) * CHUNK, warps)
        columns, steps = _filled(across, width, unit, {}), count_of(depths)
        if steps * tile.k * width > _MOST_OF_PANEL * 32 * warps or (
            size == 4 and width == 128 and (steps > 1 or tile.k > 32)
        ):
            continue
        if width == _WIDTHS[0] or 2 * math.prod(columns.values()) > width:
            yield from (
                (tile, rows, columns, depths)
                for rows in _row_choices(down, x, tile.m, unit)
                if 2 * math.prod(rows.values()) > tile.m
            )


def _most_resident(stream: Stream) -> int:
    """By registers."""
    tile = stream.tile
    sums = tile.n // 2 * (1 + stream.splits * (1 + (stream.steps > 1)))
    registers = 56 + sums + tile.n // 4 + tile.k // 2 + 2 * stream.copies + 24 * stream.splits
    return min(512 // (tile.warps // 4 * min(registers, 255)), 4)


def streams(request: Request, device: Device) -> Iterator[Stream]:
    """For a request that has no `refusal`."""
    modes, out, unit = request.modes, request.out, FULL_ALIGNMENT // ITEMSIZE[request.out.dtype]
    for x, spec in enumerate(request.specs[:2]):
        for tile, rows, columns, depths in _tiles(request, x):
            x_box = Box.of(modes, rows | depths, x, ITEMSIZE[spec.dtype], spec.alignment)

            def turned(turning: Mode | None, turns: int) -> Stream:
                out_box = Box.of(
                    modes, _box_spans(rows, turning, turns) | columns, -1, ITEMSIZE[out.dtype], out.alignment
                )  # noqa: B023
                # The last box of a longer span may start elsewhere.
                own = Box.of(
                    modes, _box_spans(rows, turning, turns) | depths, x, x_box.itemsize, x_box.alignment
                )  # noqa: B023
                return Stream(
                    request,
                    x,
                    tile,
                    rows,
                    columns,
                    depths,
                    turning,
                    turns,
                    x_box._replace(alignment=own.alignment),
                    out_box,
                )  # noqa: B023

            plain = turned(None, 1)
            if plain.copies > _MOST_COPIES:
                continue
            spans = rows | columns
            unfinished = (mode for mode in in_order_of(modes, -1) if spans.get(mode, 1) < mode.length)
            turning = next(
                (
                    mode
                    for mode in itertools.islice(unfinished, 1)
                    if mode.role != "k" and not mode.strides[1 - x]
                ),
                None,
            )
            stage, results, fixed = plain.plain_bytes()
            for resident in range(_most_resident(plain), 0, -1)[:3]:
                room, stream = (device.shared_memory_bytes + 1024) // resident - fixed, plain
                if turning and plain.out_box.run_bytes < _LONG_RUN:
                    span, each = rows.get(turning, 1), plain.out_box.runs * plain.out_box.run_bytes
                    most = min(
                        int((room - 3 * stage) / MOST_PADDING) // each,
                        ceil_div(2 * _LONG_RUN, plain.out_box.run_bytes),
                    )
                    turns = min(
                        ceil_div(_balanced(turning, max(most, 1) * span, unit), span), turning.length // span
                    )
                    stream = turned(turning, turns)
                stage_bytes, results, fixed_now = stream.plain_bytes()
                stages = min((room + fixed - fixed_now - results) // stage_bytes, _MOST_STAGES)
                if stages >= 2 and _fits_indices(stream):
                    yield stream._replace(tile=tile._replace(resident=resident), stages=stages)


def _fits_indices(stream: Stream) -> bool:
    walks, lengths = stream.walks(), (mode.length for mode in stream.request.modes)
    groups = (stream.rows, stream.columns, stream.depths, stream.x_box.across, stream.out_box.across)
    counts = 2 * math.prod(map(count_of, walks)), stream.x_box.reach, stream.out_box.reach, 2 * max(lengths)
    return (
        not needs_wide_indices(*counts)
        and max(map(len, groups)) <= MOST_MODES
        and stream.copies <= _MOST_COPIES
    )
