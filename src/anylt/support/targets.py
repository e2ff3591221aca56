"""Whether a backend has code for an architecture or a device, and whether that has a feature."""

from collections.abc import Sequence
from typing import Any

from anylt.device import HOST, OPENCL, Device
from anylt.errors import BackendNotFound, InvalidInput
from anylt.probe import capabilities, inventory
from anylt.probe.answer import Support
from anylt.probe.capabilities import FEATURES
from anylt.probe.libraries import LIBRARIES, build_support, library_support

#: Those that have a list of architectures.
GPU_BACKENDS = ("cublaslt", "hipblaslt", "hiptensor", "triton")
BACKENDS = (*GPU_BACKENDS, "native", "opencl")
#: These describe how our kernels are generated, so a library neither has nor lacks them by its GPU.
_KERNEL_FEATURES = ("compiles", "stream_k", "xcc_mapping")


def check_backend(name: Any, choices: Sequence[str]) -> None:
    if not isinstance(name, str) or name not in choices:
        problem = "has no list of architectures" if str(name) in BACKENDS else "does not exist"
        raise BackendNotFound(f"backend {name!r:.80} {problem}; use one of {', '.join(choices)}")


def check_feature(name: Any) -> None:
    if not isinstance(name, str) or name not in FEATURES:
        raise InvalidInput(f"feature {name!r:.80} is not known; use one of {', '.join(FEATURES)}")


def runtimes_of(backend: str) -> tuple[str, ...]:
    return (LIBRARIES[backend].runtime,) if backend in LIBRARIES else inventory.RUNTIMES


def arch_support(backend: str, arch: str, installed: bool) -> Support:
    if backend == "opencl":
        return Support("unknown", f"opencl runs on {arch} if it has a driver; ask on such a device", "table")
    if backend == "native":
        reason = f"native runs on {arch} if the array library was built for it; ask on such a device"
        return Support("unknown", reason, "table")
    if backend == "triton":
        if installed and capabilities.compiler_is_present():
            return capabilities.capabilities(arch).support
        return capabilities.of_newest_release(arch).support
    return build_support(backend, arch, installed)


def device_support(backend: str, device: Device) -> Support:
    """What the planner's backends go by."""
    if OPENCL in (backend, device.location.runtime):
        return _opencl_support(backend, device)
    if backend == "native":
        return Support(
            "yes", f"native runs wherever the array library does, {device.location} included", "table"
        )
    if device.location == HOST:
        return Support("no", f"{backend} needs a GPU, and this is the CPU; use the native backend", "table")
    if device.location.runtime not in runtimes_of(backend) or device.arch:
        if backend == "triton":
            return capabilities.capabilities(device.arch).support
        return library_support(backend, device.arch)
    reason = (
        f"the kernel driver does not tell the architecture of {device.location}; upgrade it, or name the arch"
    )
    return Support("unknown", reason, "installed files")


def _opencl_support(backend: str, device: Device) -> Support:
    if backend != OPENCL:
        return Support("no", f"{backend} cannot address the memory of {device.location}; use opencl", "table")
    if device.location.runtime != OPENCL:
        note = inventory.fleet(OPENCL).note
        advice = f"there is none: {note}" if note else "ask about 'opencl:0'"
        return Support("no", f"{device.location} is not an OpenCL device; {advice}", "installed files")
    from anylt.backends.opencl import self_test

    return self_test.support(device.location)


def feature_support(backend: str, device: Device, feature: str, basic: Support) -> Support:
    """Narrow `basic`, a "yes", to a feature."""
    what, arch = f"{FEATURES[feature]} ({feature})", device.arch
    if backend == OPENCL:
        return Support("no", f"opencl's kernels do without {what}; ask about triton", "table")
    if device.location == HOST:
        return Support("no", f"only a GPU has {what}; ask about one", "table")
    if backend == "triton" and basic.evidence != "table":
        known, holder = (
            capabilities.capabilities(arch),
            f"with Triton {capabilities.compiler_version()}, {arch}",
        )
    elif backend == "triton":
        known, holder = capabilities.of_newest_release(arch), f"with the newest Triton, {arch}"
    else:
        known, holder = capabilities.of_hardware(arch), arch
    if not known.support:
        return known.support
    evidence = "table" if feature == "xcc_mapping" else known.support.evidence
    if feature not in capabilities.with_chiplets(known.features, device.chiplets):
        holder = "this GPU" if feature == "xcc_mapping" and feature in known.features else holder
        return Support("no", f"{holder} does not have {what}; use a path that does without", evidence)
    if backend != "triton" and feature in _KERNEL_FEATURES:
        return Support("unknown", f"{backend} decides on {feature} by itself; ask about triton", "table")
    return Support("yes", f"{holder} has {what}", evidence)
