"""Tunes many products within one time budget, and reports each winner beside the untuned choice."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anylt.bench.contraction import AnyCase
from anylt.bench.results import Total, failure_text
from anylt.bench.terminal import Grid, progress_bar, report_console, shown, shown_counts, shown_time, text
from anylt.composing import activation_function
from anylt.device import Device
from anylt.errors import Error
from anylt.planning.arguments import Arguments
from anylt.tuned import store
from anylt.tuned.entry import Entry, identity_of
from anylt.tuning import tuner
from anylt.tuning.results import Tuned, Tuning


@dataclass
class Job:
    label: str
    #: What the JSON says of the product.
    facts: dict[str, Any]
    #: Takes `budget` and `candidates`.
    tune: Callable[..., Tuned]
    tuning: Tuning | None = None
    failure: str | None = "not reached"

    @property
    def ok(self) -> bool:
        return self.tuning is not None and self.tuning.storage_failure is None


def job_for(case: AnyCase, **options: Any) -> Job:
    return Job(str(case), case.facts(), partial(case.tune, **options))


def _tune_again(entry: Entry, device: Device, budget: float, candidates: int) -> Tuned:
    specs = entry.specs()
    options = entry.data["options"] | {"device": device, "out_dtype": specs["out"].dtype}
    function = activation_function(entry.data["problem"]["activation"])
    return tuner.tune(Arguments(entry.form, specs, function, (1, 1), (), options), budget, candidates)


def outdated_jobs(device: Device) -> list[Job]:
    """For this device's entries that were measured before an upgrade. A user's function is not stored."""
    return [
        Job(entry.product(), {"m": entry.m, **entry.data["problem"]}, partial(_tune_again, entry, device))
        for entry in store.loaded().entries()
        if entry.data["device"] == identity_of(device) and entry.upgrades() and not entry.is_for_a_function
    ]


@dataclass
class Run:
    device: Device
    jobs: Sequence[Job]
    notes: list[str] = field(default_factory=list)
    #: False once a product has failed, or the run has been interrupted. A spent budget is no failure.
    ok: bool = True

    def tune(self, budget: float, candidates: int) -> None:
        """Each winner is stored as it is found, so stopping early loses only the product in hand."""
        deadline = time.monotonic() + budget
        try:
            with progress_bar() as progress:
                task = progress.add_task("", total=len(self.jobs))
                for done, job in enumerate(self.jobs):
                    if (left := deadline - time.monotonic()) <= 0:
                        self.notes.append(
                            f"The time budget ran out after {done} of {len(self.jobs)} products."
                        )
                        break
                    progress.update(task, completed=done, description=job.label, refresh=True)
                    try:
                        job.tuning, job.failure = job.tune(budget=left, candidates=candidates).tuning, None
                    except Error as error:
                        job.failure = str(error)
                    self.ok &= job.ok
        except (KeyboardInterrupt, Exception) as error:
            # After a fault, the device would fail every later product.
            self.notes.append(f"The run stopped early. {failure_text(error).removesuffix(':')}")
            self.ok = False

    @property
    def geometric_mean(self) -> float | None:
        """Of the untuned choice's time over the winner's."""
        speedups = [job.tuning.speedup for job in self.jobs if job.tuning and job.tuning.speedup]
        return statistics.geometric_mean(speedups) if speedups else None

    @property
    def total(self) -> Total | None:
        """Of the products that a file counts."""
        tuned = ((job.facts.get("count"), job.tuning) for job in self.jobs if job.tuning)
        return Total.of((count, tuning.untuned.seconds, tuning.winner.seconds) for count, tuning in tuned)

    def as_data(self) -> dict[str, Any]:
        return {
            "device": str(self.device),
            "file": store.own_path(),
            "cases": [
                {**job.facts, "ok": job.ok, "failure": job.failure}
                | (job.tuning.to_json() if job.tuning else {})
                for job in self.jobs
            ],
            "geometric_mean_speedup": self.geometric_mean,
            "total": self.total.as_data() if self.total else None,
            "notes": self.notes,
            "ok": self.ok,
        }

    def print_table(self) -> None:
        console = report_console()
        console.print(text(str(self.device), "bold") + text(" (microseconds a call)", "not bold"))
        counts = shown_counts([job.facts.get("count") for job in self.jobs])
        rows = [
            [
                str(job.facts.get("name", "")),
                job.label,
                count,
                shown_time(tuning.untuned.seconds),
                shown_time(tuning.winner.seconds),
                shown(tuning.speedup, "{:.2f}x"),
                str(sum(trial.failure is None for trial in tuning.trials)),
                str(tuning.winner.algorithm),
            ]
            for job, count in zip(self.jobs, counts, strict=True)
            if (tuning := job.tuning)
        ]
        if rows:
            headings = ["name", "case", "count", "untuned", "tuned", "gain", "timed", "algorithm"]
            console.print(Grid.of(headings, rows, [""] * len(rows)))
        for job in self.jobs:
            for trial in job.tuning.trials if job.tuning else ():
                if trial.failure:
                    console.print(text(f"{job.label}: rejected {trial.algorithm}: {trial.failure}", "yellow"))
            if not job.ok:
                reason = f"not stored: {job.tuning.storage_failure}" if job.tuning else job.failure
                console.print(text(f"{job.label}: {reason}", "red"))
        if self.geometric_mean:
            console.print(text(f"Geometric mean: {self.geometric_mean:.3f}x the untuned choice", "bold"))
        if stored := sum(bool(job.ok and job.tuning and job.tuning.trials) for job in self.jobs):
            console.print(text(f"Stored {stored} of {len(self.jobs)} in {store.own_path()}"))
        for note in self.notes:
            console.print(text(note))
        if self.total:
            console.print(text(self.total.sentence("untuned", "tuned"), "bold"))
