"""`anylt supports`."""

import json
from typing import Annotated

import typer

from anylt.cli import bench_options as options
from anylt.support import api

_EXIT_CODES = {"yes": 0, "no": 1, "unknown": 3}

Buildable = Annotated[bool, typer.Option("--buildable", help="Ask what can be built, whatever is installed.")]


def supports(
    backend: Annotated[str, typer.Argument(help="cublaslt, hipblaslt, hiptensor, triton, opencl or native.")],
    arch: Annotated[str | None, typer.Option(help="Such as gfx942 or sm_90; no GPU is needed.")] = None,
    device: options.Device = None,
    feature: Annotated[str | None, typer.Option(help="One of those that `anylt caps` lists.")] = None,
    dtype: Annotated[str | None, typer.Option(help="The operands' dtype, such as bf16.")] = None,
    layout: options.Layout = None,
    bias: options.Bias = False,
    activation: options.Activation = None,
    m: options.M = None,
    n: options.N = None,
    k: options.K = None,
    buildable: Buildable = False,
    verify: Annotated[bool, typer.Option("--verify", help="Run a small product, and check it.")] = False,
    as_json: options.Json = False,
) -> None:
    """Say whether a backend supports a device or an architecture. Exits 0 for yes, 1 for no, 3 for unknown."""
    support = api.supports(
        backend,
        device=options.device_argument(device),
        arch=arch,
        feature=feature,
        dtype=dtype and dtype.lower(),
        layout=layout,
        activation=activation and activation.lower(),
        shape=options.sizes(m, n, k) if m or n or k else None,
        bias=bias or None,
        installed=not buildable,
        verify=verify,
    )
    print(json.dumps(support._asdict(), indent=2) if as_json else support)
    raise typer.Exit(_EXIT_CODES[support.answer])


def register(app: typer.Typer) -> None:
    app.command()(supports)
