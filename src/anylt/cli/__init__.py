"""The `anylt` command. Each module named here adds its commands through `register(app)`."""

import importlib
import os
import sys

import typer

from anylt.errors import Error
from anylt.planning import recording

_COMMAND_MODULES: tuple[str, ...] = (
    # What a device supports
    "devices",
    "supports",
    "caps",
    "builds",
    # What a product runs on, and how fast
    "explain",
    "bench",
    "tune",
    "cache",
)

#: Bad input, as for a usage error. 1 and 3 are answers of `anylt supports`.
_ERROR_EXIT_CODE = 2


def make_app() -> typer.Typer:
    app = typer.Typer(help="One matmul API for every device.", no_args_is_help=True, add_completion=False)
    app.callback()(lambda: None)
    for module in _COMMAND_MODULES:
        importlib.import_module(f"anylt.cli.{module}").register(app)
    return app


def main() -> None:
    # The benchmark would add its own calls to the record that it has been given.
    os.environ.pop(recording.VARIABLE, None)
    try:
        make_app()(prog_name="anylt")
    except Error as error:
        print(f"anylt: {error}", file=sys.stderr)
        sys.exit(_ERROR_EXIT_CODE)
