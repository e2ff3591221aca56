"""Runs sections of cases, with a progress bar."""

from collections.abc import Sequence
from typing import Any

from rich.progress import Progress

from anylt import dtypes
from anylt.bench.case import Case, distinct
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
        _drop_duplicates(section)
    cases = [case for section in products for case in section.cases]
    for case in cases:
        if not dtypes.rank(case.dtype):
            raise Unsupported(f"the benchmark takes floating-point and complex dtypes, not {case.dtype}")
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


def _drop_duplicates(section: Section) -> None:
    listed, section.cases = len(section.cases), distinct(section.cases)
    if listed > len(section.cases):
        section.notes.append(f"Duplicates were timed once: {len(section.cases)} of {listed} cases differ.")


def plan_all(cases: Sequence[Case], progress: Progress, **options: Any) -> list[Plan | str]:
    """Each case's plan, or why it has none. Their kernels are compiled side by side."""

    def plan(case: Case) -> Plan | str:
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
