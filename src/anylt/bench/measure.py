"""Checks and times one case, for us and for every peer."""

import contextlib
import math
from functools import partial

from anylt import timing
from anylt.bench import contenders
from anylt.bench.check import Reference
from anylt.bench.contenders import OURS, PEERS, Enter
from anylt.bench.contraction import AnyCase, EinsumCase
from anylt.bench.results import Result, failure_text
from anylt.bench.rigs import Operands, Rig
from anylt.bench.roofline import Roofline
from anylt.bench.session import Session
from anylt.measuring.reference import Accuracy, wrong_text

#: A case that seems to be behind the vendor is timed again for this many times as long.
_RETIMING_FACTOR = 3
_COPY = "plain copy"


def checked(rig: Rig, case: AnyCase, reference: Reference, call: timing.Call) -> Accuracy:
    # The allocator will hand this block out again, so that an element left unwritten shows as NaN.
    rig.empty(case.out)[...] = math.nan
    return reference.accuracy(call())


def measure(session: Session, roofline: Roofline, case: AnyCase) -> Result:
    """A contender that fails is recorded as such, and the others go on."""
    result = Result(case, session.vendor)

    def fail(name: str, error: Exception) -> None:
        result.failures[name] = failure_text(error)

    # Without a roofline, the times are still worth having.
    with contextlib.suppress(Exception):
        result.roofline = roofline.seconds(case)
    for rig in session.rigs.values():
        rig.timer.reclaim()

    entrants: dict[str, tuple[Rig, Enter]] = {
        OURS: (session.rig, partial(contenders.ours, options=session.options))
    }
    for name in session.peers:
        entrants[name] = session.rigs[PEERS[name].rig or session.vendor], PEERS[name].enter
    prepared: dict[Rig, tuple[list[Operands], Reference]] = {}
    samplers = {}
    for name, (rig, enter) in entrants.items():
        try:
            if name == OURS:
                plan = case.plan(device=session.device, **session.options)
                result.backend, result.algorithm = plan.backend, str(plan.algorithm)
            if rig not in prepared:
                sets = rig.operands(case, session.operand_sets(case))
                prepared[rig] = sets, Reference(rig, case, sets[0])
            sets, reference = prepared[rig]
            # On a GPU the sampler replays a graph, which keeps the kernels that were chosen here.
            with contextlib.nullcontext() if name == OURS else rig.at_precision_of(case):
                entry = enter(rig, case, sets)
                accuracy = result.accuracy[name] = checked(rig, case, reference, entry.first_result)
                if not accuracy.right:
                    result.failures[name] = wrong_text(accuracy)
                samplers[name] = entry.make_sampler()
        except Exception as error:
            fail(name, error)

    if isinstance(case, EinsumCase) and case.is_permutation and session.rig in prepared:
        try:
            samplers[_COPY] = contenders.plain_copy(session.rig, prepared[session.rig][0])
        except Exception as error:
            fail(_COPY, error)

    result.seconds = timing.interleave(samplers, session.seconds, fail)
    result.copy_seconds = result.seconds.pop(_COPY, None)
    if result.behind:
        pair = {name: samplers[name] for name in (OURS, session.vendor)}
        result.seconds |= timing.interleave(pair, _RETIMING_FACTOR * session.seconds, fail)
        result.retimed = True
    return result
