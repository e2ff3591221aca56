"""The device behind a call, whose runtime may be started: the caller is about to use it."""

import platform
from functools import cache
from typing import Any

from anylt.device import HOST, Device, Location
from anylt.errors import Error, InvalidInput
from anylt.runtime.base import GPU_RUNTIMES, gpu_at


@cache
def device_at(location: Location) -> Device:
    if location.runtime in GPU_RUNTIMES:
        return gpu_at(location).device
    return Device(location, platform.machine() if location == HOST else location.runtime)


def _locations() -> list[Location]:
    found: list[Location] = []
    try:
        while True:
            found.append(device_at(Location("cuda", len(found))).location)
    except Error:
        return [*found, HOST]


def resolve_location(device: Any) -> Location:
    """Where `device=` points: an index, a name such as "cuda:1" or "cpu", a device object, or None for the first."""
    if isinstance(device, Device):
        return device.location
    if str(device) == "cpu":
        return HOST
    known = _locations()
    if device is None:
        return known[0]
    if type(device) is int and 0 <= device < len(known):
        return known[device]
    for location in known:
        if str(device) in (str(location), str(location).removesuffix(":0")):
            return location
    choices = ", ".join(f"{index} or '{location}'" for index, location in enumerate(known))
    raise InvalidInput(f"device={device!r} is not a device here; use {choices}")
