"""OpenCL devices, found without loading a driver into this process."""

import importlib.util
import json
import os
import sys
from functools import cache
from typing import NamedTuple

import anylt.cache as disk
from anylt.device import OPENCL, Device, Location
from anylt.files import elf, locating
from anylt.probe.fleet import Entry, Fleet
from anylt.probe.surroundings import remembered

TIME_LIMIT_SECONDS = 30
NO_PYOPENCL = "pyopencl is not installed; run pip install 'anylt[opencl]'"
NO_DRIVER = "no driver lists one; install your GPU's, or for the CPU run apt install pocl-opencl-icd"
_PROGRAM = os.path.join(os.path.dirname(__file__), "isolated", "ask_opencl.py")
#: Of the variables by which loaders and drivers choose their devices.
_PREFIXES = ("OCL", "OPENCL", "POCL", "RUSTICL", "CUDA_", "ROCR_", "HIP_", "GPU_", "ZE_", "LD_")
#: Variables that bring a driver which no folder of them names.
_OTHER_WAYS = ("OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH", "LD_PRELOAD")


class Properties(NamedTuple):
    """What the driver says of a device."""

    name: str
    driver: str
    #: As "OpenCL 1.2 ...".
    version: str
    is_gpu: bool
    is_cpu: bool
    compute_units: int
    megahertz: int
    memory_bytes: int
    largest_buffer: int
    cache_bytes: int
    local_bytes: int
    parameter_bytes: int
    work_group: int
    #: In float32 elements. The next three are about float32 too.
    vector_width: int
    has_fma: bool
    has_subnormals: bool
    rounds_division: bool
    extensions: str

    def has(self, extension: str) -> bool:
        return extension in self.extensions.split()

    def device(self, ordinal: int) -> Device:
        return Device(
            Location(OPENCL, ordinal),
            self.name,
            compute_units=self.compute_units,
            memory_bytes=self.memory_bytes,
            l2_bytes=self.cache_bytes,
            shared_memory_bytes=self.local_bytes,
            clock_hz=self.megahertz * 1e6,
        )


class Listing(NamedTuple):
    devices: tuple[Properties, ...] = ()
    #: Why there are none.
    note: str = ""
    complete: bool = True


def listing() -> Listing:
    """Once this process uses OpenCL, its own drivers are asked, since its arrays' devices are theirs."""
    return _started() if "anylt.runtime.opencl" in sys.modules else _from_outside()


def find_devices() -> Fleet:
    devices, note, complete = listing()
    return Fleet(tuple(Entry(x.device(ordinal)) for ordinal, x in enumerate(devices)), note, complete)


def _listed(found: list[dict[str, object]]) -> Listing:
    return Listing(tuple(Properties(**x) for x in found), NO_DRIVER * (not found))  # type: ignore[arg-type]


@cache
def _started() -> Listing:
    from anylt.runtime import opencl

    return _listed([*map(opencl.properties_of, opencl.all_devices())])


@remembered
def _from_outside() -> Listing:
    module = importlib.util.find_spec("pyopencl")
    if module is None or module.origin is None:
        return Listing(note=NO_PYOPENCL)
    folders = (
        os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors",
        os.path.join(sys.prefix, "etc/OpenCL/vendors"),
        os.path.join(os.path.dirname(module.origin), ".libs"),
    )
    if sys.platform == "linux" and not any(
        (*map(os.environ.get, _OTHER_WAYS), *map(_may_name_drivers, folders))
    ):
        return Listing(note=NO_DRIVER)
    key = _installation((module.origin, *folders))
    if (entry := disk.load("devices", key)) is not None:
        return _listed(json.loads(entry))
    from anylt.probe.isolation import run_isolated

    outcome = run_isolated(_PROGRAM, [], TIME_LIMIT_SECONDS)
    if not outcome.results:
        return Listing(note=f"the search for OpenCL devices {outcome.failure}", complete=False)
    disk.store("devices", key, json.dumps(outcome.results[0]).encode())
    return _listed(outcome.results[0])


def _may_name_drivers(folder: str) -> bool:
    try:
        return any(name.endswith(".icd") for name in os.listdir(folder))
    except OSError:
        # The variable may name one driver instead.
        return folder == os.environ.get("OCL_ICD_VENDORS")


def _installation(paths: tuple[str, ...]) -> str:
    """All that the list depends on. Installing a driver changes a folder of them, or the loader's cache."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_PREFIXES))
    files = (*paths, "/etc/ld.so.cache", "/dev/dri")
    boot = locating.contents("/proc/sys/kernel/random/boot_id")
    return repr((Properties._fields, variables, [*map(elf.identity, files)], boot, os.cpu_count()))
