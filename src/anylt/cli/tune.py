"""`anylt tune`."""

import json
import warnings
from typing import Annotated

import typer

from anylt.api import DEFAULT_CANDIDATES
from anylt.cli import bench_options as options


def tune(
    files: options.Files = None,
    csv: options.Csv = None,
    tokens: options.Tokens = None,
    top: options.Top = options.DEFAULT_TOP,
    m: options.M = None,
    n: options.N = None,
    k: options.K = None,
    equation: options.Equation = None,
    extents: options.Extents = None,
    odd: options.Odd = False,
    batch: options.Batch = None,
    dtype: options.Dtype = None,
    layout: options.Layout = None,
    bias: options.Bias = False,
    activation: options.Activation = None,
    precision: options.Precision = None,
    backend: options.Backend = None,
    device: options.Device = None,
    budget: Annotated[
        float | None, typer.Option(help="Seconds for the whole run, compiling included; by default no limit.")
    ] = None,
    candidates: Annotated[
        int, typer.Option(min=1, help="How many to take by estimate, beside each backend's first four.")
    ] = DEFAULT_CANDIDATES,
    revalidate: Annotated[
        bool, typer.Option("--revalidate", help="Also tune again what was tuned before an upgrade.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Measure the best few algorithms for each product, verify them, and store the winners."""
    from anylt.bench.files import Wanted
    from anylt.bench.listing import drop_too_large
    from anylt.bench.tuning_run import Run, job_for, outdated_jobs
    from anylt.planning.options import parse_options
    from anylt.probe.live import device_at, resolve_location
    from anylt.tuned import store
    from anylt.tuning.tuner import checked_budget, require_compiling

    seconds = checked_budget(budget, "--budget")
    parse_options({"backend": backend})
    require_compiling("tuning")
    # A bad file in ANYLT_TUNINGS is refused now, and not once for each product.
    store.loaded()
    target = device_at(resolve_location(options.device_argument(device)))
    jobs, notes = outdated_jobs(target) if revalidate else [], []
    if revalidate:
        notes.append(f"Entries for this device that were measured before an upgrade: {len(jobs)}.")
    if (
        (paths := [*(files or ()), *(csv or ())])
        or m
        or n
        or k
        or tokens
        or equation
        or extents
        or not revalidate
    ):
        given = options.given_fields(batch, dtype, layout, bias, activation, precision)
        wanted = Wanted(given, options.default_dtype(target.location), options.token_counts(tokens), top)
        named = options.contraction(equation, extents, wanted.fields)
        listed = options.listed_cases(paths, (m, n, k), named, wanted, odd)
        drop_too_large(listed, target)
        jobs += [job_for(case, device=target, backend=backend) for case in listed.cases]
        notes += listed.notes + listed.omissions()

    run = Run(target, jobs, notes)
    with warnings.catch_warnings():
        # The report says which tunings could not be stored.
        warnings.filterwarnings("ignore", "this tuning serves this process only")
        run.tune(seconds, candidates)
    if as_json:
        print(json.dumps(run.as_data(), indent=2))
    else:
        run.print_table()
    if not run.ok:
        raise typer.Exit(options.FAILED_EXIT_CODE)


def register(app: typer.Typer) -> None:
    app.command()(tune)
