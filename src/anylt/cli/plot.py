"""Draws a kernel's tiles over its workers: a row for each worker, and a bar for each piece of a tile."""

import bisect
import io
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from anylt.backends.base import Piece
from anylt.errors import BackendNotFound, InvalidInput

MAX_WORKERS, MAX_PIECES = 1024, 100_000
#: Neighbouring bars differ, so that their ends show: (mark, colour) for whole tiles, then for shared ones.
_WHOLE = (("=", "#3b6ea8"), ("-", "#8db4dc"))
_SHARED = (("#", "#d9730d"), ("%", "#f2b266"))


class Chart:
    def __init__(self, title: str, pieces: Iterable[Piece]) -> None:
        self.title, self.complete = title, True
        self.rows: list[list[Piece]] = []
        for count, piece in enumerate(pieces):
            if count == MAX_PIECES or piece.worker >= MAX_WORKERS:
                self.complete = False
                break
            self.rows += [[] for _ in range(piece.worker + 1 - len(self.rows))]
            self.rows[-1].append(piece)
        self._depth = max(piece.last for row in self.rows for piece in row)
        #: For each worker, the step at which each of its bars starts, and then its end.
        self._edges = [[0, *itertools.accumulate(p.last - p.first for p in row)] for row in self.rows]
        self._steps = max(edges[-1] for edges in self._edges)

    def _is_shared(self, piece: Piece) -> bool:
        return piece.last - piece.first < self._depth

    def _style(self, piece: Piece, turn: int) -> tuple[str, str]:
        """The pieces of one shared tile look alike."""
        return _SHARED[piece.tile % 2] if self._is_shared(piece) else _WHOLE[turn % 2]

    def _summary(self) -> str:
        if not self.complete:
            return f"only the start is drawn: a plot holds {MAX_WORKERS:,} workers and {MAX_PIECES:,} pieces"
        pieces = [piece for row in self.rows for piece in row]
        tiles, shared = ({piece.tile for piece in some} for some in (pieces, filter(self._is_shared, pieces)))
        busy = sum(edges[-1] for edges in self._edges) / (self._steps * len(self.rows))
        return (
            f"{len(tiles):,} tiles of {self._depth:,} steps, {len(shared):,} of them shared, "
            f"on {len(self.rows):,} workers that are busy for {busy:.0%} of the steps"
        )

    def as_data(self) -> dict[str, Any]:
        return {"pieces": [piece._asdict() for row in self.rows for piece in row], "complete": self.complete}

    def print(self) -> None:
        console = Console(highlight=False)
        label = len(f"{len(self.rows) - 1} |")
        width = max(console.width - label - 1, 10)
        console.print(Text(f"tiles      {self._summary()}"), soft_wrap=True)
        console.print(
            Text("           a row is a worker; = and - are whole tiles, # and % parts of shared ones"),
            soft_wrap=True,
        )
        for worker, (row, edges) in enumerate(zip(self.rows, self._edges, strict=True)):
            line = Text(f"{worker} |".rjust(label))
            turns = (
                bisect.bisect(edges, (column + 0.5) * self._steps / width) - 1 for column in range(width)
            )
            for turn, columns in itertools.groupby(turns):
                mark, colour = self._style(row[turn], turn) if turn < len(row) else (" ", "")
                line.append(mark * len([*columns]), colour)
            console.print(line.append("|"), soft_wrap=True)

    def save(self, path: Path) -> None:
        try:
            from matplotlib.figure import Figure
            from matplotlib.patches import Patch
        except ImportError:
            raise BackendNotFound(
                "an image needs matplotlib; run `pip install 'anylt[plot]'`, or leave the file out"
            ) from None
        figure = Figure(figsize=(11, min(2.5 + 0.06 * len(self.rows), 24)), layout="constrained")
        kind = path.suffix.removeprefix(".").lower()
        if kind not in ("png", "svg", "pdf"):
            raise InvalidInput(f"--plot: {path} does not name an image; end it in .png, .svg or .pdf")
        axes = figure.subplots()
        for worker, (row, edges) in enumerate(zip(self.rows, self._edges, strict=True)):
            bars = [(start, piece.last - piece.first) for start, piece in zip(edges, row, strict=False)]
            colours = [self._style(piece, turn)[1] for turn, piece in enumerate(row)]
            axes.broken_barh(bars, (worker - 0.4, 0.8), facecolors=colours)
        axes.set(
            xlabel="steps along K", ylabel="worker", xlim=(0, self._steps), ylim=(len(self.rows) - 0.5, -0.5)
        )
        axes.locator_params(integer=True)
        axes.set_title(f"{self.title}\n{self._summary()}", fontsize=9)
        legend = [
            Patch(color=_WHOLE[0][1], label="whole tile"),
            Patch(color=_SHARED[0][1], label="part of a shared tile"),
        ]
        figure.legend(handles=legend, loc="outside lower center", ncols=2, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format=kind, dpi=130)
        try:
            path.write_bytes(image.getvalue())
        except OSError as error:
            raise InvalidInput(f"--plot: {path} cannot be written: {error.strerror}") from None
