"""Levels 2 and 3. A matrix that is stored as a triangle is filled in by a pass, and then multiplied whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anylt import api, ops
from anylt.blas.arrays import backwards, empty_like, is_complex, parts_of, uploaded
from anylt.blas.checking import (
    check_array,
    check_options,
    check_shape,
    check_square_beside,
    elements,
    flag,
    for_passes,
    into,
    operated,
)
from anylt.blas.triangles import FromTheLeft, finite_rows, multiply
from anylt.errors import InvalidInput
from anylt.planning.options import checked_number

#: Of an element's real or imaginary part, and whether it is the imaginary.
_Rule = Callable[[Any, bool], Any]


def _kept(x: Any, imaginary: bool) -> Any:
    return x


def _zero(x: Any, imaginary: bool) -> Any:
    return 0


def _one(x: Any, imaginary: bool) -> Any:
    return int(not imaginary)


def _real(x: Any, imaginary: bool) -> Any:
    return 0 if imaginary else x


def _conjugated(x: Any, imaginary: bool) -> Any:
    return -x if imaginary else x


def _joined(
    triangle: Any, lower: Any, diagonal: _Rule, rest: Any, outside: _Rule, out: Any, options: dict[str, Any]
) -> Any:
    """One matrix's triangle, and the remainder from another. What is not selected may hold anything."""
    is_lower, index = flag(lower, "lower"), uploaded(np.arange(triangle.shape[0], dtype=np.float32), triangle)
    others = parts_of(rest)
    for imaginary, (own, target) in enumerate(zip(parts_of(triangle), parts_of(out), strict=True)):

        def select(x: Any, y: Any, row: Any, column: Any, imaginary: bool = bool(imaginary)) -> Any:
            beyond = outside(y, imaginary) if imaginary < len(others) else 0
            inside = ops.where(row == column, diagonal(x, imaginary), x)
            return ops.where(row >= column if is_lower else row <= column, inside, beyond)

        api.elementwise(
            "ij,ij,i,j->ij",
            select,
            own,
            others[-imaginary],
            index,
            index,
            **into(target),
            **for_passes(options),
        )
    return out


def gemm(
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0,
    c: Any = None,
    trans_a: int = 0,
    trans_b: int = 0,
    overwrite_c: int = 0,
    **options: Any,
) -> Any:
    """alpha * op(a) @ op(b) + beta * c. A `trans` of 1 transposes, and 2 conjugates too."""
    check_options(options)
    a, b = operated(a, "a", trans_a, "trans_a"), operated(b, "b", trans_b, "trans_b")
    if c is not None:
        check_shape(c, "c", (a.shape[0], b.shape[1]))
    return api.matmul(a, b, alpha=alpha, beta=beta, c=c, **into(c, overwrite_c), **options)


def gemv(
    alpha: Any,
    a: Any,
    x: Any,
    beta: Any = 0,
    y: Any = None,
    offx: int = 0,
    incx: int = 1,
    offy: int = 0,
    incy: int = 1,
    trans: int = 0,
    overwrite_y: int = 0,
    **options: Any,
) -> Any:
    """alpha * op(a) @ x + beta * y. Elements of y that the offset and the step pass over are returned as they are."""
    check_options(options)
    a = operated(a, "a", trans, "trans")
    x = elements(x, "x", a.shape[1], offx, incx)
    x = backwards(x) if incx < 0 else x
    if y is None:
        if (offy, incy) != (0, 1):
            raise InvalidInput("offy and incy select elements of y; pass y too")
        return api.matmul(a, x, alpha=alpha, **options)
    check_array(y, "y", 1)
    y = y if overwrite_y else api.einsum("i->i", y, **for_passes(options))
    target = elements(y, "y", a.shape[0], offy, incy)
    api.matmul(
        backwards(a) if incy < 0 else a, x, alpha=alpha, beta=beta, c=target, **into(target), **options
    )
    return y


def symm(
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0,
    c: Any = None,
    side: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    **options: Any,
) -> Any:
    """alpha * a @ b + beta * c, or b @ a with side=1, for a symmetric a of which one triangle is read."""
    check_options(options)
    check_square_beside(a, b, side)
    a = _joined(a, lower, _kept, a.T, _kept, empty_like(a), options)
    left, right = (b, a) if side else (a, b)
    return gemm(alpha, left, right, beta, c, overwrite_c=overwrite_c, **options)


def hemm(
    alpha: Any,
    a: Any,
    b: Any,
    beta: Any = 0,
    c: Any = None,
    side: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    **options: Any,
) -> Any:
    """As `symm`, for a Hermitian a. The imaginary part of its diagonal is taken to be zero."""
    check_options(options)
    check_square_beside(a, b, side)
    a = _joined(a, lower, _real, a.T, _conjugated, empty_like(a), options)
    left, right = (b, a) if side else (a, b)
    return gemm(alpha, left, right, beta, c, overwrite_c=overwrite_c, **options)


def _update(
    product: Any, c: Any, lower: Any, diagonal: _Rule, overwrite_c: Any, options: dict[str, Any]
) -> Any:
    if c is None:
        return _joined(product, lower, diagonal, product, _zero, product, options)
    if overwrite_c and is_complex(product) > is_complex(c):
        raise InvalidInput("c is real, so it cannot be overwritten with a complex result")
    return _joined(product, lower, diagonal, c, _kept, c if overwrite_c else product, options)


def syrk(
    alpha: Any,
    a: Any,
    beta: Any = 0,
    c: Any = None,
    trans: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    **options: Any,
) -> Any:
    """One triangle of alpha * a @ a.T + beta * c, or of a.T @ a with trans=1. The other is c's, or zero."""
    check_array(a, "a", 2)
    first = flag(trans, "trans", (0, 1) if is_complex(a) else (0, 1, 2)) > 0
    return _update(
        gemm(alpha, a, a, beta, c, first, not first, **options), c, lower, _kept, overwrite_c, options
    )


def herk(
    alpha: Any,
    a: Any,
    beta: Any = 0,
    c: Any = None,
    trans: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    **options: Any,
) -> Any:
    """As `syrk`, for a @ a.H, or a.H @ a with trans=2. alpha and beta are real, and so is the diagonal."""
    check_array(a, "a", 2)
    first = 2 * (flag(trans, "trans", (0, 2) if is_complex(a) else (0, 1, 2)) > 0)
    for name, value in (("alpha", alpha), ("beta", beta)):
        if checked_number(value, name).imag:
            raise InvalidInput(f"{name}={value} is complex, so the result would not be Hermitian")
    return _update(
        gemm(alpha, a, a, beta, c, first, 2 - first, **options), c, lower, _real, overwrite_c, options
    )


def trmm(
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
    """alpha * op(a) @ b, or b @ op(a) with side=1, for a triangular a. With diag=1 its diagonal is taken to be ones."""
    check_options(options)
    check_square_beside(a, b, side)
    a = _joined(a, lower, _one if flag(diag, "diag") else _kept, a, _zero, empty_like(a), options)
    a = operated(a, "a", trans_a, "trans_a")
    finite = finite_rows(b.T if side else b, options)
    if finite.all():
        left, right = (b, a) if side else (a, b)
        return api.matmul(left, right, alpha=alpha, **into(b, overwrite_b), **options)
    work = FromTheLeft(a, b, 1, side, lower, trans_a, options)
    multiply(work.a, work.x, work.is_lower, finite, options)
    return work.result(alpha, overwrite_b)
