"""Checks a question, settles which device it is about, and narrows the answer step by step."""

from collections.abc import Mapping
from typing import Any

from anylt.device import HOST, OPENCL, Location
from anylt.errors import InvalidInput
from anylt.probe import architectures, inventory
from anylt.probe.answer import Support
from anylt.probe.fleet import Entry
from anylt.support import targets

MAX_NAME_LENGTH = 64


def answer(
    backend: str,
    device: Any,
    arch: Any,
    feature: str | None,
    installed: bool,
    verify: bool,
    dtype: Any,
    layout: Any,
    activation: Any,
    shape: Any,
    arguments: Mapping[str, Any] = {},
) -> Support:
    targets.check_backend(backend, targets.BACKENDS)
    if feature is not None:
        targets.check_feature(feature)
    if arch is not None and device is not None:
        raise InvalidInput("give device or arch, not both")
    if not installed and (arch is None or verify):
        raise InvalidInput("installed=False asks what can be built: give arch, and leave verify out")

    product = None
    narrowed = any(value is not None for value in (dtype, layout, activation, shape, *arguments.values()))
    if narrowed:
        from anylt.support import products

        product = products.described(dtype, layout, activation, shape, arguments)
        if arch is None:
            device = product.device_given(backend, device)

    subject = _named_architecture(arch, verify) if arch is not None else _present_device(backend, device)
    if isinstance(subject, Support):
        return subject
    if arch is None or verify:
        found = targets.device_support(backend, subject.device)
    else:
        found = targets.arch_support(backend, subject.device.arch, installed)
    if feature is not None and found:
        found = targets.feature_support(backend, subject.device, feature, found)
    if product is not None and found.answer != "no":
        narrower = product.support(backend, subject.device)
        found = narrower if found or narrower.answer == "no" else found
    # A run can settle an "unknown", though not one about a feature.
    if verify and (found or (found.answer == "unknown" and feature is None)):
        from anylt.support.verification import verified

        found = verified(backend, subject.device, product)
    return found._replace(reason=f"{found.reason} ({subject.caveat})") if subject.caveat else found


def checked_arch(spelling: Any) -> str | None:
    if isinstance(spelling, bool) or not isinstance(spelling, str | int | float):
        raise InvalidInput(
            f"arch must be a name such as 'gfx942' or 'sm_90', not a {type(spelling).__name__}"
        )
    if len(spelling) > MAX_NAME_LENGTH if isinstance(spelling, str) else not 0 < spelling < 1000:
        raise InvalidInput(
            f"arch must be a name of at most {MAX_NAME_LENGTH} characters, or a number like 90"
        )
    return architectures.canonical(str(spelling))


def _named_architecture(spelling: Any, must_be_present: bool) -> Entry | Support:
    arch = checked_arch(spelling)
    if arch is None:
        reason = (
            f"{spelling!r} is not an NVIDIA or AMD architecture's name; write it like sm_90, 9.0 or gfx942"
        )
        return Support("unknown", reason, "table")
    if not must_be_present:
        return Entry(architectures.typical_device(arch))
    present = (entry for entry in inventory.entries() if entry.device.arch == arch)
    return next(
        present, Support("unknown", f"there is no {arch} here to verify on; leave verify out", "table")
    )


def _present_device(backend: str, device: Any) -> Entry | Support:
    if device is None:
        device = (
            OPENCL if backend == OPENCL else str(inventory.default_location()) if backend == "native" else 0
        )
    reference = inventory.reference_to(device)
    if reference is None:
        raise InvalidInput(f"device={device!r:.80} names no device; use {inventory.choices()}")
    entry = inventory.entry_at(reference)
    if entry is not None and (
        entry.device.location != HOST or reference == HOST or backend in ("native", OPENCL)
    ):
        return entry
    # The GPU that was meant is absent, or was not found.
    runtimes = [reference.runtime] if isinstance(reference, Location) else targets.runtimes_of(backend)
    fleets = [inventory.fleet(runtime) for runtime in runtimes if runtime in (*inventory.RUNTIMES, OPENCL)]
    notes = "".join(f", and {fleet.note}" for fleet in fleets if fleet.note)
    if runtimes == [OPENCL] and fleets[0].note:
        reason = f"there is no OpenCL device: {fleets[0].note}"
    elif entry is None:
        reason = f"device {reference} is not here{notes}; use {inventory.choices()}, or name an arch"
    else:
        reason = f"{backend} needs a GPU, but device {reference} is the CPU{notes}; use the native backend"
    return Support("no" if all(fleet.complete for fleet in fleets) else "unknown", reason, "installed files")
