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
    device: str
    #: None leaves the choice to anylt.
    backend: str | None
    largest: Size
    #: Entered around each test.
    context: Callable = contextlib.nullcontext

    def __str__(self):
        return f"{self.library}-{self.device.partition(':')[0]}-{self.backend or 'default'}"

    @property
    def on_gpu(self):
        return self.device != "cpu"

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


@cache
def gpu_count(library):
    if library == "numpy" or not is_installed(library):
        return 0
    module = importlib.import_module(library)
    if library == "torch":
        return module.cuda.device_count() if module.version.cuda else 0
    try:
        return module.cuda.runtime.getDeviceCount()
    except module.cuda.runtime.CUDARuntimeError:
        return 0


@cache
def present_targets():
    targets = [Target(library, "cpu", "native", Size.MEDIUM) for library in ("numpy", "torch")]
    if is_installed("triton") and not any(map(gpu_count, ("torch", "cupy"))):
        targets.append(Target("numpy", "cpu", "triton", Size.TINY, host_as_gpu))
    targets += [
        Target(library, "cuda:0", backend, Size.HUGE)
        for backend in ("triton", "cublaslt", "native", None)
        for library in ("torch", "cupy")
        if gpu_count(library) and (backend != "triton" or is_installed("triton"))
    ]
    return [target for target in targets if is_installed(target.library)]
