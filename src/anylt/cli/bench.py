"""`anylt bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from anylt.cli import bench_options as options
from anylt.errors import InvalidInput


def _write(path: Path, mode: str, text: str) -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InvalidInput(f"--output: {path} cannot be written: {error.strerror}") from None


def bench(
    files: options.Files = None,
    suite: Annotated[
        list[str] | None,
        typer.Option(
            help="layers (default), unaligned, small, square, single, fused, contractions, permutations, "
            "reductions, host or startup. Repeatable."
        ),
    ] = None,
    csv: options.Csv = None,
    tokens: Annotated[
        list[str] | None, typer.Option(help="Values of m, such as 1,16,4096, for layers and files without m.")
    ] = None,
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
    peers: Annotated[
        list[str] | None,
        typer.Option(
            help="Of torch, compile, jax, cupy, numpy; by default all installed but compile and jax."
        ),
    ] = None,
    backend: options.Backend = None,
    batch_invariant: Annotated[
        bool, typer.Option("--batch-invariant", help="Run anylt with batch_invariant=True.")
    ] = False,
    device: options.Device = None,
    seconds: Annotated[
        float, typer.Option(help="Time spent sampling each case; 0.02 for a quick look.")
    ] = 0.15,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of the random operands.")] = 0,
    as_json: options.Json = False,
    output: Annotated[Path | None, typer.Option(help="Also write the JSON to this file.")] = None,
) -> None:
    """Time anylt against the installed libraries, and check each result against fp64."""
    from anylt.bench import report, suites
    from anylt.bench.case import Case
    from anylt.bench.results import Section
    from anylt.bench.roofline import Roofline
    from anylt.bench.runner import run
    from anylt.bench.session import open_session
    from anylt.bench.shapes_csv import read_shapes

    paths, names, counts = [*(files or ()), *(csv or ())], options.words(suite), options.token_counts(tokens)
    sizes = options.sizes(m, n, k) if m or n or k else None
    given = options.given_fields(batch, dtype, layout, bias, activation, precision)
    if not (paths or names or sizes or equation is not None):
        names = ["layers"]
    known = [*suites.PRODUCTS, *suites.OVERHEADS]
    for name in names:
        if name not in known:
            raise InvalidInput(f"--suite: {name!r} is not a suite; use {', '.join(known)}")
    if counts and not paths and not {"layers", "fused"} & {*names}:
        raise InvalidInput(
            "--tokens applies to the layers and fused suites and to files without m; add one, or leave it out"
        )
    if not 0 <= seconds <= 3600:
        raise InvalidInput(f"--seconds must be between 0 and 3600, not {seconds}")
    if output:
        if output.exists() and any(path.exists() and output.samefile(path) for path in paths):
            raise InvalidInput(f"--output: {output} is also a file of shapes; name another file")
        # Fails now, not after the run.
        _write(output, "a", "")

    ours = {"backend": backend, "batch_invariant": batch_invariant}
    session = open_session(options.device_argument(device), options.words(peers), ours, seconds, seed)
    defaults: dict[str, Any] = {"dtype": session.default_dtype} | given
    scale = suites.Scale(session.on_gpu, session.default_dtype, counts)
    products = [Section("product", [Case(*sizes, **defaults)])] if sizes else []
    if named := options.contraction(equation, extents, defaults):
        products.append(Section("contraction", named))
    products += [
        Section(name, [case.with_fields(given) for case in suites.PRODUCTS[name](scale)])
        for name in names
        if name in suites.PRODUCTS
    ]
    products += [read_shapes(path, defaults, counts) for path in paths]
    for section in products if odd else ():
        section.cases = [case.made_odd() for case in section.cases]
    overheads = [Section(name) for name in names if name in suites.OVERHEADS]

    roofline, sections = Roofline(session), products + overheads
    ok = run(session, roofline, products, overheads) and all(section.ok for section in sections)
    data = json.dumps(report.as_data(session, roofline, sections, ok), indent=2)
    if as_json:
        print(data)
    else:
        report.print_tables(session, roofline, sections)
    if output:
        _write(output, "w", data + "\n")
    if not ok:
        raise typer.Exit(options.FAILED_EXIT_CODE)


def register(app: typer.Typer) -> None:
    app.command()(bench)
