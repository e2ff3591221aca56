"""Tables and progress bars for the commands that go through many shapes."""

import io
import sys
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from anylt.timing import microseconds

WORDY_COLUMNS = ("name", "case", "algorithm")
_UNLIMITED_WIDTH = 1000


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def shown_time(seconds: float | None) -> str:
    return shown(microseconds(seconds), "{:.2f}" if (seconds or 0) < 1e-4 else "{:,.0f}")


def printable(words: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in words)


def text(words: str, style: str = "") -> Text:
    """Names come from users' files: neither markup nor control characters take effect."""
    return Text(printable(words), style)


class Grid(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: For each row.
    styles: Sequence[str]

    @classmethod
    def of(cls, headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Sequence[str]) -> "Grid":
        """Without the columns that are empty."""
        filled = [any(column) for column in zip(*rows, strict=True)]
        return cls([*compress(headings, filled)], [[*compress(row, filled)] for row in rows], styles)

    def __rich__(self) -> Table:
        table = Table(box=None, pad_edge=False, collapse_padding=True, header_style="bold")
        for heading in self.headings:
            if heading in WORDY_COLUMNS:
                # On a narrow terminal these wrap, and the figures stay whole.
                table.add_column(heading, overflow="fold")
            else:
                table.add_column(heading, justify="right", no_wrap=True)
        for row, style in zip(self.rows, self.styles, strict=True):
            table.add_row(*map(text, row), style=style)
        return table


def shown_counts(counts: Sequence[int | None]) -> list[str]:
    """Empty unless some case runs more than once."""
    is_weighted = any(count and count > 1 for count in counts)
    return [f"{count or 1:,}" * is_weighted for count in counts]


def report_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not cost the results.
        sys.stdout.reconfigure(errors="replace")
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # Drawn only between measurements: a thread that redraws would take the interpreter's lock during them.
    return Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    )
