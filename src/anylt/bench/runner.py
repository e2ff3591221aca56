"""Runs sections of cases, with a progress bar."""

import contextlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from anylt import dtypes
from anylt.bench.case import Case, distinct
from anylt.bench.measure import measure
from anylt.bench.results import Section, failure_text
from anylt.bench.roofline import Roofline
from anylt.bench.session import Session
from anylt.bench.suites import OVERHEADS
from anylt.errors import Unsupported

_MAX_PLANNING_THREADS = 16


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
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # Drawn only between measurements: a thread that redraws would take the interpreter's lock during them.
    progress = Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    )
    try:
        with progress, session.active():
            _plan_all(session, cases, progress)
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


def _plan_all(session: Session, cases: Sequence[Case], progress: Progress) -> None:
    """Kernels compile in subprocesses, so threads build them side by side, ahead of any timing."""

    def plan(case: Case) -> None:
        # A failure comes up again, and is reported, when the case is measured.
        with contextlib.suppress(Exception):
            case.plan(device=session.device, backend=session.backend)

    task = progress.add_task("planning", total=len(cases))
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_PLANNING_THREADS))
    try:
        for _ in pool.map(plan, cases):
            progress.update(task, advance=1, refresh=True)
    finally:
        pool.shutdown(cancel_futures=True)
    progress.remove_task(task)
