"""What NumPy and CuPy have in common."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from anylt import dtypes
from anylt.arrays.base import Library
from anylt.errors import InvalidInput
from anylt.spec import Spec

_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min", "multiply": "prod"}


def _stride_unit(array: Any) -> int:
    # A field of a packed record has strides that are not whole elements. Bytes keep their ratios true.
    size: int = array.itemsize
    return 1 if math.gcd(*array.strides) % size else size


class NumpyLike(Library):
    xp: ModuleType

    def element_strides(self, array: Any) -> list[int]:
        unit = _stride_unit(array)
        return [stride // unit for stride in array.strides]

    def described_by(self, spec: Spec, origin: Any) -> Any:
        unit = _stride_unit(origin)
        return self.strided(origin, spec.shape, tuple([unit * stride for stride in spec.strides]))

    def strides_of(self, array: Any) -> Sequence[int]:
        return array.strides  # type: ignore[no-any-return]

    def strided(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return self.xp.lib.stride_tricks.as_strided(array, shape, strides)

    def promote(self, first: str, second: str) -> str:
        if first == second:
            return first
        try:
            return np.result_type(dtypes.to_numpy(first), dtypes.to_numpy(second)).name
        except TypeError:
            raise InvalidInput(
                f"{self.name} has no common dtype for {first} and {second}; convert one to the other"
            ) from None

    def assign(self, destination: Any, source: Any) -> None:
        self.xp.copyto(destination, source, casting="unsafe")

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def convert(self, array: Any, dtype: str) -> Any:
        return array.astype(dtypes.to_numpy(dtype), copy=False)

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        self.xp.matmul(a, b, out=out)

    def multiply(self, a: Any, b: Any, out: Any) -> None:
        self.xp.multiply(a, b, out=out)

    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any:
        return self.xp.broadcast_to(array, shape)

    def reduce(self, joins: str, array: Any, axes: tuple[int, ...]) -> Any:
        return getattr(array, _REDUCTIONS[joins])(axes, keepdims=True) if axes else array

    def sum_into(self, out: Any, array: Any, axis: int) -> None:
        self.assign(out, array.sum(axis, dtype=out.dtype))

    def activate(self, name: str, array: Any) -> Any:
        if name == "relu":
            return self.xp.maximum(array, 0, out=array)
        return self.xp.tanh(array, out=array) if name == "tanh" else self.operate(name, array)

    def function(self, name: str) -> Callable[..., Any]:
        if name == "relu":
            return lambda x: self.xp.maximum(x, 0)
        return self.erf if name == "erf" else getattr(self.xp, name)

    @abstractmethod
    def erf(self, x: Any) -> Any: ...
