"""The options that describe one product, which `bench` and `explain` share."""

from typing import Annotated, Any

import typer

from anylt import dtypes
from anylt.errors import InvalidInput

_PANEL = "One product"


def _option(flag: str, description: str, **settings: Any) -> Any:
    return typer.Option(flag, help=description, rich_help_panel=_PANEL, show_default=False, **settings)


M = Annotated[int | None, _option("-m", "Rows of the result.", min=1)]
N = Annotated[int | None, _option("-n", "Columns of the result.", min=1)]
K = Annotated[int | None, _option("-k", "Length of each sum.", min=1)]
Batch = Annotated[int | None, _option("--batch", "Number of independent products.", min=1)]
Dtype = Annotated[
    str | None, _option("--dtype", "Such as bf16 or fp32; by default bf16 on a GPU, fp32 on a CPU.")
]
Layout = Annotated[str | None, _option("--layout", "NN (default), NT (a linear layer), TN or TT; row-major.")]
Bias = Annotated[bool, _option("--bias", "Add a bias to each row.")]
Activation = Annotated[str | None, _option("--activation", "relu, gelu, gelu_tanh, silu, sigmoid or tanh.")]
Backend = Annotated[str | None, typer.Option("--backend", help="Force one of anylt's backends.")]
Device = Annotated[
    str | None, typer.Option("--device", help="An index, cuda:N or cpu; by default the first.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def device_argument(device: str | None) -> int | str | None:
    return int(device) if device and device.isdecimal() else device


def given_fields(
    batch: int | None, dtype: str | None, layout: str | None, bias: bool, activation: str | None
) -> dict[str, Any]:
    """The fields of a `Case` that the command line sets."""
    fields = {
        "batch": batch,
        "dtype": dtype and dtypes.name_of(dtype.lower(), "--dtype"),
        "layout": layout and layout.upper(),
        "bias": bias,
        "activation": activation and activation.lower(),
    }
    return {name: value for name, value in fields.items() if value}


def sizes(m: int | None, n: int | None, k: int | None) -> tuple[int, int, int]:
    if m is None or n is None or k is None:
        missing = [flag for flag, size in (("-m", m), ("-n", n), ("-k", k)) if size is None]
        raise InvalidInput(f"a product needs -m, -n and -k; add {' and '.join(missing)}")
    return m, n, k
