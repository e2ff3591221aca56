"""An array library on one device, set up for measuring: random operands, a timer and its own product."""

import contextlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

from anylt import dtypes, timing
from anylt.arrays import library_named
from anylt.bench.case import Case
from anylt.device import HOST, Location
from anylt.spec import Spec

#: a, b and, if the case has one, the bias. For a linear layer, b is the weight [n, k].
Operands = tuple[Any, ...]

#: Operands start on this boundary, as separate allocations would.
_ALLOCATION_BYTES = 512


class Rig(ABC):
    #: The library's module, which is also its name as a peer.
    name: str
    #: What the library calls the product of two matrices.
    matmul_name: str

    def __init__(self, location: Location, seed: int) -> None:
        self.location, self.seed = location, seed
        self.xp: Any = importlib.import_module(self.name)
        self.library = library_named(self.name)
        self._pool: Any = ()
        self._pool_dtype = ""

    def operands(self, case: Case, sets: int) -> list[Operands]:
        """Views that do not overlap, carved from one random pool that later cases use again."""
        specs = case.specs()
        itemsize = dtypes.ITEMSIZE[case.dtype]
        starts, length = [], 0
        for spec, offset in zip(specs, (case.offset, case.offset, 0), strict=False):
            starts.append(length + offset)
            allocations = -(-(spec.byte_range()[1] + offset * itemsize) // _ALLOCATION_BYTES)
            length += allocations * _ALLOCATION_BYTES // itemsize
        pool = self.pool(case.dtype, sets * length)
        if case.is_linear:
            specs[1] = Spec(specs[1].shape[::-1], case.dtype, specs[1].strides[::-1])
        return [
            tuple(self._view(pool, base + start, spec) for start, spec in zip(starts, specs, strict=True))
            for base in range(0, sets * length, length)
        ]

    def pool(self, dtype: str, length: int) -> Any:
        """At least `length` normally distributed values."""
        if dtype != self._pool_dtype or length > len(self._pool):
            self._pool = ()
            # The spare quarter saves making a new pool for every slightly larger case.
            self._pool, self._pool_dtype = self._random(length + length // 4, dtype), dtype
        return self._pool

    def empty(self, spec: Spec) -> Any:
        return self.library.allocator(spec.shape, spec.dtype, self.location)()

    @cached_property
    def timer(self) -> timing.Timer:
        return timing.WallTimer() if self.location == HOST else self._gpu_timer()

    @abstractmethod
    def _gpu_timer(self) -> timing.Timer: ...

    @abstractmethod
    def _random(self, length: int, dtype: str) -> Any: ...

    @abstractmethod
    def _view(self, pool: Any, start: int, spec: Spec) -> Any: ...

    @abstractmethod
    def active(self) -> AbstractContextManager[Any]:
        """Selects the device, and turns off the library's shortcuts in precision."""

    @abstractmethod
    def drain(self) -> None:
        """Wait for the device. Raises if it has faulted."""

    @abstractmethod
    def eager(self, case: Case) -> Callable[..., Any]:
        """The case as this library's users write it: a function of its operands."""

    @abstractmethod
    def indices(self, values: Any) -> Any:
        """A NumPy array of indices, on the device."""

    @abstractmethod
    def dense_copy(self, array: Any) -> Any: ...

    @abstractmethod
    def adopt(self, array: Any) -> Any:
        """Another library's array on this device, as this library's."""


class TorchRig(Rig):
    name, matmul_name = "torch", "mm"

    def __init__(self, location: Location, seed: int) -> None:
        super().__init__(location, seed)
        self._device = self.xp.device("cpu" if location == HOST else f"cuda:{location.ordinal}")

    def _gpu_timer(self) -> timing.Timer:
        return timing.GraphTimer(self.location.ordinal)

    def _random(self, length: int, dtype: str) -> Any:
        generator = self.xp.Generator(self._device).manual_seed(self.seed)
        return self.empty(Spec((length,), dtype)).normal_(generator=generator)

    def _view(self, pool: Any, start: int, spec: Spec) -> Any:
        return pool.as_strided(spec.shape, spec.strides, start)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        strict = {
            "fp32_precision": "ieee",
            "allow_fp16_reduced_precision_reduction": False,
            "allow_bf16_reduced_precision_reduction": False,
            "allow_fp16_accumulation": False,
        }
        switches = self.xp.backends.cuda.matmul
        with contextlib.ExitStack() as stack:
            for switch, value in strict.items():
                stack.callback(setattr, switches, switch, getattr(switches, switch))
                setattr(switches, switch, value)
            if self.location != HOST:
                stack.enter_context(self.xp.cuda.device(self._device))
            yield

    def drain(self) -> None:
        if self.location != HOST:
            self.xp.cuda.synchronize(self._device)

    def eager(self, case: Case) -> Callable[..., Any]:
        torch, functional = self.xp, self.xp.nn.functional

        def with_bias(a: Any, b: Any, bias: Any) -> Any:
            return torch.addmm(bias, a, b) if a.ndim == 2 else torch.baddbmm(bias, a, b)

        product: Callable[..., Any] = (
            functional.linear if case.is_linear else with_bias if case.bias else torch.matmul
        )
        if case.activation is None:
            return product
        if case.activation == "gelu_tanh":
            activate = partial(functional.gelu, approximate="tanh")
        else:
            activate = getattr(functional, case.activation)
        return lambda *operands: activate(product(*operands))

    def indices(self, values: Any) -> Any:
        return self.xp.as_tensor(values, device=self._device)

    def dense_copy(self, array: Any) -> Any:
        return array.clone(memory_format=self.xp.contiguous_format)

    def adopt(self, array: Any) -> Any:
        return self.xp.from_dlpack(array)


class NumpyRig(Rig):
    name, matmul_name = "numpy", "matmul"

    #: Random values are drawn this many at a time, so that converting them takes little memory.
    _CHUNK = 1 << 24

    def _gpu_timer(self) -> timing.Timer:
        return timing.QueueTimer()

    def _random(self, length: int, dtype: str) -> Any:
        pool = self.empty(Spec((length,), dtype))
        reals = pool.view(pool.real.dtype) if dtype in dtypes.COMPLEXES else pool
        drawn = self.xp.float64 if reals.itemsize == 8 else self.xp.float32
        generator = self.xp.random.default_rng(self.seed)
        for start in range(0, len(reals), self._CHUNK):
            chunk = reals[start : start + self._CHUNK]
            self.library.assign(chunk, generator.standard_normal(len(chunk), dtype=drawn))
        return pool

    def _view(self, pool: Any, start: int, spec: Spec) -> Any:
        strides = tuple(stride * pool.itemsize for stride in spec.strides)
        return self.xp.ndarray(spec.shape, pool.dtype, self._memory(pool[start:]), strides=strides)

    def _memory(self, array: Any) -> Any:
        return array.view("uint8")

    def active(self) -> AbstractContextManager[Any]:
        return self.library.computing(self.location)

    def drain(self) -> None:
        """NumPy's calls are synchronous."""

    def eager(self, case: Case) -> Callable[..., Any]:
        matmul, linear, activation = self.xp.matmul, case.is_linear, case.activation

        def product(a: Any, b: Any, bias: Any = None) -> Any:
            result = matmul(a, b.T if linear else b)
            if bias is not None:
                result += bias
            # These libraries have no activations of their own.
            return self.library.activate(activation, result) if activation else result

        return product

    def indices(self, values: Any) -> Any:
        return self.xp.asarray(values)

    def dense_copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def adopt(self, array: Any) -> Any:
        return self.xp.asarray(array)


class CupyRig(NumpyRig):
    name = "cupy"

    def _memory(self, array: Any) -> Any:
        return array.data

    def active(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.location.ordinal)  # type: ignore[no-any-return]

    def drain(self) -> None:
        self.xp.cuda.Device(self.location.ordinal).synchronize()

    def adopt(self, array: Any) -> Any:
        return self.xp.from_dlpack(array)


RIGS: dict[str, Callable[[Location, int], Rig]] = {"torch": TorchRig, "cupy": CupyRig, "numpy": NumpyRig}
