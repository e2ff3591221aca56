"""`anylt devices`."""

import json
from typing import Any

import typer

from anylt.cli.bench_options import Json
from anylt.device import OPENCL
from anylt.probe import inventory
from anylt.probe.fleet import Entry
from anylt.support.api import supports

_SERVING_BACKENDS = ("cublaslt", "hipblaslt", "triton", "native")


def _described(index: int, entry: Entry) -> dict[str, Any]:
    backends = ("opencl",) if entry.device.location.runtime == OPENCL else _SERVING_BACKENDS
    answers = {backend: supports(backend, device=index)._asdict() for backend in backends}
    figures = vars(entry.device) | {"location": str(entry.device.location)}
    return {"index": index, **figures, "caveat": entry.caveat, "backends": answers}


def _summary(device: dict[str, Any]) -> str:
    figures = {
        "compute units": device["compute_units"],
        "chiplets": device["chiplets"] * (device["chiplets"] > 1),
        "GiB": round(device["memory_bytes"] / 2**30),
    }
    facts = [device["name"], device["arch"], *(f"{value} {unit}" for unit, value in figures.items() if value)]
    lines = [f"{device['index']}  {device['location']}  {', '.join(filter(None, facts))}"]
    for backend, support in device["backends"].items():
        if device["location"] != "cpu" or support["answer"] == "yes":
            lines.append(f"     {backend:<10} {support['answer']:<8} {support['reason']}")
    return "\n".join(lines)


def devices(as_json: Json = False) -> None:
    """List the devices, and the backends that can serve each."""
    found = [_described(*entry) for entry in enumerate(inventory.entries())]
    if as_json:
        print(json.dumps(found, indent=2))
        return
    notes = (inventory.fleet(runtime).note for runtime in inventory.RUNTIMES)
    print("\n".join([*map(_summary, found), *(f"note: {note}" for note in notes if note)]))


def register(app: typer.Typer) -> None:
    app.command()(devices)
