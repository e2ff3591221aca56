"""What the planner knows about a device: plain data."""

from dataclasses import dataclass
from typing import NamedTuple


class Location(NamedTuple):
    """Where an array lives: the runtime ("cpu", "cuda", "hip", "opencl" or a framework's own name) and its ordinal."""

    runtime: str
    ordinal: int = 0

    def __str__(self) -> str:
        return "cpu" if self.runtime == "cpu" else f"{self.runtime}:{self.ordinal}"


HOST = Location("cpu")
OPENCL = "opencl"


@dataclass(frozen=True)
class Device:
    """A device's identity, size and rates. A number that is not known is 0."""

    location: Location
    name: str
    arch: str = ""
    compute_units: int = 0
    chiplets: int = 1
    memory_bytes: int = 0
    l2_bytes: int = 0
    #: The most that one block can use.
    shared_memory_bytes: int = 0
    #: The memory's peak, in bytes a second.
    bandwidth: float = 0.0
    clock_hz: float = 0.0

    def __str__(self) -> str:
        return f"{self.location} ({', '.join(filter(None, (self.name, self.arch)))})"
