"""Checks part of a result, element by element, against the same product in fp64."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anylt import dtypes
from anylt.arrays.base import Library
from anylt.measuring.scratch import Scratch
from anylt.request import Request

Indices = np.ndarray[Any, Any]

_UNIT_ROUNDOFF = dict.fromkeys(dtypes.INTEGERS, 0.0) | {
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
    "float32": 2.0**-24,
    "float64": 2.0**-53,
    "complex64": 2.0**-24,
    "complex128": 2.0**-53,
}
_SMALLEST_FLOAT16, _LEAST_BOUND = 2.0**-24, 1e-30
#: Partial sums of random signs stay far below the sum of magnitudes, so their errors come to less than one rounding
#: of that. A bound that grew with the number of terms would pass anything for millions of them.
_SUM_ROUNDINGS = 16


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


class Part(NamedTuple):
    """The elements where these rows meet these columns, in these batches (counted in C order)."""

    batches: Indices
    rows: Indices
    columns: Indices


class Expected:
    """Some elements of a result in fp64, with a bound on the error of each."""

    def __init__(self, library: Library, exact: Any, bound: Any) -> None:
        self._library, self._exact, self._bound = library, exact, bound

    def accuracy(self, values: Any) -> Accuracy:
        """`values` are those elements."""
        # Random operands can lie outside the domain of a user's function.
        defined = self._bound < math.inf
        errors = self._library.operate("where", defined, abs(values - self._exact), 0)
        scale = float(self._library.operate("where", defined, abs(self._exact), 0).max()) or 1.0
        ratios = self._library.operate("where", defined, errors / self._bound, 0)
        return Accuracy(float(errors.max()) / scale, float(ratios.max()))


def expected_sums(library: Library, terms: Any, dtype: str) -> Expected:
    """Along the last axis of `terms`, which are random and of this dtype. A lone term must come out exactly."""
    wide, count = library.convert(terms, dtypes.epilogue_dtype(dtype, "float64")), terms.shape[-1]
    exact = wide.sum(-1)
    roundoff = dtypes.parts_of(dtype) * _UNIT_ROUNDOFF[dtypes.sum_dtype(dtype, dtype)]
    bound = _UNIT_ROUNDOFF[dtype] * abs(exact) + min(count + 2, _SUM_ROUNDINGS) * roundoff * abs(wide).sum(-1)
    return Expected(library, exact, bound * (count > 1) + _LEAST_BOUND)


class PartReference(Expected):
    """The fp64 result in one part."""

    def __init__(
        self, scratch: Scratch, request: Request, scalars: Sequence[Any], matrices: Sequence[Any], part: Part
    ) -> None:
        """Of the request's last result. `matrices` are its arrays, each broadcast to [*batch, rows, columns]."""
        epilogue, out_dtype = request.epilogue, request.out.dtype
        library = self._library = scratch.library
        self._dtype = dtypes.epilogue_dtype(out_dtype, "float64")
        # An element-wise pass has no terms to sum, and still rounds.
        batch, k = matrices[0].shape[:-2], max(matrices[0].shape[-1], 1)
        self._batches = [scratch.indices(x) for x in np.unravel_index(part.batches, batch)] if batch else []
        self._rows, self._columns = scratch.indices(part.rows), scratch.indices(part.columns)

        a = self._lines(matrices[0], self._rows)
        bs = [
            self._lines(b.swapaxes(-1, -2), self._columns).swapaxes(-1, -2)
            for b in matrices[1 : request.factors]
        ]
        sums, inputs = (
            [a @ b for b in bs],
            [*map(self._elements, matrices[request.factors :][: len(epilogue.inputs)])],
        )
        numbers = [self._wide(scratch.indices(np.ones(1, np.int64))) * number for number in scalars]

        def result_for(lanes: Sequence[Any]) -> Any:
            with library.computing(scratch.location):
                values = epilogue.evaluate(
                    library.operate, {"sums": lanes, "input": inputs, "scalar": numbers}
                )
            return values[epilogue.results[-1].node]

        exact, unit = result_for(sums), _UNIT_ROUNDOFF.get(out_dtype, 0)
        # Integer sums are exact until the epilogue takes them as floats.
        roundoff = _UNIT_ROUNDOFF[request.sum_dtype] or _UNIT_ROUNDOFF[request.epilogue_dtype]
        # The worst case of K + 2 roundings would pass anything at large K; random errors grow with its root.
        # Doubled for the reference's own error.
        summing = 2 * min(k + 2, 4 * math.sqrt(k)) * dtypes.parts_of(request.sum_dtype) * roundoff
        # TF32 keeps 11 bits of each operand. If it truncates, the errors add up as the products do.
        shortening = 2.0**-9 * (request.constraints.precision == "tf32")
        # Libraries that do not fuse the epilogue round after each of its steps.
        before, after = (4, 8) if epilogue.label else (bool(inputs), 1)
        terms = sum(map(abs, inputs))
        bound = (
            after * unit * abs(exact)
            + summing * terms
            + (_SMALLEST_FLOAT16 if out_dtype == "float16" else _LEAST_BOUND)
        )
        for lane, b in enumerate(bs):
            error = (summing + shortening * min(1, 4 / math.sqrt(k))) * (abs(a) @ abs(b))
            error += (before * unit + shortening) * abs(sums[lane]) + 2 * unit * terms * bool(epilogue.label)
            # Their activations may also cancel.
            bound = bound + error * bool(epilogue.label)
            moved = ([*sums[:lane], sums[lane] + sign * error, *sums[lane + 1 :]] for sign in (-1, 1))
            bound = bound + library.operate("maximum", *(abs(result_for(lanes) - exact) for lanes in moved))
        if out_dtype in dtypes.INTEGERS:
            # A narrow result wraps around.
            exact = self._wide(library.convert(library.convert(exact, "int64"), out_dtype))
        super().__init__(
            library, exact, bound + 16 * _UNIT_ROUNDOFF[request.epilogue_dtype] * bool(epilogue.label)
        )

    def _wide(self, array: Any) -> Any:
        return self._library.convert(array, self._dtype)

    def _lines(self, matrices: Any, rows: Any) -> Any:
        return self._wide(matrices[(*(x[:, None] for x in self._batches), rows)])

    def _elements(self, matrices: Any) -> Any:
        batches = (x[:, None, None] for x in self._batches)
        return self._wide(matrices[(*batches, self._rows[:, None], self._columns)])

    def accuracy(self, result: Any) -> Accuracy:
        return super().accuracy(self._elements(result))


def whole_reference(
    scratch: Scratch, request: Request, scalars: Sequence[Any], matrices: Sequence[Any]
) -> PartReference:
    """For every element. `matrices` each have one batch axis."""
    (batches, rows, _), columns = matrices[0].shape, matrices[1].shape[-1]
    return PartReference(scratch, request, scalars, matrices, Part(*map(np.arange, (batches, rows, columns))))
