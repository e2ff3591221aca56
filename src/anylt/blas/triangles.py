"""What `trmm` and `trsm` share: working in place from the left, where a triangle's zeros never meet an Inf or NaN."""

from typing import Any

import numpy as np

from anylt import api, dtypes
from anylt.arrays import library_of
from anylt.blas.arrays import downloaded, dtype_of
from anylt.blas.checking import flag, for_passes, into


class FromTheLeft:
    """`a` is the triangle as it acts on `x`, a scaled copy of b. From the right, both are transposed."""

    def __init__(
        self,
        operated_a: Any,
        b: Any,
        scale: Any,
        side: int,
        lower: int,
        trans_a: int,
        options: dict[str, Any],
    ) -> None:
        self.a = operated_a.T if side else operated_a
        self.is_lower = bool(flag(lower, "lower")) ^ bool(trans_a) ^ bool(side)
        self._b, self._labels, self._passes = b, "ij->ji" if side else "ij->ij", for_passes(options)
        self._dtype = library_of(b, "b").promote(dtype_of(operated_a), dtype_of(b))
        self.x = api.einsum(
            self._labels, b, alpha=scale, out_dtype=dtypes.epilogue_dtype(self._dtype), **self._passes
        )

    def result(self, scale: Any, overwrite_b: int) -> Any:
        """x, scaled, in b's shape."""
        target = {"out_dtype": self._dtype} | into(self._b, overwrite_b)
        return api.einsum(self._labels, self.x, alpha=scale, **target, **self._passes)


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
