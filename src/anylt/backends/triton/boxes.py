"""A box of an array: some of each of its modes. It says how the box falls into runs, and lies in shared memory."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anylt.modes import Mode
from anylt.spec import FULL_ALIGNMENT

#: For each mode: how much of it is taken, or its stride in shared memory.
Spans = dict[Mode, int]
PIECE_BYTES = FULL_ALIGNMENT
_BANKS, _BANK_BYTES = 32, 4


class Layout(NamedTuple):
    strides: Spans
    nbytes: int


class Box(NamedTuple):
    """Its strides and sizes count bytes."""

    itemsize: int
    #: The modes of a run, and the others, each fastest first; with their spans and strides.
    along: tuple[tuple[Mode, int, int], ...]
    across: tuple[tuple[Mode, int, int], ...]
    #: Up to a line: what every run of every box starts at a multiple of, if a fully aligned array starts on a line.
    grain: int

    @classmethod
    def of(cls, modes: Iterable[Mode], spans: Spans, array: int, itemsize: int, grain: int) -> "Box":
        along, across, run, is_open = [], [], itemsize, True
        for mode in sorted(modes, key=lambda mode: abs(mode.strides[array])):
            span, stride = spans.get(mode, 1), mode.strides[array] * itemsize
            if span < mode.length:
                grain = math.gcd(grain, span * stride, mode.length * stride)
            if span == 1 or stride == 0:
                continue
            if is_open := is_open and stride == run:
                along.append((mode, span, stride))
                run *= span
            else:
                across.append((mode, span, stride))
                grain = math.gcd(grain, stride)
        return cls(itemsize, tuple(along), tuple(across), grain)

    @property
    def run_bytes(self) -> int:
        return self.along[-1][1] * self.along[-1][2] if self.along else self.itemsize

    @property
    def runs(self) -> int:
        return math.prod(span for _, span, _ in self.across)

    @property
    def reach(self) -> int:
        return self.run_bytes + sum(span * abs(stride) for _, span, stride in self.across)

    @property
    def end_bytes(self) -> int:
        """Up to a piece: what every run both starts and ends at a multiple of."""
        return math.gcd(self.grain, self.run_bytes, PIECE_BYTES)

    @property
    def room(self) -> int:
        """For a run, so that no piece holds parts of two."""
        return self.run_bytes + max(PIECE_BYTES - self.grain, 0)

    def touched(self, unit: int) -> float:
        """How many aligned units a run touches, on average."""
        step = min(self.grain, unit)
        return (self.run_bytes + -self.run_bytes % step - step) / unit + 1

    def laid_out(self, room: int, order: Sequence[int] = (), pads: Sequence[int] = ()) -> Layout:
        """With strides that equal the real ones modulo a piece.

        A run is given `room`. `order` is that of `across`, of which the last get `pads` more pieces.
        """
        strides, size = {mode: stride for mode, _, stride in self.along}, room
        order = order or range(len(self.across))
        for index, pad in zip(order, [*[0] * len(order), *pads][len(pads) :], strict=True):
            mode, span, stride = self.across[index]
            strides[mode] = size + (stride - size) % PIECE_BYTES + pad * PIECE_BYTES
            size += strides[mode] * (span - 1)
        return Layout(strides, size + PIECE_BYTES + -size % PIECE_BYTES)

    def spread(self, room: int, rows: Spans, columns: Spans, most_bytes: int) -> tuple[float, Layout]:
        """The layout in which a warp's part of a tile meets least in the banks, after how many it then has in one."""
        varied = [*itertools.islice(columns, 1), *itertools.islice(rows, 2)]
        layouts, padded = [self.laid_out(room)], min(2, sum(mode in varied for mode, _, _ in self.across))
        for last in (varied, varied[::-1]):
            ranks = [last.index(mode) if mode in last else -1 for mode, _, _ in self.across]
            order = sorted(range(len(ranks)), key=ranks.__getitem__)
            layouts += (
                self.laid_out(room, order, pads) for pads in itertools.product(range(8), repeat=padded)
            )
        layouts = [layout for layout in layouts if layout.nbytes <= max(most_bytes, layouts[0].nbytes)]
        clashes = _clashes([layout.strides for layout in layouts], rows, columns)
        return min(zip(clashes, layouts, strict=True), key=lambda entry: (entry[0], entry[1].nbytes))


def _places(layouts: list[Spans], spans: Spans, indices: Any) -> Any:
    indices = np.minimum(indices, math.prod(spans.values()) - 1)
    places = np.zeros((len(layouts), *indices.shape), np.int64)
    for mode, span in spans.items():
        places += np.multiply.outer([strides.get(mode, 0) for strides in layouts], indices % span)
        indices = indices // span
    return places


def _clashes(layouts: list[Spans], rows: Spans, columns: Spans) -> list[float]:
    """A warp reaches eight neighbouring rows in every other column of eight."""
    down = _places(layouts, rows, np.arange(32).reshape(4, 8, 1))
    across = _places(
        layouts, columns, np.arange(0, 32, 2).reshape(4, 1, 4) % max(math.prod(columns.values()), 8)
    )
    words = np.sort(((down + across) // _BANK_BYTES).reshape(len(layouts), 4, 32))
    is_new = np.diff(words, prepend=-1) != 0
    in_bank = (words[..., None] % _BANKS == np.arange(_BANKS)) & is_new[..., None]
    return in_bank.sum(2).max(2).mean(1).tolist()  # type: ignore[no-any-return]
