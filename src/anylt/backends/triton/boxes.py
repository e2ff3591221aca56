"""A box of an array: some of each of its modes. It says how the box falls into runs, and lies in shared memory."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anylt.modes import Mode
from anylt.spec import FULL_ALIGNMENT, alignment_of

#: A mode, and how much of it is taken.
Spans = dict[Mode, int]
_BANKS, _BANK_BYTES = 32, 4
#: How much larger a box may get in order to spread over the banks.
MOST_PADDING = 1.18


class Box(NamedTuple):
    """Its strides and sizes count bytes."""

    itemsize: int
    #: The modes of a run, and the others, each fastest first; with their spans and strides.
    along: tuple[tuple[Mode, int, int], ...]
    across: tuple[tuple[Mode, int, int], ...]
    #: Of the start of every run of every box.
    alignment: int

    @classmethod
    def of(cls, modes: Iterable[Mode], spans: Spans, array: int, itemsize: int, alignment: int) -> "Box":
        along, across, run, is_open = [], [], itemsize, True
        for mode in sorted(modes, key=lambda mode: abs(mode.strides[array])):
            span, stride = spans.get(mode, 1), mode.strides[array] * itemsize
            if span < mode.length:
                alignment = alignment_of(alignment, span * stride, (mode.length - span) * stride)
            if span == 1 or stride == 0:
                continue
            if is_open := is_open and stride == run:
                along.append((mode, span, stride))
                run *= span
            else:
                across.append((mode, span, stride))
                alignment = alignment_of(alignment, stride)
        return cls(itemsize, tuple(along), tuple(across), alignment)

    @property
    def run_bytes(self) -> int:
        return self.along[-1][1] * self.along[-1][2] if self.along else self.itemsize

    @property
    def runs(self) -> int:
        return math.prod(span for _, span, _ in self.across)

    @property
    def reach(self) -> int:
        return self.run_bytes + sum(span * abs(stride) for _, span, stride in self.across)

    def touched(self, unit: int) -> float:
        """How many aligned units a run touches, on average."""
        step = min(
            self.alignment
            * (1 + (self.alignment == FULL_ALIGNMENT == unit // 2 and self.run_bytes % unit == 0)),
            unit,
        )
        return (self.run_bytes + -self.run_bytes % step - step) / unit + 1

    @property
    def most_pieces(self) -> int:
        """Of a run."""
        return -(-(self.run_bytes + FULL_ALIGNMENT - self.alignment) // FULL_ALIGNMENT)

    def laid_out(
        self, piece: int, room: int, order: Sequence[int], pads: Sequence[int] = ()
    ) -> tuple[Spans, int]:
        """Each mode's stride in shared memory, equal to the real one modulo `piece`; and the bytes that it takes.

        A run is given `room`. `order` is that of `across`, of which the last get `pads` more pieces.
        """
        strides, size = {mode: stride for mode, _, stride in self.along}, room
        for index, pad in zip(order, [*[0] * len(order), *pads][len(pads) :], strict=True):
            mode, span, stride = self.across[index]
            strides[mode] = size + (stride - size) % piece + pad * max(piece, _BANK_BYTES)
            size += strides[mode] * (span - 1)
        return strides, size + FULL_ALIGNMENT + -size % FULL_ALIGNMENT

    def spread(
        self, piece: int, room: int, rows: Spans, columns: Spans, most_bytes: int
    ) -> tuple[float, Spans, int]:
        """The layout in which a warp's part of a tile meets least in the banks, after how many it then has in one."""
        varied = [*itertools.islice(columns, 1), *itertools.islice(rows, 2)]
        ranks = [varied.index(mode) if mode in varied else -1 for mode, _, _ in self.across]
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        choices = itertools.product(
            range(8 if piece == FULL_ALIGNMENT else 6), repeat=min(2, sum(x >= 0 for x in ranks))
        )
        layouts = [self.laid_out(piece, room, range(len(ranks)))]
        layouts += (x for pads in choices if (x := self.laid_out(piece, room, order, pads))[1] <= most_bytes)
        clashes = _clashes([strides for strides, _ in layouts], rows, columns)
        best = min(range(len(layouts)), key=lambda at: (clashes[at], layouts[at][1]))
        return clashes[best], *layouts[best]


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
