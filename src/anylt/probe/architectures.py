"""Architectures: how people spell them, and what is known of their hardware."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from anylt.device import Device, Location

VENDORS = {"cuda": "NVIDIA", "hip": "AMD"}


class Facts(NamedTuple):
    """One well-known GPU of an architecture, by its nominal figures. Integrated ones have no memory."""

    product: str
    #: The most that one block can use. This and `lanes` hold for every GPU of the architecture.
    shared_kib: int
    #: fp32 lanes in a compute unit.
    lanes: int
    chiplets: int
    compute_units: int
    memory_gib: int
    l2_mib: int
    gigabytes_a_second: int
    megahertz: int


FACTS = {
    "sm_70": Facts("V100", 96, 64, 1, 80, 32, 6, 900, 1530),
    "sm_75": Facts("T4", 64, 64, 1, 40, 16, 4, 320, 1590),
    "sm_80": Facts("A100", 163, 64, 1, 108, 80, 40, 2039, 1410),
    "sm_86": Facts("RTX 3090", 99, 128, 1, 82, 24, 6, 936, 1695),
    "sm_87": Facts("Jetson AGX Orin", 163, 128, 1, 16, 0, 4, 205, 1300),
    "sm_89": Facts("L40S", 99, 128, 1, 142, 48, 96, 864, 2520),
    "sm_90": Facts("H100", 227, 128, 1, 132, 80, 50, 3350, 1980),
    "sm_100": Facts("B200", 227, 128, 1, 148, 180, 126, 7700, 1965),
    "sm_103": Facts("B300", 227, 128, 1, 148, 270, 126, 7700, 2030),
    "sm_110": Facts("Jetson Thor", 227, 128, 1, 20, 0, 32, 273, 1570),
    "sm_120": Facts("RTX 5090", 99, 128, 1, 170, 32, 96, 1792, 2410),
    "sm_121": Facts("GB10", 99, 128, 1, 48, 0, 24, 273, 2400),
    "gfx906": Facts("MI50", 64, 64, 1, 60, 32, 4, 1024, 1725),
    "gfx908": Facts("MI100", 64, 64, 1, 120, 32, 8, 1229, 1502),
    "gfx90a": Facts("MI210", 64, 64, 1, 104, 64, 8, 1638, 1700),
    "gfx942": Facts("MI300X", 64, 64, 8, 304, 192, 32, 5300, 2100),
    "gfx950": Facts("MI350X", 160, 64, 8, 256, 288, 32, 8000, 2200),
    "gfx1030": Facts("RX 6900 XT", 64, 64, 1, 80, 16, 4, 512, 2250),
    "gfx1100": Facts("RX 7900 XTX", 64, 64, 1, 96, 24, 6, 960, 2500),
    "gfx1101": Facts("RX 7800 XT", 64, 64, 1, 60, 16, 4, 624, 2430),
    "gfx1102": Facts("RX 7600", 64, 64, 1, 32, 8, 2, 288, 2655),
    "gfx1103": Facts("Radeon 780M", 64, 64, 1, 12, 0, 2, 90, 2700),
    "gfx1150": Facts("Radeon 890M", 64, 64, 1, 16, 0, 2, 120, 2900),
    "gfx1151": Facts("Radeon 8060S", 64, 64, 1, 40, 0, 2, 256, 2900),
    "gfx1152": Facts("Radeon 860M", 64, 64, 1, 8, 0, 1, 120, 3000),
    "gfx1200": Facts("RX 9060 XT", 64, 64, 1, 32, 16, 4, 320, 3130),
    "gfx1201": Facts("RX 9070 XT", 64, 64, 1, 64, 16, 8, 640, 2970),
}
#: Stands in for an architecture that is not listed: the least that any current GPU has.
_MODEST = Facts("", 48, 0, 1, 16, 0, 1, 100, 1000)

#: Those on which the test suite has run our kernels. On any other, they must first pass a self-test.
PROVEN = ("sm_90",)

#: Features of the hardware that Triton does not use, and so no probe shows.
BEYOND_THE_COMPILER = {
    "sm_70": ("matrix_cores",),
    "sm_75": ("matrix_cores", "matrix_int8"),
}

#: Older architectures, of which only the names are kept.
OLDER = (
    *("sm_50", "sm_52", "sm_60", "sm_61", "gfx803", "gfx900", "gfx902", "gfx90c"),
    *("gfx1010", "gfx1011", "gfx1012", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"),
)

# The CMake package and the C header read the same spellings.
_AMD = r"(gfx[1-9][0-9]?(?:[0-9][0-9a-f]|(?:-[0-9])?-generic))(?:[:-](?:xnack|sramecc)[+-]?)*(?:-real)?"
_NVIDIA = r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])[af]?(?:-real|-virtual|\+ptx)?"


def canonical(spelling: str) -> str | None:
    """The name used here ("gfx942", "sm_90") for GFX942, gfx942:xnack-, sm_90a, 9.0, 90-real and the like."""
    if spelling in FACTS:
        return spelling
    text = spelling.strip().lower()
    if found := re.fullmatch(_AMD, text):
        return found[1]
    if found := re.fullmatch(_NVIDIA, text):
        return f"sm_{found[1]}{found[2]}"
    return None


def runtime_of(arch: str) -> str:
    return "hip" if arch.startswith("gfx") else "cuda"


def in_order(archs: Iterable[str]) -> list[str]:
    """By vendor, then by number."""
    return sorted(archs, key=lambda arch: (runtime_of(arch), len(arch), arch))


KNOWN = tuple(in_order((*FACTS, *OLDER)))


def typical_device(arch: str) -> Device:
    """A GPU of this architecture, for questions asked without one."""
    facts = FACTS.get(arch, _MODEST)
    return Device(
        Location(runtime_of(arch)),
        facts.product,
        arch,
        compute_units=facts.compute_units,
        chiplets=facts.chiplets,
        memory_bytes=facts.memory_gib << 30,
        l2_bytes=facts.l2_mib << 20,
        shared_memory_bytes=facts.shared_kib << 10,
        bandwidth=facts.gigabytes_a_second * 1e9,
        clock_hz=facts.megahertz * 1e6,
    )
