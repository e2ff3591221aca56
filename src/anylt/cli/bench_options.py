"""The options that describe one product, or many, which the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from anylt import dtypes
from anylt.device import HOST, Location
from anylt.errors import InvalidInput

if TYPE_CHECKING:
    from anylt.bench.contraction import AnyCase
    from anylt.bench.files import Wanted
    from anylt.bench.results import Section

#: Some work failed or was cut short.
FAILED_EXIT_CODE = 1
DEFAULT_TOP = 200
_PANEL = "One product"


def _option(flag: str, description: str, **settings: Any) -> Any:
    return typer.Option(flag, help=description, rich_help_panel=_PANEL, show_default=False, **settings)


M = Annotated[int | None, _option("-m", "Rows of the result.", min=1)]
N = Annotated[int | None, _option("-n", "Columns of the result.", min=1)]
K = Annotated[int | None, _option("-k", "Length of each sum.", min=1)]
Batch = Annotated[int | None, _option("--batch", "Number of independent products.", min=1)]
Equation = Annotated[str | None, _option("--equation", 'A contraction instead, such as "adb,cd->cba".')]
Extents = Annotated[list[str] | None, _option("--extents", "Of its labels, such as a=384,b=384,c=24,d=384.")]
Odd = Annotated[bool, typer.Option("--odd", help="Add 1 to every even extent.")]
Dtype = Annotated[
    str | None, _option("--dtype", "Such as bf16 or fp32; by default bf16 on a GPU, fp32 on a CPU.")
]
Layout = Annotated[str | None, _option("--layout", "NN (default), NT (a linear layer), TN or TT; row-major.")]
Bias = Annotated[bool, _option("--bias", "Add a bias to each row.")]
Activation = Annotated[
    str | None,
    _option("--activation", "Such as relu, gelu or swiglu; or a user's soft_cap or clamped_swiglu."),
]
Precision = Annotated[str | None, _option("--precision", "For fp32: full (default), ieee, high or tf32.")]
Backend = Annotated[str | None, typer.Option("--backend", help="Force one of anylt's backends.")]
Device = Annotated[
    str | None, typer.Option("--device", help="An index, cuda:N or cpu; by default the first.")
]
Files = Annotated[
    list[Path] | None, typer.Argument(metavar="[FILE]...", help="Files of shapes, or logs of a program.")
]
Csv = Annotated[list[Path] | None, typer.Option("--csv", help="A file of shapes, as the argument.")]
Tokens = Annotated[
    list[str] | None,
    typer.Option("--tokens", help="Values of m, such as 1,16,4096, for -n -k and files without m."),
]
Top = Annotated[
    int, typer.Option("--top", min=1, help="How many of a log's problems to take, heaviest first.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def device_argument(device: str | None) -> int | str | None:
    return int(device) if device and device.isdecimal() else device


def given_fields(
    batch: int | None,
    dtype: str | None,
    layout: str | None,
    bias: bool,
    activation: str | None,
    precision: str | None,
) -> dict[str, Any]:
    """The fields of a `Case` that the command line sets."""
    fields = {
        "batch": batch,
        "dtype": dtype and dtypes.name_of(dtype.lower(), "--dtype"),
        "layout": layout and layout.upper(),
        "bias": bias,
        "activation": activation and activation.lower(),
        "precision": precision and precision.lower(),
    }
    return {name: value for name, value in fields.items() if value}


def sizes(m: int | None, n: int | None, k: int | None) -> tuple[int, int, int]:
    if m is None or n is None or k is None:
        missing = [flag for flag, size in (("-m", m), ("-n", n), ("-k", k)) if size is None]
        raise InvalidInput(f"a product needs -m, -n and -k; add {' and '.join(missing)}")
    return m, n, k


def contraction(equation: str | None, extents: list[str] | None, fields: dict[str, Any]) -> "list[AnyCase]":
    """That of --equation and --extents, if they are given."""
    from anylt.bench.contraction import EinsumCase, parse_extents

    if equation is None:
        if extents:
            raise InvalidInput(
                '--extents are those of a contraction; add its --equation, such as "ab,bc->ca"'
            )
        return []
    return [EinsumCase.of(equation, parse_extents(",".join(extents or ())), **fields)]


def words(values: list[str] | None) -> list[str]:
    """A repeatable option's values, each of which may be a list with commas."""
    return list(dict.fromkeys(" ".join(values or ()).replace(",", " ").lower().split()))


def token_counts(values: list[str] | None) -> list[int]:
    for word in words(values):
        if not word.isdecimal() or len(word) > 18 or word.startswith("0"):
            raise InvalidInput(f"--tokens: {word!r} is not a count; write, for example, --tokens 1,16,4096")
    return [int(word) for word in words(values)]


def default_dtype(location: Location) -> str:
    return "float32" if location == HOST else "bfloat16"


def listed_cases(
    paths: list[Path],
    mnk: tuple[int | None, int | None, int | None],
    contractions: "list[AnyCase]",
    wanted: "Wanted",
    odd: bool,
) -> "Section":
    """The distinct cases of -m -n -k, of -n -k with --tokens, of --equation and of files, with the files' notes."""
    from anylt.bench.case import Case
    from anylt.bench.files import read_file
    from anylt.bench.listing import distinct
    from anylt.bench.results import Section

    (m, n, k), counts, listed = mnk, wanted.tokens, Section("", contractions)
    if m and counts and not paths:
        raise InvalidInput("-m and --tokens each give the rows; keep one")
    if any(mnk):
        # As in a file without m, token counts are for a linear layer.
        layout: dict[str, Any] = {} if m else {"layout": "NT"}
        rows = counts if counts and not m else [m]
        listed.cases += [Case(*sizes(each, n, k), **layout | wanted.fields) for each in rows]
    elif not (paths or contractions):
        raise InvalidInput(
            "no product is named; give -m, -n and -k, or -n, -k and --tokens, or --equation, or a file of shapes"
        )
    for path in paths:
        section = read_file(path, wanted)
        listed.cases += section.cases
        listed.notes += [f"{section.name}: {note}" for note in (*section.notes, *section.omissions())]
    listed.cases = distinct(case.made_odd() if odd else case for case in listed.cases)
    return listed
