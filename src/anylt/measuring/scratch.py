"""An array library on one device, set up for measuring: random memory, views of it and a timer."""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from anylt import dtypes, timing
from anylt.arrays import library_named
from anylt.device import HOST, Location
from anylt.errors import Unsupported
from anylt.spec import Spec

#: Operands start on this boundary, as separate allocations would.
ALLOCATION_BYTES = 512
GPU_LIBRARIES = ("torch", "cupy")
GPU_HINT = "install PyTorch or CuPy for it, for example with pip install 'anylt[gpu]'"


def reaches(module: str, location: Location) -> bool:
    """Whether the library is installed and works on this device."""
    if importlib.util.find_spec(module) is None:
        return False
    if module == "jax":
        return True
    if module == ("cupy" if location == HOST else "numpy"):
        return False
    try:
        library = importlib.import_module(module)
        if location == HOST:
            return True
        count = library.cuda.device_count if module == "torch" else library.cuda.runtime.getDeviceCount
        return bool(location.ordinal < count())
    except Exception:  # A build for another driver fails in many ways.
        return False


class Scratch(ABC):
    #: The library's module.
    name: str

    def __init__(self, location: Location) -> None:
        self.location = location
        self.xp: Any = importlib.import_module(self.name)
        self.library = library_named(self.name)

    def empty(self, spec: Spec) -> Any:
        return self.library.allocator(spec.shape, spec.dtype, self.location)()

    def random(self, length: int, dtype: str, seed: int) -> Any:
        """Normally distributed values; for integers, magnitudes so small that no sum overflows."""
        if dtypes.rank(dtype):
            return self._normal(length, dtype, seed)
        values = self._normal(length, "float16", seed) * 2
        return self.library.convert(values if dtype.startswith("int") else abs(values), dtype)

    @cached_property
    def timer(self) -> timing.Timer:
        return timing.WallTimer() if self.location == HOST else self._gpu_timer()

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    @abstractmethod
    def _gpu_timer(self) -> timing.Timer: ...

    @abstractmethod
    def _normal(self, length: int, dtype: str, seed: int) -> Any: ...

    @abstractmethod
    def view(self, pool: Any, start: int, spec: Spec) -> Any:
        """The array whose first element is `pool[start]`."""

    @abstractmethod
    def on_device(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def is_capturing(self) -> bool:
        """Whether the calling thread's stream is being captured into a graph."""

    @abstractmethod
    def drain(self) -> None:
        """Wait for the device. Raises if it has faulted."""

    @abstractmethod
    def indices(self, values: Any) -> Any:
        """A NumPy array of indices, on the device."""


class TorchScratch(Scratch):
    name = "torch"

    @cached_property
    def _device(self) -> Any:
        return self.xp.device("cpu" if self.location == HOST else f"cuda:{self.location.ordinal}")

    def is_out_of_memory(self, error: Exception) -> bool:
        # On the host, PyTorch raises a plain RuntimeError.
        on_host = "DefaultCPUAllocator" in str(error)
        return on_host or isinstance(error, MemoryError | self.xp.OutOfMemoryError)

    def _gpu_timer(self) -> timing.Timer:
        return timing.GraphTimer(self.location.ordinal)

    def _normal(self, length: int, dtype: str, seed: int) -> Any:
        generator = self.xp.Generator(self._device).manual_seed(seed)
        return self.empty(Spec((length,), dtype)).normal_(generator=generator)

    def view(self, pool: Any, start: int, spec: Spec) -> Any:
        if min(spec.strides, default=0) < 0:
            raise Unsupported(f"PyTorch has no tensor like {spec}; pass the arrays themselves")
        view = pool.as_strided(spec.shape, spec.strides, start)
        view = view.conj() if spec.conjugated else view
        return self.xp._neg_view(view) if spec.negated else view

    def on_device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.location == HOST else self.xp.cuda.device(self._device)

    def is_capturing(self) -> bool:
        if self.location == HOST or not self.xp.cuda.is_initialized():
            return False
        with self.on_device():
            return bool(self.xp.cuda.is_current_stream_capturing())

    def drain(self) -> None:
        if self.location != HOST:
            self.xp.cuda.synchronize(self._device)

    def indices(self, values: Any) -> Any:
        return self.xp.as_tensor(values, device=self._device)


class NumpyScratch(Scratch):
    name = "numpy"

    #: Random values are drawn this many at a time, so that converting them takes little memory.
    _CHUNK = 1 << 24

    def _gpu_timer(self) -> timing.Timer:
        return timing.QueueTimer()

    def _normal(self, length: int, dtype: str, seed: int) -> Any:
        pool = self.empty(Spec((length,), dtype))
        reals = pool.view(pool.real.dtype) if dtype in dtypes.COMPLEXES else pool
        drawn = self.xp.float64 if reals.itemsize == 8 else self.xp.float32
        generator = self.xp.random.default_rng(seed)
        for start in range(0, len(reals), self._CHUNK):
            chunk = reals[start : start + self._CHUNK]
            self.library.assign(chunk, generator.standard_normal(len(chunk), dtype=drawn))
        return pool

    def view(self, pool: Any, start: int, spec: Spec) -> Any:
        if spec.conjugated or spec.negated:
            raise Unsupported(f"{self.library.name} has no array like {spec}; pass the tensors themselves")
        strides = tuple(stride * pool.itemsize for stride in spec.strides)
        return self.xp.ndarray(spec.shape, pool.dtype, *self._memory(pool, start), strides=strides)

    def _memory(self, pool: Any, start: int) -> tuple[Any, ...]:
        return pool.view("uint8"), start * pool.itemsize

    def on_device(self) -> AbstractContextManager[Any]:
        return self.library.computing(self.location)

    def is_capturing(self) -> bool:
        return False

    def drain(self) -> None:
        """NumPy's calls are synchronous."""

    def indices(self, values: Any) -> Any:
        return self.xp.asarray(values)


class CupyScratch(NumpyScratch):
    name = "cupy"

    def _memory(self, pool: Any, start: int) -> tuple[Any, ...]:
        return (pool[start:].data,)

    def on_device(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.location.ordinal)  # type: ignore[no-any-return]

    def is_capturing(self) -> bool:
        return bool(self.xp.cuda.get_current_stream(self.location.ordinal).is_capturing())

    def drain(self) -> None:
        self.xp.cuda.Device(self.location.ordinal).synchronize()


SCRATCHES: dict[str, type[Scratch]] = {"torch": TorchScratch, "cupy": CupyScratch, "numpy": NumpyScratch}
