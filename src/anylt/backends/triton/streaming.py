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
from anylt.backends.triton.boxes import MOST_PADDING, Box, Spans
from anylt.backends.triton.stored import Form, Stored, modes_argument
from anylt.backends.triton.streams import CHUNK, MOST_MODES, Stream, count_of
from anylt.backends.triton.tiling import ceil_div, ending_arguments, terms_of
from anylt.device import Device
from anylt.modes import Mode, in_order_of
from anylt.problem import Group, Operand
from anylt.spec import FULL_ALIGNMENT

#: Groups are padded to this many modes, or else to the most, so that contractions share kernels.
_FEW_MODES = 3


def _padded(steps: Iterable[tuple[int, int]]) -> Group:
    group = tuple(steps)
    return group + ((1, 0),) * ((_FEW_MODES if len(group) <= _FEW_MODES else MOST_MODES) - len(group))


def _places(steps: Iterable[tuple[int, int]]) -> tuple[Integer, Modes]:
    group = _padded(steps)
    return Integer(group[0][1], True), modes_argument(group, False)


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


def _held(
    box: Box, layout: tuple[Spans, int], pieces: int, rows: Spans, columns: Spans, turn: int = 0
) -> Held:
    strides, nbytes = layout
    return Held(
        *map(Integer, (nbytes, box.runs, box.run_bytes, pieces)),  # type: ignore[call-arg]
        Divisor.of(pieces),
        _places((span, stride) for _, span, stride in box.across),
        _places((span, strides[mode]) for mode, span, _ in box.across),
        *(_places((span, strides.get(mode, 0)) for mode, span in x.items()) for x in (rows, columns)),
        Integer(turn),
    )


def _layouts(stream: Stream, device: Device) -> tuple[Spans, tuple[Spans, int], tuple[Spans, int]]:
    """The order of the rows, and the layouts of the two boxes, that make the fewest trips to shared memory."""
    stage, results, fixed = stream.plain_bytes()
    spare = (
        (device.shared_memory_bytes + 1024) // stream.tile.resident - fixed - results - stream.stages * stage
    )
    found = []
    for array in (stream.x, -1):
        rows = {mode: stream.rows[mode] for mode in in_order_of(stream.rows, array)}
        most = min(int(stage * MOST_PADDING), stage + spare // stream.stages)
        reading, *x = stream.x_box.spread(FULL_ALIGNMENT, stream.x_room, rows, stream.depths, most)
        most = results + spare - stream.stages * (x[1] - stage)  # type: ignore[operator]
        writing, *out = stream.out_box.spread(
            stream.piece_bytes, stream.out_box.run_bytes, rows, stream.columns, most
        )
        found.append(
            (reading * stream.steps * stream.tile.k + writing * stream.tile.n, rows, tuple(x), tuple(out))
        )
    return min(found, key=lambda entry: entry[0])[1:]  # type: ignore[return-value]


def launch(stream: Stream, parts: int, device: Device) -> Launch:
    """`parts` blocks share each panel's boxes."""
    request, tile, x, w, out_box = stream.request, stream.tile, stream.x, 1 - stream.x, stream.out_box
    rows, x_layout, out_layout = _layouts(stream, device)
    walks, depth, whole = (
        stream.walks(),
        math.prod(stream.depths.values()),
        {mode: mode.length for mode in stream.depths},
    )
    turning: Mode | None = stream.turning if stream.turns > 1 else None
    turn = rows.get(turning, 1) if turning else 0

    def trail(array: int) -> Trail:
        strides = (tuple(Integer(mode.strides[array], True) for mode in walk) for walk in walks)
        return Trail(*strides, Integer(turn * turning.strides[array] if turning else 0, True))  # type: ignore[call-arg]

    others = range(2, len(request.specs))
    *inputs, out = (_matrices(stream, array, rows, stream.columns) for array in others)
    pieces = out_box.run_bytes // stream.piece_bytes
    rounds = ceil_div(out_box.runs * pieces, 32 * tile.warps)
    arguments = {
        "x": _matrices(stream, x, rows, whole),
        "w": _matrices(stream, w, whole, stream.columns),
        **ending_arguments(request.problem, tuple(inputs), (), (out,)),
        "walks": tuple(map(_walk, walks)),
        "trails": tuple(map(trail, (x, w, *others))),
        "counts": tuple(map(Integer, (count_of(walks[1]), parts, stream.turns, depth))),
        "x_box": _held(stream.x_box, x_layout, stream.x_box.most_pieces, rows, stream.depths),
        "out_box": _held(
            out_box, out_layout, pieces, rows, stream.columns, turn * out_layout[0][turning] if turning else 0
        ),
        "how": Streaming(
            stages=stream.stages,
            steps=stream.steps,
            chunks=tile.k // CHUNK,
            full_chunks=depth // CHUNK * (stream.steps * depth == request.problem.k),
            copies=stream.copies,
            w_along_k=in_order_of(request.modes, w)[0] not in list(stream.columns)[:1],
            paired=stream.is_paired,
            piece_bytes=stream.piece_bytes,
            ragged=stream.is_ragged,
            drains=min(
                (8 if stream.piece_bytes <= 4 else 4, 2, 1), key=lambda x: ceil_div(rounds, x) * (x + 1)
            ),
        ),
        "BLOCK_N": tile.n,
    }
    options = {
        "num_warps": tile.warps,
        "maxnreg": min(512 // (tile.warps // 4 * tile.resident) // 8 * 8, 255),
    }
    own = stream.stages * x_layout[1] + out_layout[1] + 8 * out_box.runs + HEADER_BYTES + OWN_ALIGNMENT
    name = "_".join(("anylt_streaming", request.dtype, str(tile), *terms_of(request.epilogue)))
    return Launch("streaming", name, arguments, count_of(walks[0]) * parts, options, own)
