"""What NumPy and CuPy have in common."""

from types import ModuleType
from typing import Any

import numpy as np

from anylt import dtypes
from anylt.arrays.base import Library
from anylt.errors import InvalidInput


class NumpyLike(Library):
    xp: ModuleType

    def element_strides(self, array: Any) -> list[int]:
        return [stride // array.itemsize for stride in array.strides]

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

    def exp(self, x: Any) -> Any:
        return self.xp.exp(x)

    def tanh(self, x: Any) -> Any:
        return self.xp.tanh(x, out=x)

    def relu(self, x: Any) -> Any:
        return self.xp.maximum(x, 0, out=x)
