"""The machine's devices, found without starting a runtime in this process."""

import numbers
import os
import sys
from collections.abc import Iterator
from typing import Any

from anylt.device import HOST, OPENCL, Device, Location
from anylt.probe import amd, nvidia, opencl
from anylt.probe.fleet import Entry, Fleet
from anylt.probe.surroundings import remembered

_FINDERS = {"cuda": nvidia.find_gpus, "hip": amd.find_gpus, OPENCL: opencl.find_devices}
#: The vendors' own, in the order of `devices`.
RUNTIMES = ("cuda", "hip")


@remembered
def fleet(runtime: str) -> Fleet:
    return _FINDERS[runtime]()


def host() -> Device:
    return Device(HOST, os.uname().machine)


def entries() -> Iterator[Entry]:
    """Every device in index order. A runtime's GPUs are looked for only when they are reached."""
    for runtime in RUNTIMES:
        yield from fleet(runtime).gpus
    generic, gpus = fleet(OPENCL).gpus, sum(x.is_gpu for x in opencl.listing().devices)
    yield from (*generic[:gpus], Entry(host()), *generic[gpus:])


def default_location() -> Location:
    """An OpenCL device serves only when it is asked for."""
    return next((entry.device.location for runtime in RUNTIMES for entry in fleet(runtime).gpus), HOST)


def location_named(name: str) -> Location | None:
    """A name such as "cpu", "cuda" or "hip:1" as a location, whether or not a device is there."""
    runtime, colon, ordinal = name.partition(":")
    if name == "cpu":
        return HOST
    if runtime not in _FINDERS or (colon and not (ordinal.isdecimal() and len(ordinal) < 10)):
        return None
    # PyTorch calls AMD's GPUs "cuda" too.
    if runtime == "cuda" and getattr(getattr(sys.modules.get("torch"), "version", None), "hip", None):
        runtime = "hip"
    return Location(runtime, int(ordinal or 0))


def reference_to(device: Any) -> int | Location | None:
    """`device=` as an index or a location; None if it is neither."""
    if isinstance(device, Device):
        return device.location
    if isinstance(device, numbers.Integral) and not isinstance(device, bool):
        return int(device)
    return location_named(str(device))


def entry_at(reference: int | Location) -> Entry | None:
    if isinstance(reference, int):
        return next((entry for index, entry in enumerate(entries()) if index == reference), None)
    candidates = fleet(reference.runtime).gpus if reference.runtime in _FINDERS else [Entry(host())]
    return next((entry for entry in candidates if entry.device.location == reference), None)


def choices() -> str:
    return ", ".join(f"{index} or '{entry.device.location}'" for index, entry in enumerate(entries()))
