"""The kind of machine that kernels are shaped for: detected from the device, and overridable."""

import os
from typing import NamedTuple

from anylt.errors import InvalidInput
from anylt.probe.opencl import Properties

VARIABLE = "ANYLT_OPENCL_TARGET"
_KINDS, _WIDTHS = ("cpu", "gpu"), (4, 8, 16)


class Target(NamedTuple):
    #: "cpu" gives each work-item a block and wide vectors; "gpu" has a work-group share tiles in local memory.
    kind: str
    #: In float32 elements.
    vector_width: int
    #: The most bytes, and work-items, that a work-group may have.
    local_memory: int
    work_group: int

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self._asdict().items())


def target_of(device: Properties) -> Target:
    width = max(width for width in _WIDTHS if width <= max(device.vector_width, _WIDTHS[0]))
    detected = Target("cpu" if device.is_cpu else "gpu", width, device.local_bytes, device.work_group)
    target = detected
    for setting in filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(","))):
        name, _, text = map(str.strip, setting.partition("="))
        target = target._replace(**{name: _checked(name, text, detected)})  # type: ignore[arg-type]
    return target


def _checked(name: str, text: str, detected: Target) -> int | str:
    if name not in Target._fields:
        raise InvalidInput(f"{VARIABLE} sets {name!r:.40}, which is not known; write it like {detected}")
    value = int(text) if text.isdecimal() and len(text) < 20 else text
    if name in ("kind", "vector_width"):
        choices = _KINDS if name == "kind" else _WIDTHS
        is_valid, rule = value in choices, f"one of {', '.join(map(str, choices))}"
    else:
        most = getattr(detected, name)
        is_valid, rule = isinstance(value, int) and 1 <= value <= most, f"from 1 to the device's {most}"
    if not is_valid:
        raise InvalidInput(f"{VARIABLE} sets {name}={text!r:.40}; it must be {rule}")
    return value
