"""`anylt caps`."""

import json
from typing import Annotated, Any

import typer

from anylt.cli.bench_options import Json
from anylt.errors import InvalidInput
from anylt.probe import architectures, capabilities
from anylt.support.questions import checked_arch

_COLUMNS_A_TABLE = 12


def _described(arch: str, found: capabilities.Capabilities) -> dict[str, Any]:
    facts = architectures.FACTS.get(arch)
    return found.support._asdict() | {
        "features": {name: name in found.features for name in capabilities.FEATURES},
        "wave_size": capabilities.lanes_in(found.features),
        "chiplets": facts and facts.chiplets,
        "shared_memory_kib": facts and facts.shared_kib,
    }


def _table(columns: dict[str, dict[str, Any]]) -> str:
    def mark(column: dict[str, Any], feature: str) -> str:
        return "?" if column["answer"] == "unknown" else "yes" if column["features"][feature] else "-"

    rows = {"": list(columns)}
    rows |= {name: [mark(column, name) for column in columns.values()] for name in capabilities.FEATURES}
    for name in ("chiplets", "shared_memory_kib"):
        rows[name] = [str(column[name] or "?") for column in columns.values()]
    return "\n".join(f"{name:<18}" + "".join(f" {cell:>7}" for cell in cells) for name, cells in rows.items())


def caps(
    arch: Annotated[list[str] | None, typer.Option(help="Only this architecture; may be repeated.")] = None,
    as_json: Json = False,
) -> None:
    """Print what Triton can generate for each architecture. What is not shipped or cached is probed."""
    archs = []
    for spelling in arch or architectures.FACTS:
        if (name := checked_arch(spelling)) is None:
            raise InvalidInput(
                f"--arch {spelling!r} is not an architecture; write it like sm_90, 9.0 or gfx942"
            )
        archs.append(name)
    if capabilities.compiler_is_present():
        found = capabilities.survey(archs, thorough=True)
    else:
        found = {name: capabilities.of_newest_release(name) for name in archs}
    columns = {name: _described(name, found[name]) for name in archs}
    if as_json:
        print(json.dumps({"triton": capabilities.compiler_version(), "architectures": columns}, indent=2))
        return
    print(f"Triton {capabilities.compiler_version() or 'is not installed; these are for its newest release'}")
    entries = list(columns.items())
    for start in range(0, len(entries), _COLUMNS_A_TABLE):
        print(f"\n{_table(dict(entries[start : start + _COLUMNS_A_TABLE]))}")
    for reason in dict.fromkeys(column["reason"] for column in columns.values() if column["answer"] != "yes"):
        print(f"note: {reason}")


def register(app: typer.Typer) -> None:
    app.command()(caps)
