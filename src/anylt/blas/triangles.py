"""Products with a triangular matrix, in which its zeros never meet an Inf or NaN: they are no terms of the sum."""

from typing import Any

import numpy as np

from anylt import api, dtypes
from anylt.blas.arrays import downloaded, dtype_of
from anylt.blas.checking import for_passes, into


def finite_rows(x: Any, options: dict[str, Any]) -> Any:
    """On the host. A row whose sum overflows counts as not finite, which costs only time."""
    sums = api.einsum("ij->i", x, out_dtype=dtypes.epilogue_dtype(dtype_of(x)), **for_passes(options))
    return np.isfinite(downloaded(sums))


def multiply(a: Any, x: Any, is_lower: bool, finite: Any, options: dict[str, Any]) -> None:
    """x becomes a @ x, for an a whose other triangle is zero. `finite` is `finite_rows` of x."""
    if len(finite) == 1 or finite.all():
        api.matmul(a, x, **into(x), **options)
        return
    middle = len(finite) // 2
    first, second = (slice(0, middle), slice(middle, None))[:: 1 if is_lower else -1]
    multiply(a[second, second], x[second], is_lower, finite[second], options)
    api.matmul(a[second, first], x[first], c=x[second], **into(x[second]), **options)
    multiply(a[first, first], x[first], is_lower, finite[first], options)
