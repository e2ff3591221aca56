"""The queries that users call."""

from collections.abc import Sequence
from typing import Any

from anylt.device import Device
from anylt.probe import inventory
from anylt.probe.answer import Support
from anylt.probe.surroundings import remembered
from anylt.support.catalog import catalog
from anylt.support.questions import answer

_remembered_answer = remembered(answer)


def devices() -> list[Device]:
    """Every visible GPU in its runtime's order, NVIDIA's first and OpenCL's last; the CPU; OpenCL's other devices.

    A device's index is its place here. It starts no runtime in this process, so it is safe before `fork`.
    """
    return list(_devices())


@remembered
def _devices() -> tuple[Device, ...]:
    return tuple(entry.device for entry in inventory.entries())


def supports(
    backend: str,
    a: Any = None,
    b: Any = None,
    *,
    device: Any = None,
    arch: str | int | float | None = None,
    feature: str | None = None,
    dtype: Any = None,
    layout: str | None = None,
    activation: str | None = None,
    shape: Sequence[int] | None = None,
    installed: bool = True,
    verify: bool = False,
    **arguments: Any,
) -> Support:
    """Whether `backend` can serve a `device` (by default the first), or an `arch` with no GPU present.

    Narrow the question by a `feature`; by `dtype`, `layout`, `activation` and `shape` (m, n, k); or by a whole
    problem, given as to `plan`. For an `arch`, `installed=False` asks what can be built, whatever is installed.
    `verify=True` runs a small product in a subprocess and checks it.

    It loads no vendor library, and raises only for a malformed question, never for a device's sake.
    """
    question = backend, device, arch, feature, installed, verify, dtype, layout, activation, shape
    if a is None and b is None and not arguments:
        try:
            return _remembered_answer(*question)
        except TypeError:  # something unhashable, such as a list for `shape`
            pass
    return answer(*question, {"a": a, "b": b, **arguments})


def supported_archs(backend: str, *, installed: bool = True) -> list[str]:
    """The architectures of the installed build; with none, or unless `installed`, those that can be built.

    The list is empty if the installed files are broken or do not tell: `supports(backend, arch=...)` says why.
    """
    return list(catalog(backend, installed).supported)
