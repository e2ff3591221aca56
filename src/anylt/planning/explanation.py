"""A plan's account of its choice."""

import math
from collections.abc import Sequence
from typing import Any

from anylt.backends.base import Candidate, Rejection
from anylt.equations import operand_name
from anylt.planning.selection import Choice, Selection
from anylt.tuned import store


class Explanation(str):
    """Readable text, with the same facts as JSON-ready data in `.data`."""

    data: dict[str, Any]

    def __repr__(self) -> str:
        return str(self)


def _microseconds(candidate: Candidate) -> float | None:
    return round(candidate.seconds * 1e6, 2) if math.isfinite(candidate.seconds) else None


def _why_not(candidate: Candidate, choice: Choice, requested: bool) -> str:
    chosen, estimate = choice.candidate, _microseconds(candidate)
    if requested:
        return "another algorithm was asked for"
    if estimate is None:
        return "serves only when nothing else can"
    if choice.tuned:
        return f"tuning chose another; estimated at {estimate} us"
    if candidate.seconds == chosen.seconds:
        return "ranked lower by its backend"
    return f"estimated at {estimate} us against {_microseconds(chosen)}"


def _unused_tunings(selection: Selection) -> list[Rejection]:
    if selection.request.constraints.batch_invariant:
        return [Rejection("every entry", "with batch_invariant=True the choice must not depend on m")]
    unused = [Rejection(f"{entry}, {entry.algorithm}", reason) for entry, reason in selection.passed_over]
    trouble = store.loaded().trouble
    return unused + [Rejection("this machine's own file", trouble)] * bool(trouble)


def _why(choice: Choice, requested: bool) -> list[str]:
    if entry := choice.tuned:
        us, untuned = entry.data["us"], entry.data["untuned_us"]
        return [
            f"  why      tuned: {entry}",
            f"  measured {us} us" + f", against {untuned} us untuned" * bool(untuned),
            *(
                f"  since    {change}; the algorithm is still offered, and builds"
                for change in entry.upgrades()
            ),
        ]
    estimate = _microseconds(choice.candidate)
    why = "asked for" if requested else "the only one left" if estimate is None else "the lowest estimate"
    return [f"  why      {why}" + f", {estimate} us" * (estimate is not None)]


def explain(selection: Selection, choice: Choice, requested: bool) -> Explanation:
    request, problem, chosen = selection.request, selection.request.problem, choice.candidate
    rejected = [
        verdict
        if isinstance(verdict, Rejection)
        else Rejection(str(verdict.algorithm), _why_not(verdict, choice, requested))
        for verdict in selection.verdicts()
        if isinstance(verdict, Rejection) or verdict.algorithm != chosen.algorithm
    ]
    operands = {name: str(spec) for name, spec in zip(request.names, request.specs, strict=True)}
    unused = _unused_tunings(selection)
    lines = [
        f"problem    {request.epilogue}, m={problem.m} n={problem.n} k={problem.k} batch={problem.batch_size}",
        *(f"  {name:<8} {spec}" for name, spec in operands.items()),
        f"device     {selection.device}",
        f"chosen     {chosen.algorithm}",
        *_why(choice, requested),
        *(f"not used   {subject}: {reason}" for subject, reason in unused),
        f"workspace  {chosen.workspace_bytes} bytes",
        "copies" + "     none" * (not chosen.copies),
        *(f"  {copy.operand}: {copy.nbytes} bytes, {copy.reason}" for copy in chosen.copies),
        "rejected" + "   none" * (not rejected),
        *(f"  {subject}: {reason}" for subject, reason in rejected),
    ]
    explanation = Explanation("\n".join(lines))
    explanation.data = {
        "problem": {"m": problem.m, "n": problem.n, "k": problem.k, "batch": problem.batch_size},
        "epilogue": str(request.epilogue),
        "operands": operands,
        "device": str(selection.device),
        "backend": chosen.algorithm.backend,
        "algorithm": chosen.algorithm.to_json(),
        "estimated_us": _microseconds(chosen),
        "tuned": choice.tuned.summary() if choice.tuned else None,
        "unused_tunings": [rejection._asdict() for rejection in unused],
        "workspace_bytes": chosen.workspace_bytes,
        "copies": [copy._asdict() for copy in chosen.copies],
        "rejected": [rejection._asdict() for rejection in rejected],
    }
    return explanation


def explain_steps(
    steps: Sequence[tuple[str, tuple[int, ...], Explanation]],
    main: int,
    operand_count: int,
    intermediate_bytes: int,
) -> Explanation:
    """From each step's equation, sources and explanation. The data are the `main` step's, with "steps" added."""
    lines, data = [], []
    for at, (equation, sources, own) in enumerate(steps):
        names = [operand_name(x) if x < operand_count else f"step {x - operand_count}" for x in sources]
        lines += [f"{f'step {at}':<10} {equation} of {' and '.join(names)}", own, ""]
        data.append({"equation": equation, "sources": names, **own.data})
    lines[-1:] = ["", f"intermediates take {intermediate_bytes} bytes at most"] * (len(steps) > 1)
    explanation = Explanation("\n".join(lines))
    explanation.data = steps[main][2].data | {
        "workspace_bytes": max(step["workspace_bytes"] for step in data),
        "intermediate_bytes": intermediate_bytes,
        "steps": data,
    }
    return explanation
