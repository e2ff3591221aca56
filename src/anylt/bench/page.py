"""A run as one self-contained HTML page."""

from collections.abc import Iterator, Sequence
from html import escape

from rich.text import Text

from anylt.bench import report, roofline_plot
from anylt.bench.results import Section
from anylt.bench.roofline import Roofline
from anylt.bench.session import Session
from anylt.bench.terminal import WORDY_COLUMNS, Grid, printable

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>anylt bench</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 72rem; margin: 2rem auto;
  padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
h2 small { font-weight: normal; color: #57606a }
p { margin: .25rem 0; white-space: pre-wrap; overflow-wrap: anywhere }
svg { width: 100%; max-width: 56rem; margin-top: 1rem; font-size: 13px }
.table { overflow-x: auto; margin-bottom: .75rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #d8dee4 }
.words { text-align: left; white-space: normal }
.bold { font-weight: bold } .red { color: #b42318 } .yellow { color: #8a5a00 }
</style>
<h1>anylt bench</h1>"""


def _paragraph(line: Text) -> str:
    return f'<p class="{line.style}">{escape(line.plain)}</p>'


def _table(grid: Grid) -> Iterator[str]:
    def row(tag: str, cells: Sequence[str], style: str = "") -> str:
        openings = (tag + ' class="words"' * (heading in WORDY_COLUMNS) for heading in grid.headings)
        pairs = zip(openings, cells, strict=True)
        return f'<tr class="{style}">{"".join(f"<{x}>{escape(printable(cell))}</{tag}>" for x, cell in pairs)}</tr>'

    yield '<div class="table"><table>' + row("th", grid.headings)
    yield from (row("td", cells, style) for cells, style in zip(grid.rows, grid.styles, strict=True))
    yield "</table></div>"


def as_html(session: Session, roofline: Roofline, sections: Sequence[Section]) -> str:
    parts = [_HEAD, *map(_paragraph, report.opening(session, roofline) + report.closing(session, sections))]
    results = [result for section in sections for result in section.results]
    parts.append(roofline_plot.drawing(roofline, results, session.vendor))
    for section in sections:
        legend = escape(report.legend(session, section))
        parts.append(f"<h2>{escape(printable(section.name))} <small>{legend}</small></h2>")
        for grid in report.grids(session, section):
            parts += _table(grid)
        parts += map(_paragraph, report.summary(session, section))
    return "\n".join([*parts, "</html>\n"])
