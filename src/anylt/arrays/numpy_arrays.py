"""NumPy arrays."""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import numpy as np

from anylt import dtypes
from anylt.arrays import numpy_passes
from anylt.arrays.numpy_like import NumpyLike
from anylt.device import HOST, Location
from anylt.errors import InvalidInput, Unsupported
from anylt.spec import Spec

# Activations with temporaries run on blocks of this many elements, which stay in the cache.
_ACTIVATION_BLOCK = 1 << 14
_IN_PLACE_ACTIVATIONS = ("relu", "tanh")
_ERF_STEPS_PER_UNIT = 1024
_ERF_SATURATES_AT = 6


@cache
def _erf_taylor_table(dtype: np.dtype[Any]) -> list[Any]:
    """Taylor coefficients of erf, highest first, at each step of a grid; enough of them for `dtype`."""
    x = np.arange(_ERF_SATURATES_AT * _ERF_STEPS_PER_UNIT + 1) / _ERF_STEPS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-x * x)
    terms = [np.array([math.erf(point) for point in x]), slope, -x * slope, (2 * x**2 - 1) / 3 * slope]
    terms.append((3 * x - 2 * x**3) / 6 * slope)
    return [term.astype(dtype) for term in reversed(terms if dtype == np.float64 else terms[:3])]


class Numpy(NumpyLike):
    name = "NumPy"
    xp = np

    def __init__(self) -> None:
        self.address = lambda array: array.ctypes.data

    def check_type(self, kind: type, argument: str) -> None:
        if hasattr(kind, "mask"):
            raise Unsupported(f"{argument} is a masked array; pass {argument}.filled(0)")
        if kind.__array_ufunc__ is not np.ndarray.__array_ufunc__:  # type: ignore[attr-defined]
            raise Unsupported(
                f"{argument} is a {kind.__name__}, with arithmetic of its own; pass a plain array"
            )

    def spec(self, array: Any, argument: str) -> Spec:
        if argument.startswith("out") and not array.flags.writeable:
            raise InvalidInput(f"{argument} is read-only; pass a writable array")
        return Spec(array.shape, dtypes.name_of(array.dtype, argument), self.element_strides(array))

    def location(self, array: Any) -> Location:
        return HOST

    def fingerprint(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.flags.writeable

    def byte_range(self, array: Any, spec: Spec) -> tuple[int, int]:
        # A field of a packed record has strides that are not whole elements.
        low, high = np.lib.array_utils.byte_bounds(array)
        return low - self.address(array), high - self.address(array)

    def allocator(self, shape: tuple[int, ...], dtype: str, location: Location) -> Callable[[], Any]:
        return partial(np.empty, shape, dtypes.to_numpy(dtype))

    def strided(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        if array.flags.forc and array.size:
            # Ten times as quick as `as_strided`.
            return np.ndarray(shape, array.dtype, array, 0, strides)
        return super().strided(array, shape, strides)

    def computing(self, location: Location) -> AbstractContextManager[Any]:
        # Inf and NaN are results here, as on every other backend.
        return np.errstate(all="ignore")

    def plain(self, array: Any) -> Any:
        return np.asarray(array)

    def reorder(self, destination: Any, source: Any) -> None:
        numpy_passes.copy(destination, source)

    def reduce(self, joins: str, array: Any, axes: tuple[int, ...]) -> Any:
        return (
            numpy_passes.summed(array, axes)
            if joins == "add" and axes
            else super().reduce(joins, array, axes)
        )

    def dot(self, a: Any, b: Any, axes: tuple[int, ...]) -> Any | None:
        return numpy_passes.dot(a, b, axes)

    def activate(self, name: str, array: Any) -> Any:
        if name in _IN_PLACE_ACTIVATIONS:
            return super().activate(name, array)
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        with np.nditer(array, flags, [["readwrite"]], buffersize=_ACTIVATION_BLOCK) as blocks:
            block: Any
            for block in blocks:
                block[...] = super().activate(name, block)
        return array

    def erf(self, x: Any) -> Any:
        """NumPy has no erf; this one is within an ulp or two."""
        steps = np.minimum(np.abs(x), _ERF_SATURATES_AT) * _ERF_STEPS_PER_UNIT
        nearest = np.rint(steps)
        offset, index = (steps - nearest) / _ERF_STEPS_PER_UNIT, nearest.astype(np.intp)
        highest, *lower = _erf_taylor_table(steps.dtype)
        result = highest.take(index, mode="clip")
        for coefficients in lower:
            result *= offset
            result += coefficients.take(index, mode="clip")
        return np.copysign(result, x)


LIBRARY = Numpy()
