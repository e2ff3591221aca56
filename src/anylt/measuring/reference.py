"""Checks part of a result, element by element, against the same product in fp64."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anylt import dtypes
from anylt.epilogue import Epilogue
from anylt.measuring.scratch import Scratch

Indices = np.ndarray[Any, Any]

_UNIT_ROUNDOFF = dict.fromkeys(dtypes.INTEGERS, 0.0) | {
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
    "float32": 2.0**-24,
    "float64": 2.0**-53,
    "complex64": 2.0**-24,
    "complex128": 2.0**-53,
}
_SMALLEST_FLOAT16 = 2.0**-24


class Accuracy(NamedTuple):
    #: The largest error over the largest magnitude of the result.
    error: float
    #: The largest ratio of an element's error to its bound.
    over_bound: float

    @property
    def right(self) -> bool:
        return self.over_bound <= 1


def wrong_text(accuracy: Accuracy) -> str:
    if math.isnan(accuracy.over_bound):
        return "wrong result: an element is NaN, or was not written"
    return f"wrong result: an element's error is {accuracy.over_bound:.3g} times its bound"


class Formula(NamedTuple):
    epilogue: Epilogue
    sum_dtype: str
    out_dtype: str
    alpha: int = 1
    beta: int = 1
    precision: str = "full"


class Part(NamedTuple):
    """The elements where these rows meet these columns, in these batches (counted in C order)."""

    batches: Indices
    rows: Indices
    columns: Indices


class PartReference:
    """The fp64 result in one part, with a bound on the error of each element."""

    def __init__(self, scratch: Scratch, formula: Formula, matrices: Sequence[Any], part: Part) -> None:
        """`matrices` are a, b and the epilogue's inputs, each broadcast to [*batch, rows, columns]."""
        epilogue, sum_dtype, out_dtype, alpha, beta, precision = formula
        library = self._library = scratch.library
        self._dtype = dtypes.epilogue_dtype(out_dtype, "float64")
        a, b, *inputs = matrices
        *batch, _, k = a.shape
        self._batches = [scratch.indices(x) for x in np.unravel_index(part.batches, batch)] if batch else []
        self._rows, self._columns = scratch.indices(part.rows), scratch.indices(part.columns)

        a = self._lines(a, self._rows)
        b = self._lines(b.swapaxes(-1, -2), self._columns).swapaxes(-1, -2)
        exact, magnitudes = alpha * (a @ b), abs(alpha) * (abs(a) @ abs(b))
        products = abs(exact)
        terms = {name: self._elements(x) for name, x in zip(epilogue.inputs, inputs, strict=True)}
        # Libraries that do not fuse the epilogue round after each of its steps.
        rounded = abs(exact) if terms or epilogue.activation else 0
        for name, scale in (("c", beta), ("bias", 1)):
            if name in terms:
                exact, magnitudes = exact + scale * terms[name], magnitudes + abs(scale * terms[name])
        if epilogue.activation:
            rounded = 2 * (rounded + abs(exact))
            exact = library.activate(epilogue.activation, exact)
            rounded = rounded + 4 * abs(exact)
        if "residual" in terms:
            exact, magnitudes = exact + terms["residual"], magnitudes + abs(terms["residual"])
        if out_dtype in dtypes.INTEGERS:
            # A narrow result wraps around.
            exact = self._wide(library.convert(library.convert(exact, "int64"), out_dtype))
        # The worst case of K + 2 roundings would pass anything at large K; random errors grow with its root.
        roundings = min(k + 2, 4 * math.sqrt(k)) * (2 if sum_dtype in dtypes.COMPLEXES else 1)
        # Integer sums are exact until the epilogue takes them as floats.
        roundoff = _UNIT_ROUNDOFF[sum_dtype] or _UNIT_ROUNDOFF[dtypes.epilogue_dtype(sum_dtype, out_dtype)]
        # Doubled for the reference's own error and the slope of an activation.
        summing = 2 * roundings * roundoff
        if precision == "tf32":
            # Each operand keeps 11 bits. If it is truncated, the errors add up as the products do.
            summing += 2.0**-9 * min(1, 4 / math.sqrt(k))
            rounded = rounded + 2.0**-9 / _UNIT_ROUNDOFF[out_dtype] * products
        underflow = _SMALLEST_FLOAT16 if out_dtype == "float16" else 1e-30
        self._exact = exact
        self._bound = summing * magnitudes + _UNIT_ROUNDOFF[out_dtype] * (abs(exact) + rounded) + underflow

    def _wide(self, array: Any) -> Any:
        return self._library.convert(array, self._dtype)

    def _lines(self, matrices: Any, rows: Any) -> Any:
        return self._wide(matrices[(*(x[:, None] for x in self._batches), rows)])

    def _elements(self, matrices: Any) -> Any:
        batches = (x[:, None, None] for x in self._batches)
        return self._wide(matrices[(*batches, self._rows[:, None], self._columns)])

    def accuracy(self, result: Any) -> Accuracy:
        errors = abs(self._elements(result) - self._exact)
        scale = float(abs(self._exact).max()) or 1.0
        return Accuracy(float(errors.max()) / scale, float((errors / self._bound).max()))
