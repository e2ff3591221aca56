"""On an architecture, or with a Triton, that this project has never run, a kernel family is tried before it serves.

The trial runs in a subprocess, where a fault or a hang costs the family and not the caller.
"""

import os
import threading
from typing import NamedTuple

import anylt.cache as disk
from anylt.backends.triton.compiler import toolchain
from anylt.backends.triton.space import Point
from anylt.device import Device
from anylt.errors import Unsupported
from anylt.files import elf, locating
from anylt.probe import architectures
from anylt.probe.capabilities import compiler_version
from anylt.probe.isolation import run_isolated
from anylt.runtime.base import GPU_RUNTIMES, gpu_at

TIME_LIMIT_SECONDS = 120
PROVEN_COMPILERS = ("3.6.0",)
_TRIAL = os.path.join(os.path.dirname(__file__), "trial.py")
_KERNEL_DRIVER_VERSIONS = ("/sys/module/amdgpu/version", "/sys/module/nvidia/version")


class Family(NamedTuple):
    #: A `Point.kernel`, or "pack". Matrix instructions differ by dtype, so each is a family of its own.
    kernel: str
    dtype: str
    sum_dtype: str


_failures: dict[tuple[Family, Device], str] = {}
_locks: dict[tuple[Family, Device], threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def families_of(point: Point) -> list[Family]:
    problem = point.tiling.problem
    dtype = problem.a.dtype if problem.k else problem.sum_dtype
    return [
        Family(kernel, dtype, problem.sum_dtype)
        for kernel in [point.kernel] + ["pack"] * bool(point.packings)
    ]


def require(families: list[Family], device: Device) -> None:
    """Raises Unsupported, with the reason, unless each may serve on `device`."""
    proven = device.arch in architectures.PROVEN and compiler_version() in PROVEN_COMPILERS
    if proven or device.location.runtime not in GPU_RUNTIMES:
        return
    for family in families:
        if failure := failure_of(family, device):
            raise Unsupported(
                f"the self-test of {family.kernel} for {family.dtype} on {device.arch} {failure}"
            )


def failure_of(family: Family, device: Device) -> str:
    """What went wrong in the family's trial, as the predicate of a sentence; empty if it passed."""
    job = family, device
    with _locks.setdefault(job, threading.Lock()):
        if job not in _failures:
            _failures[job] = _recall_or_try(family, device)
    return _failures[job]


def _recall_or_try(family: Family, device: Device) -> str:
    driver = gpu_at(device.location).driver_path()
    gpu = device.name, device.arch, device.compute_units, os.environ.get("HSA_OVERRIDE_GFX_VERSION")
    drivers = elf.identity(driver), os.uname().release, *map(locating.contents, _KERNEL_DRIVER_VERSIONS)
    key = repr((family, gpu, drivers, toolchain(), locating.contents(_TRIAL)))
    if (entry := disk.load("self-tests", key)) is not None:
        return entry.decode()
    outcome = run_isolated(_TRIAL, [driver, device.location, device.arch, family], TIME_LIMIT_SECONDS)
    failure: str = outcome.results[0] if outcome.results else outcome.failure or "ended the process"
    # Only a verdict or a crash would repeat: a GPU that is busy or full now may pass in the next process.
    if outcome.results or outcome.crashed:
        disk.store("self-tests", key, failure.encode())
    return failure
