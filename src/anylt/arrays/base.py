"""What anylt needs from an array library."""

import contextlib
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from anylt import dtypes
from anylt.device import Location
from anylt.operations import operate
from anylt.spec import Spec
from anylt.views import Axes, shape_and_strides

#: The adapter for each array type seen so far.
LIBRARY_OF_TYPE: dict[type, "Library"] = {}


def guard_by_fingerprints(arrays: Sequence[Any]) -> Callable[..., bool]:
    kinds = [*map(type, arrays)]
    fingerprints = [LIBRARY_OF_TYPE[kind].fingerprint for kind in kinds]
    expected = [*map(operator.call, fingerprints, arrays)]

    def matches(*later: Any) -> bool:
        try:
            return [*map(type, later)] == kinds and [*map(operator.call, fingerprints, later)] == expected
        except RuntimeError:  # an array without strides or memory, which `spec` will name
            return False

    return matches


class Library(ABC):
    name: str

    # These are attributes so that an adapter can supply the library's own C function: they run on every call.
    #: The address of the first element.
    address: Callable[[Any], int]
    #: The caller's current stream on the GPU with this ordinal.
    stream: Callable[[int], int]
    #: Tells the library that these arrays were written behind its back.
    mark_written: Callable[[tuple[Any, ...]], object] | None = None

    def stream_if_started(self, ordinal: int) -> int | None:
        """`stream`, for a caller that holds no array; None if the library is not using GPUs."""
        return None

    def surrounding(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        """An executor, with what the library needs around each call."""
        return execute

    # Describing arrays

    @abstractmethod
    def check_type(self, kind: type, argument: str) -> None:
        """Refuse a subclass whose meaning is more than its memory."""

    @abstractmethod
    def spec(self, array: Any, argument: str) -> Spec:
        """Describe `array`, or raise if it cannot serve as `argument`."""

    @abstractmethod
    def location(self, array: Any) -> Location: ...

    @abstractmethod
    def fingerprint(self, array: Any) -> Hashable:
        """A cheap value that is equal only for arrays on which `spec` and `location` agree."""

    def guard(self, arrays: Sequence[Any]) -> Callable[..., bool]:
        """A cheap test that later arrays are like these, alignment aside. It may wrongly say no."""
        return guard_by_fingerprints(arrays)

    def byte_range(self, array: Any, spec: Spec) -> tuple[int, int]:
        """`Spec.byte_range`, for a library whose strides a Spec cannot always express."""
        return spec.byte_range()

    @abstractmethod
    def promote(self, first: str, second: str) -> str: ...

    # Memory

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: str, location: Location) -> Callable[[], Any]:
        """A function that returns a new uninitialised C-contiguous array."""

    def temporary(self, shape: tuple[int, ...], dtype: str, location: Location) -> Any:
        """An array that may be dropped once its work is queued on the current stream, even in a captured graph."""
        return self.allocator(shape, dtype, location)()

    def constant(self, value: complex, dtype: str, beside: Any) -> Any:
        """A temporary with no axes, for a call with the array `beside`."""
        array = self.temporary((), dtype, self.location(beside))
        with self.computing(self.location(beside)):
            self.fill(array, value)
        return array

    def fill(self, array: Any, value: complex) -> None:
        array[...] = value

    @abstractmethod
    def assign(self, destination: Any, source: Any) -> None:
        """Copy, converting and broadcasting."""

    @abstractmethod
    def strides_of(self, array: Any) -> Sequence[int]:
        """In the unit that `strided` takes."""

    @abstractmethod
    def strided(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        """A view that starts at the array's first element."""

    def restrided(self, array: Any, axes: Axes) -> Any:
        return self.strided(array, *shape_and_strides(axes, self.strides_of(array)))

    def laid_out(self, memory: Any, spec: Spec) -> Any:
        """A view of an array that has one axis."""
        (unit,) = self.strides_of(memory)
        return self.strided(memory, spec.shape, tuple([unit * stride for stride in spec.strides]))

    def described_by(self, spec: Spec, origin: Any) -> Any:
        """A view that starts where `origin` does, and whose spec comes from that array's."""
        return self.strided(origin, spec.shape, spec.strides)

    # Arithmetic, for what the library computes itself. It runs inside `computing`.

    def computing(self, location: Location) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def product_dtype(self, dtype: str, location: Location) -> str:
        """The narrowest dtype in which `matmul` is now at least as accurate as IEEE arithmetic in `dtype`."""
        return dtype

    def plain(self, array: Any) -> Any:
        """`array` without the behaviour of a subclass."""
        return array

    @abstractmethod
    def is_contiguous(self, array: Any) -> bool: ...

    @abstractmethod
    def convert(self, array: Any, dtype: str) -> Any:
        """`array` itself if it has this dtype, else a copy."""

    @abstractmethod
    def matmul(self, a: Any, b: Any, out: Any) -> None: ...

    @abstractmethod
    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any: ...

    @abstractmethod
    def reduce(self, joins: str, array: Any, axes: tuple[int, ...]) -> Any:
        """By a `Reduction.joins`, keeping the axes."""

    def reorder(self, destination: Any, source: Any) -> None:
        """`assign`, for arrays of one rank that may be laid out differently, and do not overlap."""
        self.assign(destination, source)

    def multiply(self, a: Any, b: Any, out: Any) -> None:
        """Arrays of one rank and dtype."""
        self.assign(out, a * b)

    def dot(self, a: Any, b: Any, axes: tuple[int, ...]) -> Any | None:
        """The sums of a * b, keeping the axes; None if the library would hold all the products to make them."""
        return None

    @abstractmethod
    def sum_into(self, out: Any, array: Any, axis: int) -> None:
        """In the dtype of `out`."""

    def operate(self, name: str, *operands: Any) -> Any:
        """Any of `operations`, into a new array."""
        return operate(self._do, name, *operands)

    def activate(self, name: str, array: Any) -> Any:
        """Apply an activation; `array` may be overwritten."""
        return self.operate(name, array)

    @abstractmethod
    def function(self, name: str) -> Callable[..., Any]:
        """The library's own for "relu", "erf", or a primitive that NumPy has."""

    def _do(self, name: str, *operands: Any) -> Any:
        x = operands[0]
        if name == "normal_cdf":
            return self.function("erf")(x * math.sqrt(0.5)) * 0.5 + 0.5
        if name == "logistic":
            return 1.0 / (self.function("exp")(-x) + 1.0)
        if name == "scale":
            return self.function("where")(operands[1] == 0, 0, x * operands[1])
        if name.startswith("to_"):
            own = dtypes.name_of(x.dtype)
            # Converting to its own dtype would give x itself, which the caller may go on to overwrite.
            return x * 1 if name[3:] == own else self.convert(self.convert(x, name[3:]), own)
        return self.function(name)(*operands)
