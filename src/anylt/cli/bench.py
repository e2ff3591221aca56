"""`anylt bench`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from anylt.cli import bench_options as options
from anylt.errors import InvalidInput


def _write(option: str, path: Path, mode: str, text: str) -> None:
    try:
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InvalidInput(f"{option}: {path} cannot be written: {error.strerror}") from None


def _check_destinations(destinations: dict[str, Path | None], sources: list[Path]) -> None:
    """Fails now, not after the run."""
    taken = dict.fromkeys(sources, "a file of shapes")
    for option, path in destinations.items():
        if path:
            for other, use in taken.items():
                if path.exists() and other.exists() and path.samefile(other):
                    raise InvalidInput(f"{option}: {path} is also {use}; name another file")
            _write(option, path, "a", "")
            taken[path] = f"the file for {option}"


def bench(
    context: typer.Context,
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
    html: Annotated[
        Path | None, typer.Option(help="Also write a page with a roofline plot to this file.")
    ] = None,
) -> None:
    """Time anylt against the installed libraries, and check each result against fp64.

    The flags of a hipblaslt-bench command may be given too.
    """
    from anylt.bench import page, report, suites
    from anylt.bench.case import Case
    from anylt.bench.files import Wanted, read_file
    from anylt.bench.results import Section
    from anylt.bench.roofline import Roofline
    from anylt.bench.runner import run
    from anylt.bench.session import open_session
    from anylt.cli import hipblaslt_flags

    files, foreign = hipblaslt_flags.split(files or ())
    # Both programs have --precision, and theirs names a type.
    if precision and precision.lower().endswith(("_r", "_c")):
        foreign, precision = [*foreign, "--precision", precision], None
    own = [flag for parameter in context.command.params for flag in parameter.opts]
    products = [hipblaslt_flags.section_of(foreign, (m, n, k), own)] if foreign else []
    paths, names, counts = [*files, *(csv or ())], options.words(suite), options.token_counts(tokens)
    sizes = options.sizes(m, n, k) if (m or n or k) and not foreign else None
    given = options.given_fields(batch, dtype, layout, bias, activation, precision)
    if not (paths or names or sizes or foreign or equation is not None):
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
    _check_destinations({"--output": output, "--html": html}, paths)

    ours = {"backend": backend, "batch_invariant": batch_invariant}
    session = open_session(options.device_argument(device), options.words(peers), ours, seconds, seed)
    wanted = Wanted(given, session.default_dtype, counts, top)
    scale = suites.Scale(session.on_gpu, session.default_dtype, counts)
    for section in products:
        section.cases = [case.with_fields(given) for case in section.cases]
    products += [Section("product", [Case(*sizes, **wanted.fields)])] if sizes else []
    if named := options.contraction(equation, extents, wanted.fields):
        products.append(Section("contraction", named))
    products += [
        Section(name, [case.with_fields(given) for case in suites.PRODUCTS[name](scale)])
        for name in names
        if name in suites.PRODUCTS
    ]
    products += [read_file(path, wanted) for path in paths]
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
        _write("--output", output, "w", data + "\n")
    if html:
        _write("--html", html, "w", page.as_html(session, roofline, sections))
    if not ok:
        raise typer.Exit(options.FAILED_EXIT_CODE)


def register(app: typer.Typer) -> None:
    app.command(context_settings={"ignore_unknown_options": True})(bench)
