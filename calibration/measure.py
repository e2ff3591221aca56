"""Times many algorithms on each shape: `python -m calibration.measure timings.jsonl [KIND ...]`, on a GPU."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TextIO

from anylt import timing
from anylt.backends.base import Candidate, Launcher
from anylt.bench.case import Case
from anylt.bench.check import Reference
from anylt.bench.measure import checked
from anylt.bench.results import failure_text
from anylt.bench.session import Session, open_session
from anylt.planning import executor
from anylt.planning.plan import select
from anylt.planning.selection import Choice, Selection
from anylt.tuning.contest import compiling_pool
from calibration import shapes

_CLOSE, _MOST_CLOSE, _FAR = 1.5, 10, 3.0


def worth_timing(ranked: Sequence[Candidate]) -> list[Candidate]:
    """Of one backend's candidates: those near the best, and the best of each tile and way to load and store it."""
    kept: dict[Any, Candidate] = {}
    for rank, candidate in enumerate(ranked):
        knobs = dict(candidate.algorithm.knobs)
        kind = (candidate.algorithm.kernel, *(knobs.get(x) for x in ("tile", "packed", "store", "stages")))
        if candidate.seconds <= _FAR * ranked[0].seconds:
            close = rank < _MOST_CLOSE and candidate.seconds <= _CLOSE * ranked[0].seconds
            kept.setdefault(rank if close and kind in kept else kind, candidate)
    return list(kept.values())


def _entrants(session: Session, case: Case) -> tuple[Selection, list[Candidate]]:
    arguments = case.arguments()
    activation = arguments.pop("activation")
    selection, _ = select(arguments, 1, 1, activation, {"device": session.device}, specs_allowed=True)
    ranked = selection.candidates()
    ours = worth_timing([c for c in ranked if c.algorithm.backend == "triton"])
    return selection, [c for c in ranked if c.algorithm.backend.endswith("blaslt")][:1] + ours


def _time(session: Session, case: Case, selection: Selection, built: list[tuple[Candidate, Any]]) -> Any:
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
            launch: Launcher = build.result()
            execute = executor.allocating(selection, Choice(candidate, launch), rig.library)
            calls = [partial(execute, operands, 1, 1) for operands in sets]
            if not checked(rig, case, reference, calls[0]).right:
                failures[name] = "wrong result"
            samplers[name] = rig.timer.sampler(calls)
        except Exception as error:
            failures[name] = failure_text(error)
    times = {name: timing.microseconds(t) for name, t in timing.interleave(samplers, 0.01).items()}
    return {"case": asdict(case), "device": asdict(session.device), "times": times, "failures": failures}


def measure(cases: Iterable[Case], file: TextIO) -> None:
    session = open_session(None, ["torch"], None, 0, 0)
    with session.active():
        planned = [(case, *_entrants(session, case)) for case in cases]
        with compiling_pool() as pool:
            builds = [[(c, pool.submit(c.build)) for c in candidates] for *_, candidates in planned]
        for (case, selection, _), built in zip(planned, builds, strict=True):
            record = _time(session, case, selection, built)
            print(json.dumps(record), file=file, flush=True)
            for name, failure in record["failures"].items():
                print(f"{case}: {name}: {failure}", file=sys.stderr)


if __name__ == "__main__":
    with open(sys.argv[1], "a") as output:
        measure((case for kind in sys.argv[2:] or shapes.KINDS for case in shapes.cases(kind)), output)
