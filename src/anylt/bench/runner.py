"""Runs sections of cases, with a progress bar."""

from collections.abc import Sequence
from typing import Any

from rich.progress import Progress

from anylt import dtypes
from anylt.bench.contraction import AnyCase, EinsumCase
from anylt.bench.listing import drop_duplicates, drop_too_large
from anylt.bench.measure import measure
from anylt.bench.results import Section, failure_text
from anylt.bench.roofline import Roofline
from anylt.bench.session import Session
from anylt.bench.suites import OVERHEADS
from anylt.bench.terminal import progress_bar
from anylt.errors import Unsupported
from anylt.planning.plan import Plan
from anylt.tuning.contest import compiling_pool


def run(
    session: Session, roofline: Roofline, products: Sequence[Section], overheads: Sequence[Section]
) -> bool:
    """Fill in the sections. Returns False if the run was cut short; what it had measured is kept."""
    for section in products:
        drop_duplicates(section)
        drop_too_large(section, session.device)
    cases = [case for section in products for case in section.cases]
    for case in cases:
        if not dtypes.rank(case.dtype):
            raise Unsupported(f"the benchmark takes floating-point and complex dtypes, not {case.dtype}")
        if isinstance(case, EinsumCase) and len(case.inputs) > 2:
            raise Unsupported(
                f"the benchmark takes one or two operands; time the steps of {case.equation} apart"
            )
    progress = progress_bar()
    try:
        with progress, session.active():
            # A failure comes up again, and is reported, when the case is measured.
            plan_all(cases, progress, device=session.device, **session.options)
            task = progress.add_task("", total=len(cases) + len(overheads))
            for section in products:
                for case in section.cases:
                    progress.update(task, description=str(case), refresh=True)
                    section.results.append(measure(session, roofline, case))
                    # After a fault, the device would fail every later case.
                    session.rig.drain()
                    progress.advance(task)
            for section in overheads:
                progress.update(task, description=section.name, refresh=True)
                section.overheads.extend(OVERHEADS[section.name](session))
                progress.advance(task)
    except (KeyboardInterrupt, Exception) as error:
        session.notes.append(f"The run stopped early. {failure_text(error).removesuffix(':')}")
        return False
    return True


def plan_all(cases: Sequence[AnyCase], progress: Progress, **options: Any) -> list[Plan | str]:
    """Each case's plan, or why it has none. Their kernels are compiled side by side."""

    def plan(case: AnyCase) -> Plan | str:
        try:
            return case.plan(**options)
        except Exception as error:
            return failure_text(error)

    task, pool, plans = progress.add_task("planning", total=len(cases)), compiling_pool(), []
    try:
        for made in pool.map(plan, cases):
            plans.append(made)
            progress.update(task, advance=1, refresh=True)
    finally:
        pool.shutdown(cancel_futures=True)
    progress.remove_task(task)
    return plans
