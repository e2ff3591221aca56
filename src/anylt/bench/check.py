"""Checks a result, element by element, against the same product in fp64."""

import math
from typing import Any, NamedTuple

import numpy as np

from anylt import dtypes
from anylt.bench.case import Case
from anylt.bench.rigs import Operands, Rig
from anylt.device import HOST

_UNIT_ROUNDOFF = {
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
    "float32": 2.0**-24,
    "float64": 2.0**-53,
    "complex64": 2.0**-24,
    "complex128": 2.0**-53,
}
_SMALLEST_FLOAT16 = 2.0**-24
#: Rows and columns this near an edge are always checked: partial tiles go wrong there.
_EDGE = 8
#: The most rows (and columns) checked, and the most elements of one operand converted to fp64.
_GPU_LIMITS, _HOST_LIMITS = (1024, 1 << 24), (256, 1 << 20)


class Accuracy(NamedTuple):
    #: The largest error over the largest magnitude of the result.
    error: float
    #: The largest ratio of an element's error to its bound.
    over_bound: float

    @property
    def right(self) -> bool:
        return self.over_bound <= 1


def sampled_indices(length: int, count: int, generator: np.random.Generator) -> np.ndarray[Any, Any]:
    """Both edges, and one index from each of equal stretches between them, so that no tile is passed over."""
    count = max(count, 4 * _EDGE)
    if length <= count:
        return np.arange(length)
    bounds = np.linspace(_EDGE, length - _EDGE, count - 2 * _EDGE + 1).astype(np.int64)
    inner = generator.integers(bounds[:-1], np.maximum(bounds[1:], bounds[:-1] + 1))
    return np.concatenate([np.arange(_EDGE), inner, np.arange(length - _EDGE, length)])


class Reference:
    """The fp64 result for one set of operands, with a bound on the error of each element."""

    def __init__(self, rig: Rig, case: Case, operands: Operands) -> None:
        self._rig, self._case = rig, case
        side, elements = _HOST_LIMITS if rig.location == HOST else _GPU_LIMITS
        generator = np.random.default_rng(rig.seed)
        rows, columns = (
            sampled_indices(length, min(side, elements // case.k), generator) for length in (case.m, case.n)
        )
        largest = max(len(rows) * len(columns), max(len(rows), len(columns)) * case.k)
        batches = sampled_indices(case.batch, elements // largest, generator)
        self._batches, self._rows, self._columns = (rig.indices(x) for x in (batches, rows, columns))

        a, b, *bias = operands
        a = self._lines(a, self._rows)
        b = self._lines(b if case.is_linear else b.swapaxes(-1, -2), self._columns).swapaxes(-1, -2)
        exact, magnitudes = a @ b, abs(a) @ abs(b)
        # Libraries that do not fuse the epilogue round after each of its steps.
        rounded = abs(exact) if bias or case.activation else 0
        if bias:
            added = self._wide(bias[0][self._columns])
            exact, magnitudes = exact + added, magnitudes + abs(added)
        if case.activation:
            rounded = 2 * (rounded + abs(exact))
            exact = rig.library.activate(case.activation, exact)
            rounded = rounded + 4 * abs(exact)
        # The worst case of K + 2 roundings would pass anything at large K; random errors grow with its root.
        roundings = min(case.k + 2, 4 * math.sqrt(case.k)) * (2 if case.dtype in dtypes.COMPLEXES else 1)
        # Doubled for the reference's own error and the slope of an activation.
        summing = 2 * roundings * _UNIT_ROUNDOFF[dtypes.sum_dtype(case.dtype, case.dtype)]
        underflow = _SMALLEST_FLOAT16 if case.dtype == "float16" else 1e-30
        self._exact = exact
        self._bound = summing * magnitudes + _UNIT_ROUNDOFF[case.dtype] * (abs(exact) + rounded) + underflow

    def _wide(self, array: Any) -> Any:
        return self._rig.library.convert(array, dtypes.epilogue_dtype(self._case.dtype, "float64"))

    def _lines(self, matrices: Any, rows: Any) -> Any:
        batched = self._case.batch > 1
        return self._wide(matrices[self._batches[:, None], rows] if batched else matrices[rows])

    def accuracy(self, result: Any) -> Accuracy:
        if tuple(result.shape) != self._case.out.shape:
            return Accuracy(math.inf, math.inf)
        index = (self._rows[:, None], self._columns)
        picked = result[(self._batches[:, None, None], *index) if self._case.batch > 1 else index]
        errors = abs(self._wide(picked) - self._exact)
        scale = float(abs(self._exact).max()) or 1.0
        return Accuracy(float(errors.max()) / scale, float((errors / self._bound).max()))
