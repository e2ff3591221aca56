"""Draws each case's rate against its operations a byte, under the measured roofline, as SVG."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from anylt.bench.contenders import OURS
from anylt.bench.report import label_of
from anylt.bench.results import Result
from anylt.bench.roofline import Roofline
from anylt.bench.terminal import printable, shown_time

_WIDTH, _HEIGHT = 900, 500
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 790, 40, 445
_OURS, _VENDOR = (
    'fill="#1f62b0" fill-opacity=".85"',
    'fill="#fff" fill-opacity=".6" stroke="#d9730d" stroke-width="2"',
)
_LINE_HEIGHT = 15


class _Axis(NamedTuple):
    """Logarithmic, from one power of ten to another."""

    low: int
    high: int
    start: int
    end: int

    @classmethod
    def around(cls, values: Iterable[float], start: int, end: int) -> "_Axis":
        powers = [*map(math.log10, values)]
        return cls(math.floor(min(powers) - 0.05), math.ceil(max(powers) + 0.05), start, end)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]


def _text(x: float, y: float, words: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" dominant-baseline="middle" {more}>{escape(words)}</text>'


def _line(points: Iterable[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _dot(x: float, y: float, paint: str, title: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="4.5" {paint}><title>{escape(printable(title))}</title></circle>'


def _frame(across: _Axis, up: _Axis, vendor: str) -> Iterator[str]:
    for tick in across.ticks():
        yield _line([(across.at(tick), _TOP), (across.at(tick), _BOTTOM)], "#e3e7eb")
        yield _text(across.at(tick), _BOTTOM + 14, f"{tick:,.10g}", "middle")
    for tick in up.ticks():
        yield _line([(_LEFT, up.at(tick)), (_RIGHT, up.at(tick))], "#e3e7eb")
        yield _text(_LEFT - 8, up.at(tick), f"{tick / 1e9:,.10g}", "end")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "Operations a byte", "middle")
    yield _text(-(_TOP + _BOTTOM) / 2, 10, "GFLOP/s", "middle", 'transform="rotate(-90)"')
    for place, (name, paint) in enumerate(((OURS, _OURS), (vendor, _VENDOR))):
        yield _dot(_LEFT + 5 + 90 * place, 16, paint, name) + _text(_LEFT + 16 + 90 * place, 16, name)
    yield _line([(_LEFT + 180, 16), (_LEFT + 204, 16)], "#57606a", 2) + _text(
        _LEFT + 210, 16, "measured roofline"
    )


def _roofs(roofline: Roofline, across: _Axis, up: _Axis) -> Iterator[str]:
    first, last_label = max(across.ticks()[0], up.ticks()[0] / roofline.bandwidth), -math.inf
    for name, rate in sorted(roofline.ceilings.items(), key=lambda ceiling: -ceiling[1]):
        corners = (
            (first, first * roofline.bandwidth),
            (rate / roofline.bandwidth, rate),
            (across.ticks()[-1], rate),
        )
        yield _line([(across.at(x), up.at(y)) for x, y in corners], "#57606a", 2)
        last_label = max(up.at(rate), last_label + _LINE_HEIGHT)
        yield _text(_RIGHT + 6, last_label, name)


def _marks(result: Result, vendor: str, across: _Axis, up: _Axis) -> Iterator[str]:
    case = result.case
    x = across.at(case.flops / case.nbytes)
    heights = {
        name: up.at(case.flops / result.seconds[name]) for name in (vendor, OURS) if name in result.seconds
    }
    yield _line([(x, y) for y in heights.values()], "#afb8c1")
    for name, y in heights.items():
        title = f"{label_of(case)}: {name}, {shown_time(result.seconds[name])} us"
        yield _dot(x, y, _OURS if name == OURS else _VENDOR, title)


def drawing(roofline: Roofline, results: Sequence[Result], vendor: str) -> str:
    """With a paragraph on the cases that it lacks."""
    drawn = [x for x in results if x.case.flops and x.roofline and x.ok and OURS in x.seconds]
    left_out = (
        f"<p>Not in the plot, since they failed or multiply nothing: {len(results) - len(drawn)} cases.</p>"
    )
    left_out *= len(drawn) < len(results)
    if not drawn:
        return left_out
    ceilings = roofline.ceilings.values()
    intensities = [x.case.flops / x.case.nbytes for x in drawn] + [
        rate / roofline.bandwidth for rate in ceilings
    ]
    rates = [x.case.flops / x.seconds[name] for x in drawn for name in (OURS, vendor) if name in x.seconds]
    across, up = _Axis.around(intensities, _LEFT, _RIGHT), _Axis.around([*rates, *ceilings], _BOTTOM, _TOP)
    marks = (mark for result in drawn for mark in _marks(result, vendor, across, up))
    shapes = "\n".join([*_frame(across, up, vendor), *_roofs(roofline, across, up), *marks])
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline plot">\n{shapes}\n</svg>{left_out}'
