"""A plan's account of its choice."""

import math
from typing import Any

from anylt.backends.base import Candidate, Rejection
from anylt.planning.selection import Selection


class Explanation(str):
    """Readable text, with the same facts as JSON-ready data in `.data`."""

    data: dict[str, Any]

    def __repr__(self) -> str:
        return str(self)


def _microseconds(candidate: Candidate) -> float | None:
    return round(candidate.seconds * 1e6, 2) if math.isfinite(candidate.seconds) else None


def _why_not(candidate: Candidate, chosen: Candidate, requested: bool) -> str:
    estimate = _microseconds(candidate)
    if requested:
        return "another algorithm was asked for"
    if estimate is None:
        return "serves only when nothing else can"
    if candidate.seconds == chosen.seconds:
        return "ranked lower by its backend"
    return f"estimated at {estimate} us against {_microseconds(chosen)}"


def explain(selection: Selection, chosen: Candidate, requested: bool) -> Explanation:
    request, problem = selection.request, selection.request.problem
    rejected = [
        verdict
        if isinstance(verdict, Rejection)
        else Rejection(str(verdict.algorithm), _why_not(verdict, chosen, requested))
        for verdict in selection.verdicts()
        if isinstance(verdict, Rejection) or verdict.algorithm != chosen.algorithm
    ]
    operands = {name: str(spec) for name, spec in zip(request.names, request.specs, strict=True)}
    estimate = _microseconds(chosen)
    why = "asked for" if requested else "the only one left" if estimate is None else "the lowest estimate"
    lines = [
        f"problem    {request.epilogue}, m={problem.m} n={problem.n} k={problem.k} batch={problem.batch_size}",
        *(f"  {name:<9}{spec}" for name, spec in operands.items()),
        f"device     {selection.device}",
        f"chosen     {chosen.algorithm}",
        f"  why      {why}" + f", {estimate} us" * (estimate is not None),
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
        "estimated_us": estimate,
        "workspace_bytes": chosen.workspace_bytes,
        "copies": [copy._asdict() for copy in chosen.copies],
        "rejected": [rejection._asdict() for rejection in rejected],
    }
    return explanation
