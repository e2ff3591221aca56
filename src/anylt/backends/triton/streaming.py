"""The host side of kernels/streaming.py."""

import math
from collections.abc import Iterable

from anylt.backends.triton.arguments import (
    HEADER_BYTES,
    OWN_ALIGNMENT,
    Divisor,
    Held,
    Integer,
    Launch,
    Matrices,
    Modes,
    Streaming,
    Trail,
    Walk,
)
from anylt.backends.triton.boxes import PIECE_BYTES, Box, Layout, Spans
from anylt.backends.triton.hopper import registers_at_launch
from anylt.backends.triton.stored import Form, Stored, stride_and_modes
from anylt.backends.triton.streams import CHUNK, MOST_MODES, Stream, count_of
from anylt.backends.triton.tiling import ceil_div, ending_arguments, terms_of
from anylt.device import Device
from anylt.modes import in_order_of
from anylt.problem import Group, Operand
from anylt.spec import SECTOR_BYTES

#: Groups are padded to this many modes, or else to the most, so that contractions share kernels.
_FEW_MODES = 3
_MOST_REGISTERS = 255


def _padded(steps: Iterable[tuple[int, int]]) -> Group:
    group = tuple(steps)
    return group + ((1, 0),) * ((_FEW_MODES if len(group) <= _FEW_MODES else MOST_MODES) - len(group))


def _places(steps: Iterable[tuple[int, int]]) -> tuple[Integer, Modes]:
    return stride_and_modes(_padded(steps), False)


def _matrices(stream: Stream, array: int, rows: Spans, columns: Spans) -> Matrices:
    """Of one tile, whose corner's offset is given as the outer batch index; for the panel, as the inner."""
    spec = stream.request.specs[array]
    groups = tuple(_padded((span, mode.strides[array]) for mode, span in x.items()) for x in (rows, columns))
    operand = Operand(spec.dtype, (), 2, 2, spec.alignment, groups=groups)
    sides = math.prod(rows.values()), math.prod(columns.values())
    x = Stored(operand, *sides, Form(spec.dtype, True), array).matrices(False, vectorised=False)
    return x._replace(inner=1) if array == 1 - stream.x else x._replace(outer=1)


def _walk(spans: Spans) -> Walk:
    counts = [ceil_div(mode.length, span) for mode, span in spans.items()]
    lasts = (mode.length - span for mode, span in spans.items())
    return Walk(
        tuple(map(Divisor.of, counts)), *(tuple(map(Integer, x)) for x in (counts, spans.values(), lasts))
    )


def _held(box: Box, layout: Layout, pieces: int, rows: Spans, columns: Spans, longer: Spans) -> Held:
    strides = layout.strides
    return Held(
        Integer(layout.nbytes),
        Integer(box.runs),
        Integer(box.run_bytes),
        Integer(math.gcd(box.grain, box.run_bytes)),
        Integer(pieces),
        Divisor.of(max(pieces, 1)),
        _places((span, stride) for _, span, stride in box.across),
        _places((span, strides[mode]) for mode, span, _ in box.across),
        _places((span, strides.get(mode, 0)) for mode, span in rows.items()),
        _places((span, strides.get(mode, 0)) for mode, span in columns.items()),
        Integer(sum(strides[mode] for mode in longer)),
    )


def _layouts(stream: Stream, device: Device) -> tuple[float, Spans, Layout, Layout]:
    """The fewest trips to shared memory, with the order of the rows and the two boxes' layouts that give them."""
    (stage, results), room, found = stream.plain_bytes(), stream.room(device), []
    for array in (stream.x, -1):
        rows = {mode: stream.rows[mode] for mode in in_order_of(stream.rows, array)}
        reading, x = stream.x_box.spread(
            stream.x_box.room, rows, stream.depths, room * stage // (stream.stages * stage + results)
        )
        writing, out = stream.out_box.spread(
            stream.out_box.run_bytes, rows, stream.columns, room - stream.stages * x.nbytes
        )
        found.append((reading * stream.steps * stream.tile.k + writing * stream.tile.n, rows, x, out))
    return min(found, key=lambda entry: entry[0])


def launch(stream: Stream, parts: int, device: Device) -> Launch:
    """`parts` blocks share each panel's boxes."""
    request, tile, x, w, out_box = stream.request, stream.tile, stream.x, 1 - stream.x, stream.out_box
    _, rows, x_layout, out_layout = _layouts(stream, device)
    walks, depth = stream.walks(), math.prod(stream.depths.values())
    summed, others = {mode: mode.length for mode in stream.depths}, range(2, len(request.specs))
    turn = math.prod(rows.get(mode, 1) for mode in stream.longer)
    counts = count_of(walks[1]), parts, stream.turns, depth, turn, math.prod(stream.longer.values()) - turn

    def trail(array: int) -> Trail:
        panels, boxes = (tuple(Integer(mode.strides[array], True) for mode in walk) for walk in walks)
        return Trail(panels, boxes, Integer(sum(mode.strides[array] for mode in stream.longer), True))

    *inputs, out = (_matrices(stream, array, rows, stream.columns) for array in others)
    pieces = out_box.run_bytes // SECTOR_BYTES * 2
    lanes = 2 * SECTOR_BYTES // out_box.end_bytes if stream.in_bulk else pieces
    rounds = ceil_div(out_box.runs * lanes, 32 * tile.warps)
    arguments = {
        "x": _matrices(stream, x, rows, summed),
        "w": _matrices(stream, w, summed, stream.columns),
        **ending_arguments(request.problem, tuple(inputs), (), (out,)),
        "walks": tuple(map(_walk, walks)),
        "trails": tuple(map(trail, (x, w, *others))),
        "counts": tuple(map(Integer, counts)),
        "x_box": _held(
            stream.x_box, x_layout, ceil_div(stream.x_box.room, PIECE_BYTES), rows, stream.depths, {}
        ),
        "out_box": _held(out_box, out_layout, pieces, rows, stream.columns, stream.longer),
        "how": Streaming(
            stages=stream.stages,
            steps=stream.steps,
            chunks=tile.k // CHUNK,
            full_chunks=depth // CHUNK * (stream.steps * depth == request.problem.k),
            copies=stream.copies,
            w_along_k=in_order_of(request.modes, w)[0] not in list(stream.columns)[:1],
            paired=stream.is_paired,
            end_bytes=out_box.end_bytes,
            drains=min((4, 2, 1), key=lambda count: ceil_div(rounds, count) * (count + 1)),
            in_bulk=stream.in_bulk,
        ),
        "BLOCK_N": tile.n,
    }
    options = {
        "num_warps": tile.warps,
        "maxnreg": min(registers_at_launch(tile.warps // 4, tile), _MOST_REGISTERS),
    }
    own = (
        stream.stages * x_layout.nbytes + out_layout.nbytes + 8 * out_box.runs + HEADER_BYTES + OWN_ALIGNMENT
    )
    name = "_".join(("anylt_streaming", request.dtype, str(tile), *terms_of(request.epilogue)))
    return Launch("streaming", name, arguments, count_of(walks[0]) * parts, options, own)
