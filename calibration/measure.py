"""Times many algorithms on each shape, on a GPU: `python -m calibration.measure timings.jsonl`."""

import argparse
import json
import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TextIO

from anylt import timing
from anylt.backends.base import Candidate
from anylt.bench.case import Case
from anylt.bench.check import Reference
from anylt.bench.measure import checked
from anylt.bench.results import failure_text
from anylt.bench.session import Session, open_session
from anylt.planning.arguments import gather
from anylt.planning.plan import Plan, Selected, select
from anylt.planning.selection import Choice
from anylt.tuning.contest import compiling_pool
from calibration import shapes

_CLOSE, _MOST_CLOSE, _FAR = 1.3, 8, 1.8


def worth_timing(ranked: Sequence[Candidate]) -> list[Candidate]:
    """Of one backend's candidates: those near the best, and the best of each tile and way to load and store it."""
    kept: dict[Any, Candidate] = {}
    for rank, candidate in enumerate(ranked):
        knobs = dict(candidate.algorithm.knobs)
        kind = (
            candidate.algorithm.kernel,
            *(knobs.get(x) for x in ("tile", "packed", "store", "stages", "planes", "transposed")),
        )
        if candidate.seconds <= _FAR * ranked[0].seconds:
            close = rank < _MOST_CLOSE and candidate.seconds <= _CLOSE * ranked[0].seconds
            kept.setdefault(rank if close and kind in kept else kind, candidate)
    return list(kept.values())


def _entrants(session: Session, case: Case) -> tuple[Selected, list[Candidate]]:
    selected, _ = select(gather(False, **case.arguments(), device=session.device), specs_allowed=True)
    ranked = selected.selection.candidates()
    ours = worth_timing([c for c in ranked if c.algorithm.backend == "triton"])
    theirs = [c for c in ranked if c.algorithm.backend.endswith("blaslt")][:1]
    return selected, sorted(ours + theirs, key=lambda candidate: candidate.seconds)


def _time(session: Session, case: Case, selected: Selected, built: list[tuple[Candidate, Any]]) -> Any:
    rig, failures = session.rig, {}
    rig.timer.reclaim()
    sets = rig.operands(case, session.operand_sets(case))
    reference = Reference(rig, case, sets[0])
    samplers = {"vendor": rig.timer.sampler([partial(rig.eager(case), *operands) for operands in sets])}
    if case.is_linear:
        sets = [(x, w.T, *bias) for x, w, *bias in sets]
    for candidate, build in built:
        name = str(candidate.algorithm)
        try:
            plan = Plan(selected, Choice(candidate, build.result()))
            execute, scalars = plan.executor(rig.library, sets[0]), plan.checked_scalars(selected.scalars)
            calls = [partial(execute, operands, scalars) for operands in sets]
            if not checked(rig, case, reference, calls[0]).right:
                failures[name] = "wrong result"
            samplers[name] = rig.timer.sampler(calls)
        except Exception as error:
            failures[name] = failure_text(error)
    times = {name: timing.microseconds(t) for name, t in timing.interleave(samplers, 0.01).items()}
    return {"case": asdict(case), "device": asdict(session.device), "times": times, "failures": failures}


def measure(cases: Iterable[Case], file: TextIO) -> None:
    """Also prints how far the present choices are from the fastest."""
    session, losses = open_session(None, ["torch"], {}, 0, 0), []
    with session.active():
        planned = [(case, *_entrants(session, case)) for case in cases]
        with compiling_pool() as pool:
            builds = [[(c, pool.submit(c.build)) for c in candidates] for *_, candidates in planned]
        for (case, selected, _), built in zip(planned, builds, strict=True):
            record = _time(session, case, selected, built)
            print(json.dumps(record), file=file, flush=True)
            for name, failure in record["failures"].items():
                print(f"{case}: {name}: {failure}", file=sys.stderr)
            _, *ours = record["times"].values()
            losses += [ours[0] / min(ours)] if ours else []
    print(f"{len(losses)} shapes: the choice takes {statistics.geometric_mean(losses):.3f}x the fastest time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="a file to add the timings to")
    parser.add_argument("--kinds", nargs="+", choices=shapes.KINDS, default=list(shapes.KINDS))
    parser.add_argument(
        "--seed", type=int, default=0, help="the constants are fitted to 0; another tests them"
    )
    parser.add_argument("--every", type=int, default=1, help="take only every so-manyth shape")
    options = parser.parse_args()
    drawn = [case for kind in options.kinds for case in shapes.cases(kind, options.seed)]
    with open(options.output, "a") as output:
        measure(drawn[:: options.every], output)
