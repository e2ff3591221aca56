"""A target is an array library, a device and a backend. Tests that take `target` run on each one present."""

import contextlib
import enum
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import anylt as lt
from support.interpreter import host_as_gpu
from support.libraries import LIBRARIES

#: The vendor's library on each runtime's GPUs.
LT_BACKENDS = {"cuda": "cublaslt", "hip": "hipblaslt"}
#: Those that launch kernels themselves, and not through the array library.
OWN_BACKENDS = ("triton", *LT_BACKENDS.values())


class Size(enum.IntEnum):
    #: A few tiles: quick even in an interpreter.
    TINY = 0
    #: Up to about a second on a CPU.
    MEDIUM = 1
    #: Gigabytes.
    HUGE = 2


@dataclass(frozen=True)
class Target:
    library: str
    #: As the array library names it: AMD's GPUs are "cuda" too.
    device: str
    #: None leaves the choice to anylt.
    backend: str | None
    largest: Size
    #: Entered around each test.
    context: Callable = contextlib.nullcontext

    def __str__(self):
        return f"{self.library}-{self.runtime}-{self.backend or 'default'}"

    @property
    def on_gpu(self):
        return self.device.startswith("cuda")

    @property
    def runtime(self):
        return gpu_runtime(self.library) if self.on_gpu else self.device.partition(":")[0]

    @property
    def location(self):
        """The device as anylt names it."""
        return self.device.replace("cuda", self.runtime)

    @property
    def arrays(self):
        return LIBRARIES[self.library](self.device)

    def matmul(self, *arguments, **options):
        return lt.matmul(*arguments, **{"backend": self.backend} | options)

    def linear(self, *arguments, **options):
        return lt.linear(*arguments, **{"backend": self.backend} | options)

    def plan(self, *arguments, **options):
        return lt.plan(*arguments, **{"backend": self.backend} | options)


def is_installed(module):
    return importlib.util.find_spec(module) is not None


def gpu_runtime(library):
    """The one that PyTorch or CuPy was built for."""
    module = importlib.import_module(library)
    return "hip" if (module.version.hip if library == "torch" else module.cuda.runtime.is_hip) else "cuda"


@cache
def gpu_count(library):
    if library in ("numpy", "pyopencl") or not is_installed(library):
        return 0
    module = importlib.import_module(library)
    if library == "torch":
        return module.cuda.device_count()
    try:
        return module.cuda.runtime.getDeviceCount()
    except module.cuda.runtime.CUDARuntimeError:
        return 0


def _gpu_backends(library):
    if not gpu_count(library):
        return []
    runtime = gpu_runtime(library)
    # hipBLASLt is built for some GPUs only. Every NVIDIA GPU has cuBLASLt, so a "no" there must fail tests.
    vendors = [LT_BACKENDS[runtime]] if runtime == "cuda" or lt.supports("hipblaslt", device="hip:0") else []
    return ["triton"] * is_installed("triton") + [*vendors, "native", None]


@cache
def opencl_device():
    """The first, or None. It is looked for in a subprocess."""
    return next((str(x.location) for x in lt.devices() if x.location.runtime == "opencl"), None)


def why_no_opencl():
    return "" if opencl_device() else lt.supports("opencl").reason


@cache
def present_targets():
    targets = [Target(library, "cpu", "native", Size.MEDIUM) for library in ("numpy", "torch")]
    if is_installed("triton") and not any(map(gpu_count, ("torch", "cupy"))):
        targets.append(Target("numpy", "cpu", "triton", Size.TINY, host_as_gpu))
    targets += [
        Target(library, "cuda:0", backend, Size.HUGE)
        for backend in (*OWN_BACKENDS, "native", None)
        for library in ("torch", "cupy")
        if backend in _gpu_backends(library)
    ]
    if opencl_device():
        targets.append(Target("pyopencl", opencl_device(), "opencl", Size.MEDIUM))
    return [target for target in targets if is_installed(target.library)]
