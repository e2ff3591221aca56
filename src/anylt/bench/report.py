"""A run as JSON-ready data, and as tables."""

import io
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import anylt
from anylt.bench.contenders import OURS
from anylt.bench.results import Overhead, Result, Section
from anylt.bench.roofline import Roofline
from anylt.bench.session import Session

_MEANS = ("vs_vendor", "vs_best", "roofline_share")
_UNLIMITED_WIDTH = 1000


def _microseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1e6, 3)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _result_data(result: Result) -> dict[str, Any]:
    return {
        **asdict(result.case),
        "backend": result.backend,
        "algorithm": result.algorithm,
        "us": {name: _microseconds(seconds) for name, seconds in result.seconds.items()},
        "roofline_us": _microseconds(result.roofline),
        **{figure: getattr(result, figure) for figure in (*_MEANS, "behind", "retimed", "ok")},
        "error": {name: _finite(accuracy.error) for name, accuracy in result.accuracy.items()},
        "error_over_bound": {
            name: _finite(accuracy.over_bound) for name, accuracy in result.accuracy.items()
        },
        "failures": result.failures,
    }


def _overhead_data(cost: Overhead) -> dict[str, Any]:
    return {
        "name": cost.name,
        "us": _microseconds(cost.seconds),
        "backend": cost.backend,
        "peer": cost.peer,
        "peer_us": _microseconds(cost.peer_seconds),
        "fraction_of_peer": cost.fraction_of_peer,
        "failure": cost.failure,
    }


def as_data(session: Session, roofline: Roofline, sections: Sequence[Section], ok: bool) -> dict[str, Any]:
    return {
        "ok": ok,
        "device": str(session.device),
        "versions": _versions(session),
        "vendor": session.vendor,
        "peers": session.peers,
        "seed": session.rig.seed,
        "seconds": session.seconds,
        "roofline": {"bytes_per_second": roofline.bandwidth or None, "flops_per_second": roofline.rates},
        "notes": session.notes,
        "suites": [
            {
                "name": section.name,
                "notes": section.notes,
                "geometric_mean": {figure: section.geometric_mean(figure) for figure in _MEANS},
                "cases": [_result_data(result) for result in section.results],
                "overheads": [_overhead_data(cost) for cost in section.overheads],
            }
            for section in sections
        ],
    }


def _versions(session: Session) -> dict[str, str]:
    return {OURS: anylt.__version__} | {name: str(rig.xp.__version__) for name, rig in session.rigs.items()}


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def _time(seconds: float | None) -> str:
    return _shown(_microseconds(seconds), "{:.2f}" if (seconds or 0) < 1e-4 else "{:,.0f}")


def _text(words: str, style: str = "") -> Text:
    """Names come from users' files: neither markup nor control characters take effect."""
    return Text("".join(c if c.isprintable() else "?" for c in words), style)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Sequence[str]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True, header_style="bold")
    filled = [place for place in range(len(headings)) if any(row[place] for row in rows)]
    for place in filled:
        heading = headings[place]
        if heading in ("name", "case"):
            # On a narrow terminal these wrap, and the figures stay whole.
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row, style in zip(rows, styles, strict=True):
        table.add_row(*(_text(row[place]) for place in filled), style=style)
    return table


def _results_table(session: Session, results: Sequence[Result]) -> Table:
    names = [OURS, *session.peers]
    rows = [
        [
            result.case.name,
            str(result.case),
            *(_time(result.seconds.get(name)) for name in names),
            _shown(result.vs_vendor, "{:.2f}x"),
            _shown(result.vs_best, "{:.2f}x") * (len(session.peers) > 1),
            _shown(result.roofline_share, "{:.0%}"),
            result.backend or "-",
            f"{result.accuracy[OURS].error:.0e}" + " WRONG" * (not result.accuracy[OURS].right)
            if OURS in result.accuracy
            else "failed",
        ]
        for result in results
    ]
    styles = ["red" if not result.ok else "yellow" if result.behind else "" for result in results]
    return _table(["name", "case", *names, "ratio", "best", "roof", "backend", "error"], rows, styles)


def _overheads_table(costs: Sequence[Overhead]) -> Table:
    rows = [
        [
            cost.name,
            _time(cost.seconds),
            cost.peer or "",
            _time(cost.peer_seconds) * bool(cost.peer),
            _shown(cost.fraction_of_peer, "{:.2f}x") * bool(cost.peer),
            cost.backend or "",
        ]
        for cost in costs
    ]
    headings = ["case", OURS, "peer", "its time", "ours/peer", "backend"]
    return _table(headings, rows, ["" if cost.ok else "red" for cost in costs])


def _label(result: Result) -> str:
    return f"{result.case.name} {result.case}".strip()


def _summary(session: Session, section: Section) -> list[Text]:
    lines = [_text(note) for note in section.notes]
    failures: dict[tuple[str, str], list[str]] = {}
    for result in section.results:
        for failure in result.failures.items():
            failures.setdefault(failure, []).append(_label(result))
    for (name, reason), (first, *others) in failures.items():
        where = first + f" and {len(others)} more" * bool(others)
        lines.append(_text(f"{name} failed on {where}: {reason}", "red" if name == OURS else ""))
    lines += [
        _text(f"{cost.name} failed: {cost.failure}", "red") for cost in section.overheads if not cost.ok
    ]
    vendor, best, share = map(section.geometric_mean, _MEANS)
    if vendor:
        behind = [result for result in section.results if result.behind]
        compared = sum(result.vs_vendor is not None for result in section.results)
        lines.append(_text(f"Behind {session.vendor} when timed again: {len(behind)} of {compared}"))
        for result in behind:
            times = f"{_time(result.seconds[OURS])} us against {_time(result.seconds[session.vendor])}"
            lines.append(_text(f"  {_label(result)}: {times} ({result.backend})", "yellow"))
        means = f"{vendor:.2f}x the vendor ({session.vendor}), {best:.2f}x the best peer"
        lines.append(_text(f"Geometric mean: {means}, {_shown(share, '{:.0%}')} of the roofline", "bold"))
    return lines


def print_tables(session: Session, roofline: Roofline, sections: Sequence[Section]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not cost the results.
        sys.stdout.reconfigure(errors="replace")
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    versions = ", ".join(f"{name} {version}" for name, version in _versions(session).items())
    console.print(_text(f"{session.device}; {versions}", "bold"))
    if roofline.bandwidth:
        rates = "".join(f", {rate / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, rate in roofline.rates.items())
        console.print(_text(f"Roofline measured: {roofline.bandwidth / 1e9:,.0f} GB/s{rates}"))
    for section in sections:
        console.print()
        legend = f"; ratio is {session.vendor}'s time over ours" * bool(section.results)
        console.print(_text(section.name, "bold") + _text(f" (microseconds a call{legend})", "not bold"))
        if section.results:
            console.print(_results_table(session, section.results))
        if section.overheads:
            console.print(_overheads_table(section.overheads))
        for line in _summary(session, section):
            console.print(line)
    for note in session.notes:
        console.print(_text(note))
