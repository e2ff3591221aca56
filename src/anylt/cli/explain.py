"""`anylt explain`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from anylt.cli import bench_options as options
from anylt.errors import InvalidInput, Unsupported


def explain(
    file: Annotated[
        Path | None, typer.Argument(help="With --plot: an image to write, such as tiles.png.")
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
    backend: options.Backend = None,
    device: options.Device = None,
    plot: Annotated[
        bool, typer.Option("--plot", help="Draw the tiles over the workers, here or in FILE.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Say how a product would run: the choice, its copies, and why the rest lost."""
    from anylt.bench.case import Case
    from anylt.cli.plot import Chart
    from anylt.probe.live import resolve_location

    if file and not plot:
        raise InvalidInput(f"explain takes a file only as an image to draw in; write --plot {file}")
    if equation is not None and (m or n or k):
        raise InvalidInput("--equation and -m -n -k each name a product; keep one")
    location = resolve_location(options.device_argument(device))
    fields: dict[str, Any] = {"dtype": options.default_dtype(location)}
    fields |= options.given_fields(batch, dtype, layout, bias, activation, precision)
    (case,) = options.contraction(equation, extents, fields) or [Case(*options.sizes(m, n, k), **fields)]
    case = case.made_odd() if odd else case
    plan = case.plan(device=str(location), backend=backend)
    explanation, chart, obstacle = plan.explain(), None, None
    if plot:
        try:
            chart = Chart(f"{case}: {plan.algorithm}", plan.pieces())
        except Unsupported as error:
            obstacle = str(error)
    if chart and file:
        chart.save(file)
    if as_json:
        drawn = {"plot": chart.as_data() if chart else None, "why_no_plot": obstacle} if plot else {}
        print(json.dumps(explanation.data | drawn, indent=2))
    else:
        print(explanation)
        if obstacle:
            print(f"no plot    {obstacle}")
        elif file:
            print(f"plot       {file}")
        elif chart:
            chart.print()
    if file and obstacle:
        raise typer.Exit(options.FAILED_EXIT_CODE)


def register(app: typer.Typer) -> None:
    app.command()(explain)
