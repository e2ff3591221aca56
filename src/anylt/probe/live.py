"""The device behind a call, whose runtime may be started: the caller is about to use it."""

import contextlib
from dataclasses import replace
from functools import cache
from typing import Any

from anylt.device import OPENCL, Device, Location
from anylt.errors import BackendNotFound, Error, InvalidInput
from anylt.probe import inventory
from anylt.probe.architectures import typical_device
from anylt.runtime.base import GPU_RUNTIMES, gpu_at


@cache
def device_at(location: Location) -> Device:
    if location.runtime in GPU_RUNTIMES:
        device = gpu_at(location).device
        return _completed(device) if location.runtime == "hip" else device
    entry = inventory.entry_at(location)
    return Device(location, location.runtime) if entry is None else entry.device


def _completed(device: Device) -> Device:
    """HIP counts RDNA's compute units in pairs, one chiplet's L2, and no chiplets or usable memory rate."""
    entry = inventory.entry_at(device.location)
    if entry is not None and entry.device.arch == device.arch:
        listed = entry.device
        units = listed.compute_units or device.compute_units
        device = replace(device, name=listed.name if entry.caveat else device.name)
        device = replace(device, compute_units=units, chiplets=listed.chiplets)
    typical = typical_device(device.arch)
    # A partition, or a smaller part, has about its share of the memory's rate.
    share = min(device.compute_units / typical.compute_units, 1)
    return replace(device, l2_bytes=device.l2_bytes * device.chiplets, bandwidth=typical.bandwidth * share)


def resolve_location(device: Any) -> Location:
    """Where `device=` points: an index in `devices()`, a name like "cuda:1", a device, None for the first."""
    if isinstance(device, Device):
        return device.location
    if device is None and not inventory.fleet("cuda").complete:
        # The search's subprocess failed. That is no reason to plan for the CPU if a GPU works.
        with contextlib.suppress(Error):
            return device_at(Location("cuda")).location
    reference = inventory.default_location() if device is None else inventory.reference_to(device)
    if isinstance(reference, Location) and reference.runtime in GPU_RUNTIMES:
        # A name needs no list of the others, and the runtime has the last word on it.
        with contextlib.suppress(Error):
            return device_at(reference).location
    if reference is not None and (entry := inventory.entry_at(reference)) is not None:
        return entry.device.location
    if (
        isinstance(reference, Location)
        and reference.runtime == OPENCL
        and (note := inventory.fleet(OPENCL).note)
    ):
        raise BackendNotFound(f"there is no OpenCL device: {note}")
    raise InvalidInput(f"device={device!r} is not a device here; use {inventory.choices()}")
