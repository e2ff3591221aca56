"""`anylt explain`."""

import json

import typer

from anylt.cli import bench_options as options


def explain(
    m: options.M = None,
    n: options.N = None,
    k: options.K = None,
    batch: options.Batch = None,
    dtype: options.Dtype = None,
    layout: options.Layout = None,
    bias: options.Bias = False,
    activation: options.Activation = None,
    backend: options.Backend = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Say how a product would run: the choice, its copies, and why the rest lost."""
    from anylt.bench.case import Case
    from anylt.probe.live import resolve_location

    sizes = options.sizes(m, n, k)
    location = resolve_location(options.device_argument(device))
    fields = options.with_default_dtype(
        options.given_fields(batch, dtype, layout, bias, activation), location
    )
    explanation = Case(*sizes, **fields).plan(device=str(location), backend=backend).explain()
    print(json.dumps(explanation.data, indent=2) if as_json else explanation)


def register(app: typer.Typer) -> None:
    app.command()(explain)
