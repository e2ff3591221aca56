"""An array library on one device, with a case's random operands and its own product."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from anylt import dtypes
from anylt.bench.case import Case
from anylt.bench.contraction import AnyCase
from anylt.bench.epilogues import PeerOps
from anylt.device import HOST, Location
from anylt.measuring.scratch import ALLOCATION_BYTES, CupyScratch, NumpyScratch, Scratch, TorchScratch
from anylt.spec import Spec

#: As the case's `specs`, except that a linear layer's b is the weight [n, k].
Operands = tuple[Any, ...]


class Rig(Scratch):
    #: What the library calls the product of two matrices.
    matmul_name: str

    def __init__(self, location: Location, seed: int) -> None:
        super().__init__(location)
        self.seed = seed
        self._pool: Any = ()
        self._pool_dtype = ""

    def operands(self, case: AnyCase, sets: int) -> list[Operands]:
        """Views that do not overlap, carved from one random pool that later cases use again."""
        specs = case.specs()
        itemsize = dtypes.ITEMSIZE[case.dtype]
        starts, length = [], 0
        for place, spec in enumerate(specs):
            offset = case.offset if isinstance(case, Case) and place < 2 else 0
            starts.append(length + offset)
            allocations = -(-(spec.byte_range()[1] + offset * itemsize) // ALLOCATION_BYTES)
            length += allocations * ALLOCATION_BYTES // itemsize
        pool = self.pool(case.dtype, sets * length)
        if isinstance(case, Case) and case.is_linear:
            specs[1] = Spec(specs[1].shape[::-1], case.dtype, specs[1].strides[::-1])
        return [
            tuple(
                self.library.convert(self.view(pool, base + start, spec), spec.dtype)
                for start, spec in zip(starts, specs, strict=True)
            )
            for base in range(0, sets * length, length)
        ]

    def pool(self, dtype: str, length: int) -> Any:
        """At least `length` normally distributed values."""
        if dtype != self._pool_dtype or length > len(self._pool):
            self._pool = ()
            # The spare quarter saves making a new pool for every slightly larger case.
            self._pool, self._pool_dtype = self.random(length + length // 4, dtype, self.seed), dtype
        return self._pool

    def active(self) -> AbstractContextManager[Any]:
        """Selects the device, and turns off the library's shortcuts in precision."""
        return self.on_device()

    def at_precision_of(self, case: AnyCase) -> AbstractContextManager[Any]:
        """For the library's own calls."""
        return contextlib.nullcontext()

    def eager(self, case: AnyCase) -> Callable[..., Any]:
        """The case as this library's users write it: a function of its operands."""
        return self._product(case) if isinstance(case, Case) else self._einsum(case.equation)

    @abstractmethod
    def _product(self, case: Case) -> Callable[..., Any]: ...

    @abstractmethod
    def _einsum(self, equation: str) -> Callable[..., Any]:
        """With a contiguous result, as ours has."""

    @abstractmethod
    def dense_copy(self, array: Any) -> Any: ...

    @abstractmethod
    def adopt(self, array: Any) -> Any:
        """Another library's array on this device, as this library's."""


class TorchRig(Rig, TorchScratch):
    matmul_name = "mm"

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        strict = {
            "fp32_precision": "ieee",
            "allow_fp16_reduced_precision_reduction": False,
            "allow_bf16_reduced_precision_reduction": False,
            "allow_fp16_accumulation": False,
        }
        with self._switched(strict), self.on_device():
            yield

    def at_precision_of(self, case: AnyCase) -> AbstractContextManager[Any]:
        return self._switched(
            {"fp32_precision": "tf32"} if isinstance(case, Case) and case.peers_tf32 else {}
        )

    @contextlib.contextmanager
    def _switched(self, settings: dict[str, Any]) -> Iterator[None]:
        switches = self.xp.backends.cuda.matmul
        with contextlib.ExitStack() as stack:
            for switch, value in settings.items():
                stack.callback(setattr, switches, switch, getattr(switches, switch))
                setattr(switches, switch, value)
            yield

    def _einsum(self, equation: str) -> Callable[..., Any]:
        einsum = self.xp.einsum
        return lambda *operands: einsum(equation, *operands).contiguous()

    def _product(self, case: Case) -> Callable[..., Any]:
        torch, functional = self.xp, self.xp.nn.functional

        names, on_host = case.names[2:], self.location == HOST
        # On a GPU, PyTorch widens the result of 16-bit operands itself.
        widening = {"out_dtype": torch.float32} if case.out_dtype and not on_host else {}
        # Its product adds one term.
        fused = next((name for name in ("c", "bias") if name in names), None)
        alone, adding = (torch.mm, torch.addmm) if case.batch == 1 else (torch.bmm, torch.baddbmm)

        def product(a: Any, b: Any, term: Any) -> Any:
            if case.is_linear:
                return functional.linear(a, b, term)
            if case.out_dtype and on_host:
                a, b = a.float(), b.float()
            if term is None:
                return alone(a, b, **widening) if widening else torch.matmul(a, b)
            return adding(term.expand(*a.shape[:-1], case.n) if widening else term, a, b, **widening)

        def activate(name: str, x: Any) -> Any:
            return (
                functional.gelu(x, approximate="tanh")
                if name == "gelu_tanh"
                else getattr(functional, name)(x)
            )

        peer = PeerOps(activate)

        def call(a: Any, b: Any, *terms: Any) -> Any:
            rest = {name: terms[place] for place, name in enumerate(names) if name != fused}
            return peer.finish(
                case.activation, product(a, b, terms[names.index(fused)] if fused else None), rest
            )

        return call

    def dense_copy(self, array: Any) -> Any:
        return array.clone(memory_format=self.xp.contiguous_format)

    def adopt(self, array: Any) -> Any:
        return self.xp.from_dlpack(array)


class NumpyRig(Rig, NumpyScratch):
    matmul_name = "matmul"

    def _einsum(self, equation: str) -> Callable[..., Any]:
        xp = self.xp
        return lambda *operands: xp.asarray(xp.einsum(equation, *operands, optimize=True), order="C")

    def _product(self, case: Case) -> Callable[..., Any]:
        matmul = partial(self.xp.matmul, dtype=case.out_dtype) if case.out_dtype else self.xp.matmul
        # These libraries have no activations of their own.
        linear, names, peer = case.is_linear, case.names[2:], PeerOps(self.library.activate)

        def product(a: Any, b: Any, *terms: Any) -> Any:
            named = dict(zip(names, terms, strict=True))
            return peer.finish(case.activation, matmul(a, b.T if linear else b), named)

        return product

    def dense_copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def adopt(self, array: Any) -> Any:
        return self.xp.asarray(array)


class CupyRig(NumpyRig, CupyScratch):
    def adopt(self, array: Any) -> Any:
        return self.xp.from_dlpack(array)


RIGS: dict[str, Callable[[Location, int], Rig]] = {"torch": TorchRig, "cupy": CupyRig, "numpy": NumpyRig}
