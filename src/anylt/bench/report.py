"""A run as JSON-ready data, and as tables."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.text import Text

import anylt
from anylt.bench.contenders import OURS
from anylt.bench.contraction import AnyCase
from anylt.bench.results import Overhead, Result, Section, Total, total_of
from anylt.bench.roofline import Roofline
from anylt.bench.session import Session
from anylt.bench.terminal import Grid, report_console, shown, shown_counts, shown_time, text
from anylt.timing import microseconds

_MEANS = ("vs_vendor", "vs_best", "roofline_share", "copy_share")


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _result_data(result: Result) -> dict[str, Any]:
    return {
        **result.case.facts(),
        "backend": result.backend,
        "algorithm": result.algorithm,
        "us": {name: microseconds(seconds) for name, seconds in result.seconds.items()},
        "roofline_us": microseconds(result.roofline),
        "copy_us": microseconds(result.copy_seconds),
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
        "us": microseconds(cost.seconds),
        "backend": cost.backend,
        "peer": cost.peer,
        "peer_us": microseconds(cost.peer_seconds),
        "fraction_of_peer": cost.fraction_of_peer,
        "failure": cost.failure,
    }


def _total(sections: Sequence[Section]) -> Total | None:
    return total_of(result for section in sections for result in section.results)


def _total_data(sections: Sequence[Section]) -> dict[str, float] | None:
    return total.as_data() if (total := _total(sections)) else None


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
        "total": _total_data(sections),
        "suites": [
            {
                "name": section.name,
                "notes": section.notes,
                "geometric_mean": {figure: section.geometric_mean(figure) for figure in _MEANS},
                "cases": [_result_data(result) for result in section.results],
                "total": _total_data([section]),
                "unusable": [*map(asdict, section.unusable)],
                "too_large": [case.facts() | {"reason": why} for case, why in section.too_large.items()],
                "overheads": [_overhead_data(cost) for cost in section.overheads],
            }
            for section in sections
        ],
    }


def _versions(session: Session) -> dict[str, str]:
    return {OURS: anylt.__version__} | {name: str(rig.xp.__version__) for name, rig in session.rigs.items()}


def _results_table(session: Session, results: Sequence[Result]) -> Grid:
    names = [OURS, *session.peers]
    rows = [
        [
            result.case.name,
            str(result.case),
            count,
            *(shown_time(result.seconds.get(name)) for name in names),
            shown(result.vs_vendor, "{:.2f}x"),
            shown(result.vs_best, "{:.2f}x") * (len(session.peers) > 1),
            shown(result.roofline_share, "{:.0%}"),
            shown(result.copy_share, "{:.0%}") * bool(result.copy_seconds),
            result.backend or "-",
            f"{result.accuracy[OURS].error:.0e}" + " WRONG" * (not result.accuracy[OURS].right)
            if OURS in result.accuracy
            else "failed",
        ]
        for result, count in zip(results, shown_counts([x.case.count for x in results]), strict=True)
    ]
    styles = ["red" if not result.ok else "yellow" if result.behind else "" for result in results]
    return Grid.of(
        ["name", "case", "count", *names, "ratio", "best", "roof", "copy", "backend", "error"], rows, styles
    )


def _overheads_table(costs: Sequence[Overhead]) -> Grid:
    rows = [
        [
            cost.name,
            shown_time(cost.seconds),
            cost.peer or "",
            shown_time(cost.peer_seconds) * bool(cost.peer),
            shown(cost.fraction_of_peer, "{:.2f}x") * bool(cost.peer),
            cost.backend or "",
        ]
        for cost in costs
    ]
    headings = ["case", OURS, "peer", "its time", "ours/peer", "backend"]
    return Grid.of(headings, rows, ["" if cost.ok else "red" for cost in costs])


def label_of(case: AnyCase) -> str:
    return f"{case.name} {case}".strip()


def summary(session: Session, section: Section) -> list[Text]:
    lines = [text(note) for note in section.notes]
    lines += [text(omission, "yellow") for omission in section.omissions()]
    failures: dict[tuple[str, str], list[str]] = {}
    for result in section.results:
        for failure in result.failures.items():
            failures.setdefault(failure, []).append(label_of(result.case))
    for (name, reason), (first, *others) in failures.items():
        where = first + f" and {len(others)} more" * bool(others)
        lines.append(text(f"{name} failed on {where}: {reason}", "red" if name == OURS else ""))
    lines += [text(f"{cost.name} failed: {cost.failure}", "red") for cost in section.overheads if not cost.ok]
    vendor, best, share, copy = map(section.geometric_mean, _MEANS)
    if vendor:
        behind = [result for result in section.results if result.behind]
        compared = sum(result.vs_vendor is not None for result in section.results)
        lines.append(text(f"Behind {session.vendor} when timed again: {len(behind)} of {compared}"))
        for result in behind:
            times = (
                f"{shown_time(result.seconds[OURS])} us against {shown_time(result.seconds[session.vendor])}"
            )
            lines.append(text(f"  {label_of(result.case)}: {times} ({result.backend})", "yellow"))
        means = f"{vendor:.2f}x the vendor ({session.vendor}), {best:.2f}x the best peer"
        means += f", {shown(share, '{:.0%}')} of the roofline"
        means += f", {copy:.0%} of a plain copy's bandwidth" if copy else ""
        lines.append(text(f"Geometric mean: {means}", "bold"))
    return lines


def opening(session: Session, roofline: Roofline) -> list[Text]:
    versions = ", ".join(f"{name} {version}" for name, version in _versions(session).items())
    lines = [text(f"{session.device}; {versions}", "bold")]
    if roofline.bandwidth:
        rates = "".join(f", {rate / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, rate in roofline.rates.items())
        lines.append(text(f"Roofline measured: {roofline.bandwidth / 1e9:,.0f} GB/s{rates}"))
    return lines


def legend(session: Session, section: Section) -> str:
    ratio = f"; ratio is {session.vendor}'s time over ours" * bool(section.results)
    return f"(microseconds a call{ratio})"


def grids(session: Session, section: Section) -> list[Grid]:
    tables = _results_table(session, section.results), _overheads_table(section.overheads)
    return [table for table in tables if table.rows]


def closing(session: Session, sections: Sequence[Section]) -> list[Text]:
    lines = [*map(text, session.notes)]
    if total := _total(sections):
        lines.append(text(total.sentence(f"with {session.vendor}", f"with {OURS}"), "bold"))
    return lines


def print_tables(session: Session, roofline: Roofline, sections: Sequence[Section]) -> None:
    blocks: list[Text | Grid] = [*opening(session, roofline)]
    for section in sections:
        blocks += [text(""), text(section.name, "bold") + text(f" {legend(session, section)}", "not bold")]
        blocks += [*grids(session, section), *summary(session, section)]
    console = report_console()
    for block in (*blocks, *closing(session, sections)):
        console.print(block)
