"""`anylt archs` and `anylt cmake`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from anylt.cli.bench_options import Json
from anylt.cli.supports import Buildable
from anylt.errors import InvalidInput
from anylt.support.catalog import Catalog, catalog
from anylt.support.targets import GPU_BACKENDS


def _summary(backend: str, found: Catalog) -> str:
    if found.supported:
        source = "installed" if found.installed else "can be built"
        return f"{backend} ({source}): {' '.join(found.supported)}\n"
    return f"{backend}: {'unknown' if found.unknown else 'none'}: {next(iter(found.reasons.values()))}\n"


def archs(
    backends: Annotated[
        list[str] | None, typer.Argument(help=f"By default {', '.join(GPU_BACKENDS)}.")
    ] = None,
    format_name: Annotated[
        str | None, typer.Option("--format", help="json, cmake, c or bazel: a self-contained file to vendor.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    buildable: Buildable = False,
    as_json: Json = False,
) -> None:
    """List the architectures that each backend supports."""
    from anylt.support.formats import FORMATS

    if format_name not in (None, *FORMATS):
        raise InvalidInput(f"--format {format_name!r:.80} is not known; use {', '.join(FORMATS)}")
    if as_json and format_name not in (None, "json"):
        raise InvalidInput(f"give --json or --format {format_name}, not both")
    catalogs = {
        backend: catalog(backend, not buildable) for backend in dict.fromkeys(backends or GPU_BACKENDS)
    }
    if as_json or format_name:
        text = FORMATS[format_name or "json"](catalogs)
    else:
        text = "".join(_summary(*entry) for entry in catalogs.items())
    if output is None:
        print(text, end="")
        return
    try:
        output.write_text(text)
    except OSError as error:
        raise InvalidInput(f"--output {output} cannot be written ({error.strerror})") from None


def cmake(as_json: Json = False) -> None:
    """Print the folder of the CMake package, for -Danylt_DIR."""
    from anylt.support.cmake_package import folder

    print(json.dumps({"directory": str(folder())}) if as_json else folder())


def register(app: typer.Typer) -> None:
    app.command()(archs)
    app.command()(cmake)
