"""Tunes one product, from the checks of its arguments to the stored entry."""

import math
import numbers
import sys
import time
import warnings
from typing import Any

from anylt import cache
from anylt.arrays import library_named
from anylt.arrays.base import Library
from anylt.backends.base import Scalars
from anylt.device import HOST, OPENCL, Location
from anylt.errors import BackendNotFound, InvalidInput, Unsupported
from anylt.measuring.scratch import GPU_HINT, GPU_LIBRARIES, SCRATCHES, Scratch, reaches
from anylt.planning import calls
from anylt.planning.arguments import Arguments
from anylt.planning.chains import select_chain
from anylt.planning.contractions import Contraction
from anylt.planning.plan import Plan, Selected, select
from anylt.planning.selection import Selection
from anylt.runtime.base import GPU_RUNTIMES
from anylt.tuned import store
from anylt.tuned.entry import Entry, subject_of
from anylt.tuning.contest import Contest
from anylt.tuning.results import Trial, TunedEinsumPlan, TunedPlan, Tuning
from anylt.tuning.workload import Workload


def checked_budget(budget: Any, argument: str) -> float:
    if budget is None:
        # Long enough for anything, and short enough for a thread to wait.
        return 1e6
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not 0 < float(budget) < math.inf:
        raise InvalidInput(f"{argument} must be a number of seconds, more than 0, not {budget!r}")
    return min(float(budget), 1e6)


def require_compiling(action: str) -> None:
    if cache.compiling_is_off():
        raise Unsupported(
            f"{action} compiles kernels, and {cache.NO_COMPILE_VARIABLE} forbids that; unset it"
        )


def _scratch_for(library: Library | None, location: Location) -> Scratch:
    """In the library of the caller's arrays; for Specs, in one that reaches the device."""
    if location.runtime == OPENCL:
        from anylt.tuning.opencl import OpenclScratch

        return OpenclScratch(location)
    if location != HOST and location.runtime not in GPU_RUNTIMES:
        raise Unsupported(f"tune cannot time work on {location}, where only the native backend runs")
    names = ("numpy", "torch") if location == HOST else GPU_LIBRARIES
    imported = [name for name in names if name in sys.modules]
    own = [name for name in imported if library is not None and library_named(name) is library]
    for name in (*own, *imported):
        if SCRATCHES[name](location).is_capturing():
            raise Unsupported("tune waits for the GPU, which a graph capture forbids; tune before capturing")
    for name in (*own, *imported, *names):
        if reaches(name, location):
            return SCRATCHES[name](location)
    raise BackendNotFound(f"tune needs an array library that reaches {location}; {GPU_HINT}")


def _measure(scratch: Scratch, selection: Selection, contest: Contest, scalars: Scalars) -> Tuning:
    kind = Workload
    if selection.device.location.runtime == OPENCL:
        from anylt.tuning.opencl import OpenclWorkload

        kind = OpenclWorkload
    with scratch.on_device():
        scratch.timer.reclaim()
        workload = kind(scratch, selection.request, selection.device, scalars)
        try:
            return contest.run(workload, scratch.timer)
        finally:
            # After an interruption, the timer's stream may still be using the memory that is about to be freed.
            scratch.drain()


def _checked_deadline(arguments: Arguments, budget: Any, count: Any) -> float:
    deadline = time.monotonic() + checked_budget(budget, "budget")
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise InvalidInput(f"candidates must be a whole number, 1 or more, not {count!r}")
    if arguments.options.get("batch_invariant"):
        raise Unsupported(
            "tune cannot serve batch_invariant=True, whose choice must not depend on m; use lt.plan instead"
        )
    require_compiling("tuning")
    return deadline


def tune(arguments: Arguments, budget: Any, count: Any) -> TunedPlan:
    deadline = _checked_deadline(arguments, budget, count)
    selected, library = select(arguments, specs_allowed=True)
    if any(spec.pieces for spec in selected.binding.specs.values()):
        raise Unsupported("tune takes no presplit operand; pass the weight itself, or use lt.plan")
    if _only_reduces(selected):
        raise Unsupported(
            "tune checks candidates on a result that is not reduced; return one, or use lt.plan"
        )
    return _tuned(selected, _scratch_for(library, selected.selection.device.location), int(count), deadline)


def tune_contraction(
    contraction: Contraction, arguments: Arguments, budget: Any, count: Any
) -> TunedEinsumPlan:
    """The steps with the most work go first. A reduction, or a step that the budget does not reach, is only planned."""
    deadline = _checked_deadline(arguments, budget, count)
    chain, library = select_chain(contraction, arguments, specs_allowed=True)
    steps = sorted(chain.steps, key=lambda step: -step.work)
    scratch = _scratch_for(library, steps[0].selected.selection.device.location)
    plans: dict[int, TunedPlan] = {}
    for selected in {id(step.selected): step.selected for step in steps}.values():
        if _only_reduces(selected) or (plans and time.monotonic() > deadline):
            plans[id(selected)] = _unmeasured(selected)
        else:
            plans[id(selected)] = _tuned(selected, scratch, int(count), deadline)
    plan = TunedEinsumPlan(chain, [plans[id(step.selected)] for step in chain.steps])
    plan.tuning = max((step.tuning for step in plans.values()), key=lambda tuning: bool(tuning.trials))
    return plan


def _only_reduces(selected: Selected) -> bool:
    return bool(selected.selection.request.epilogue.results[-1].reduction)


def _unmeasured(selected: Selected) -> TunedPlan:
    plan = TunedPlan(selected, selected.selection.choose())
    plan.tuning = Tuning(Trial(plan.algorithm, None), Trial(plan.algorithm, None))
    return plan


def _tuned(selected: Selected, scratch: Scratch, count: int, deadline: float) -> TunedPlan:
    selection, request = selected.selection, selected.selection.request
    if 0 in request.shape or not (request.problem.k or request.extents):
        return _unmeasured(selected)

    contest = Contest(selection, count, deadline)
    scalars = Plan(selected, contest.untuned).checked_scalars(selected.scalars)
    try:
        tuning = _measure(scratch, selection, contest, scalars)
    except Exception as error:
        if not scratch.is_out_of_memory(error):
            raise
        tuning = None
    if tuning is None:
        # Raised out here, so that no traceback keeps the scratch memory alive.
        raise Unsupported(
            f"{selection.device.location} ran out of memory while tuning, which needs room for another copy of "
            "the operands and the result; nothing was stored for this product"
        )

    winner, seconds, _ = tuning.winner
    assert seconds is not None
    subject = subject_of(request, selection.device, selection.limits)
    rivals = sorted({trial.algorithm.backend for trial in tuning.trials})
    entry = Entry.measured(selected.binding, subject, winner, seconds, tuning.untuned.seconds, rivals)
    try:
        failure = store.record(entry)
    finally:
        calls.forget()
    if failure:
        warnings.warn(f"this tuning serves this process only: {failure}", RuntimeWarning, stacklevel=4)
    candidate, launch, _ = contest.entrants[winner]
    plan = TunedPlan(selected, selection.choice_of(candidate, launch, entry))
    plan.tuning = tuning._replace(storage_failure=failure or None)
    return plan
