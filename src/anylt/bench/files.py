"""Reads the cases of a user's file, which is a log or a table of shapes."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from anylt.bench import shapes_csv
from anylt.bench.contraction import AnyCase
from anylt.bench.logs.tally import MAX_LINE, Tally
from anylt.bench.results import Section
from anylt.errors import InvalidInput

#: For ranking problems before any is timed: what a byte, and a launch, cost in operations.
_BYTE_FLOPS, _LAUNCH_FLOPS = 100, 10**9


class Wanted(NamedTuple):
    """What the command line says of the cases."""

    #: Fields of a `Case`.
    given: Mapping[str, Any]
    default_dtype: str
    tokens: Sequence[int] = ()
    #: How many of a log's problems are taken; None for all.
    top: int | None = None

    @property
    def fields(self) -> dict[str, Any]:
        return {"dtype": self.default_dtype, **self.given}


def read_file(path: Path, wanted: Wanted) -> Section:
    try:
        # One pass, so that a pipe will do.
        with path.open("rb") as file:
            start = file.read(shapes_csv.MAX_BYTES + 1)
            start += file.readline(MAX_LINE)
            tally = Tally(itertools.chain(_pieces(io.BytesIO(start)), _pieces(file)))
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    if tally.is_a_log:
        return _log_section(path, tally, wanted)
    return shapes_csv.read_shapes(path, wanted.fields, wanted.tokens, start)


def _pieces(file: BinaryIO) -> Iterator[str]:
    # The program's other output may be any bytes.
    with io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="") as text:
        yield from iter(partial(text.readline, MAX_LINE), "")


def _work(case: AnyCase) -> int:
    return (case.count or 1) * (case.flops + _BYTE_FLOPS * case.nbytes + _LAUNCH_FLOPS)


def _log_section(path: Path, tally: Tally, wanted: Wanted) -> Section:
    section = Section(path.name, unusable=[*tally.unusable.values()])
    if not tally.counts:
        reasons = "; ".join(map(str, section.unusable[:5])) or "its lines are all of other functions"
        raise InvalidInput(f"{path} has no product that can be used: {reasons}")
    # The heaviest go first, so that a run which is cut short has those.
    counted = (replace(case, count=count) for case, count in tally.counts.items())
    ranked = sorted(((_work(case), case) for case in counted), key=lambda entry: -entry[0])
    section.cases = [case.with_fields(wanted.given) for _, case in ranked[: wanted.top]]
    formats = ", ".join(f"{calls:,} from {name} lines" for name, calls in tally.formats.items())
    section.notes.append(f"Calls: {formats}. Different problems: {len(ranked):,}.")
    if {"trace", "hipblaslt-bench"} <= {*tally.formats}:
        section.notes.append("A call that is logged both as a trace and as a command is counted twice.")
    if len(section.cases) < len(ranked):
        share = sum(work for work, _ in ranked[: wanted.top]) / sum(work for work, _ in ranked)
        section.notes.append(
            f"Only the {wanted.top} with the most work were taken, which is about {share:.0%} of it; --top takes more."
        )
    if wanted.tokens:
        section.notes.append("A log gives m, so --tokens does not apply to it.")
    return section
