"""A triangular solve as products: with the inverses of the small blocks on the diagonal, and with what lies off it."""

from typing import Any

import numpy as np

from anylt import api
from anylt.blas.arrays import downloaded, dtype_of, uploaded
from anylt.blas.checking import check_options, check_square_beside, flag, for_passes, into, operated
from anylt.blas.triangles import FromTheLeft, finite_rows, multiply
from anylt.planning.options import checked_number

_BLOCK = 32


@np.errstate(all="ignore")
def _inverse(block: Any, is_lower: bool, is_unit: bool) -> Any:
    """By substitution in double precision. As in BLAS, a zero on the diagonal gives infinities and no error."""
    if not is_lower:
        return _inverse(block.T, True, is_unit).T.copy()
    inverse = np.eye(len(block), dtype=np.result_type(block, np.float64))
    for row in range(len(block)):
        inverse[row, :row] = -block[row, :row] @ inverse[:row, :row]
        inverse[row, : row + 1] /= 1 if is_unit else block[row, row]
    return inverse.astype(block.dtype)


def _solve(a: Any, x: Any, is_lower: bool, is_unit: bool, options: dict[str, Any]) -> None:
    """x becomes the solution of a @ solution = x."""
    if a.shape[0] <= _BLOCK:
        block = downloaded(api.einsum("ij->ij", a, out_dtype=dtype_of(x), **for_passes(options)))
        multiply(
            uploaded(_inverse(block, is_lower, is_unit), x), x, is_lower, finite_rows(x, options), options
        )
        return
    middle = -(-a.shape[0] // (2 * _BLOCK)) * _BLOCK
    first, second = (slice(0, middle), slice(middle, None))[:: 1 if is_lower else -1]
    _solve(a[first, first], x[first], is_lower, is_unit, options)
    api.matmul(a[second, first], x[first], alpha=-1, c=x[second], **into(x[second]), **options)
    _solve(a[second, second], x[second], is_lower, is_unit, options)


def trsm(
    alpha: Any,
    a: Any,
    b: Any,
    side: int = 0,
    lower: int = 0,
    trans_a: int = 0,
    diag: int = 0,
    overwrite_b: int = 0,
    **options: Any,
) -> Any:
    """The x for which op(a) @ x = alpha * b, or x @ op(a) with side=1, for a triangular a. It waits for the device."""
    check_options(options)
    check_square_beside(a, b, side)
    a, is_unit = operated(a, "a", trans_a, "trans_a"), bool(flag(diag, "diag"))
    work = FromTheLeft(a, b, alpha, side, lower, trans_a, options)
    if checked_number(alpha, "alpha") and 0 not in b.shape:
        _solve(work.a, work.x, work.is_lower, is_unit, options)
    return work.result(1, overwrite_b)
