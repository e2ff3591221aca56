"""`anylt cache`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from anylt import cache
from anylt.cli import bench_options as options
from anylt.errors import InvalidInput
from anylt.tuned import store

Sources = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tuning files.")]

commands = typer.Typer(help="Show, warm or clear the cache, and move tunings between machines.")


def _report(context: typer.Context, data: dict[str, Any], lines: list[str], ok: bool = True) -> None:
    from anylt.bench.terminal import report_console, text

    # `--json` may stand before the subcommand or after it.
    if any(level and level.params.get("as_json") for level in (context, context.parent)):
        print(json.dumps(data, indent=2))
    else:
        console = report_console()
        for line in lines:
            console.print(text(line), soft_wrap=True)
    if not ok:
        raise typer.Exit(options.FAILED_EXIT_CODE)


def _usage(section: str) -> dict[str, int]:
    sizes = [size for _, size in cache.entries(section)]
    return {"entries": len(sizes), "bytes": sum(sizes)}


@commands.callback(invoke_without_command=True)
def _show_by_default(context: typer.Context, as_json: options.Json = False) -> None:
    if context.invoked_subcommand is None:
        show(context)


@commands.command()
def show(context: typer.Context, as_json: options.Json = False) -> None:
    """List what the cache holds, and every tuning in use."""
    sections, tunings = {section: _usage(section) for section in cache.SECTIONS}, store.Tunings()
    entries = tunings.entries()
    lines = [f"{'directory':<14}{cache.root()}"]
    lines += [f"{name:<14}{used['entries']}, {used['bytes']:,} bytes" for name, used in sections.items()]
    lines.append(f"{'tunings':<14}{len(entries)}, from {', '.join([*store.named_paths(), store.own_path()])}")
    lines += [
        f"  {entry.data['device']['name']}: {entry.product()}: {entry.algorithm}, {entry.data['us']} us"
        + " (measured before an upgrade)" * bool(entry.upgrades())
        for entry in entries
    ]
    lines += [f"{'not used':<14}{tunings.trouble}"] * bool(tunings.trouble)
    lines += [f"{'compiling':<14}off, by {cache.NO_COMPILE_VARIABLE}"] * cache.compiling_is_off()
    data = {
        "directory": cache.root(),
        "sections": sections,
        "tuning_file": store.own_path(),
        "read_only_tuning_files": store.named_paths(),
        "tunings": [entry.summary() for entry in entries],
        "trouble": tunings.trouble or None,
        "no_compile": cache.compiling_is_off(),
    }
    _report(context, data, lines)


@commands.command()
def warm(
    context: typer.Context,
    files: options.Files = None,
    csv: options.Csv = None,
    tokens: options.Tokens = None,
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
    as_json: options.Json = False,
) -> None:
    """Compile the kernels that these products will use, side by side."""
    from anylt.backends.triton.compiler import COMPILER
    from anylt.bench.files import Wanted
    from anylt.bench.runner import plan_all
    from anylt.bench.terminal import progress_bar
    from anylt.planning.options import parse_options
    from anylt.probe.live import resolve_location
    from anylt.tuning.tuner import require_compiling

    parse_options({"backend": backend})
    require_compiling("warming the cache")
    store.loaded()
    location = resolve_location(options.device_argument(device))
    given = options.given_fields(batch, dtype, layout, bias, activation, precision)
    wanted = Wanted(given, options.default_dtype(location), options.token_counts(tokens))
    paths, named = [*(files or ()), *(csv or ())], options.contraction(equation, extents, wanted.fields)
    listed = options.listed_cases(paths, (m, n, k), named, wanted, odd)
    if obstacle := cache.obstacle("kernels"):
        raise InvalidInput(f"{obstacle}; set ANYLT_CACHE_DIR to a folder that can be")
    before = _usage("kernels")["entries"]
    with progress_bar() as progress:
        plans = plan_all(listed.cases, progress, device=str(location), backend=backend)
        progress.add_task("compiling for other token counts", total=None)
        progress.refresh()
        COMPILER.finish()
    kernels = _usage("kernels")["entries"]
    cases, lines = [], []
    for case, plan in zip(listed.cases, plans, strict=True):
        failure, algorithm = (plan, None) if isinstance(plan, str) else (None, plan.algorithm)
        cases.append(case.facts() | {"algorithm": algorithm and algorithm.to_json(), "failure": failure})
        lines.append(f"{case}: {failure or algorithm}")
    lines += [*listed.notes, f"Kernels in {cache.root()}: {kernels}, of which {kernels - before} are new"]
    ok = not any(isinstance(plan, str) for plan in plans)
    data = {
        "cases": cases,
        "kernels": kernels,
        "new_kernels": kernels - before,
        "notes": listed.notes,
        "ok": ok,
    }
    _report(context, data, lines, ok)


@commands.command()
def clear(
    context: typer.Context,
    tunings: Annotated[bool, typer.Option("--tunings", help="Also delete this machine's tunings.")] = False,
    as_json: options.Json = False,
) -> None:
    """Delete what anylt can make again. Tunings stay, and so do files that anylt did not write."""
    from anylt.tuned import files

    count, nbytes, failures, own = 0, 0, [], store.own_path()
    for path, size in [entry for section in cache.SECTIONS for entry in cache.entries(section)]:
        try:
            Path(path).unlink(missing_ok=True)
            count, nbytes = count + 1, nbytes + size
        except OSError as error:
            failures.append(f"{path} cannot be removed: {error.strerror}")
    lines, forgotten = [f"Removed {count} entries, {nbytes:,} bytes, from {cache.root()}"], 0
    if os.path.exists(own) and not tunings:
        lines.append(f"Kept the tunings in {own}; --tunings removes them too")
    elif os.path.exists(own):
        try:
            forgotten = files.remove(own)
            lines.append(f"Removed {forgotten} tunings")
        except InvalidInput as error:
            failures.append(f"{error}; it was left in place")
    data = {"removed": count, "bytes": nbytes, "removed_tunings": forgotten, "failures": failures}
    _report(context, data, lines + failures[:10], not failures)


def _merge(context: typer.Context, sources: list[Path] | list[str], destination: Path | None) -> None:
    """Into a file, or into this machine's own. Nothing is written unless every source can be read."""
    from anylt.tuned import files

    entries = [entry for source in sources for entry in files.read(str(source))]
    total = files.add(str(destination), entries) if destination else store.keep(entries, overrule=False)
    data = {"file": str(destination or store.own_path()), "read": len(entries), "entries": total}
    _report(context, data, [f"Read {len(entries)} tunings; {data['file']} now holds {total}"])


@commands.command()
def export(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A new file, or a tuning file to add to.")],
    as_json: options.Json = False,
) -> None:
    """Write this machine's tunings to a file."""
    if not os.path.exists(store.own_path()):
        raise InvalidInput(f"there are no tunings in {cache.root()}; run `anylt tune` first")
    _merge(context, [store.own_path()], file)


@commands.command("import")
def import_files(context: typer.Context, sources: Sources, as_json: options.Json = False) -> None:
    """Add the tunings in these files to this machine's. Of two for one product, the newer stays."""
    _merge(context, sources, None)


@commands.command()
def merge(
    context: typer.Context,
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new file, or a tuning file to add to.")],
    as_json: options.Json = False,
) -> None:
    """Join tuning files into one. Of two tunings for one product, the newer stays."""
    _merge(context, sources, output)


def register(app: typer.Typer) -> None:
    app.add_typer(commands, name="cache")
