"""Level 1. A number comes back as an array with no axes, so that nothing waits for the device."""

import math
from typing import Any

import numpy as np

from anylt import api, dtypes, ops
from anylt.arrays import library_of
from anylt.blas.arrays import backwards, conjugate, downloaded, dtype_of, parts_of
from anylt.blas.checking import check_options, elements, for_passes, into, whole
from anylt.errors import InvalidInput

#: `iamax` brings the largest of each block to the host, and then one block.
_BLOCK = 1 << 14


def _pair(x: Any, y: Any, n: Any, offx: Any, incx: Any, offy: Any, incy: Any) -> tuple[Any, Any]:
    """Lined up, with y a view."""
    x = elements(x, "x", n, offx, incx)
    y = elements(y, "y", x.shape[0], offy, incy)
    return (backwards(x) if incx * incy < 0 else x), y


def _single(x: Any, n: Any, offx: Any, incx: Any) -> Any:
    if whole(incx, "incx") < 0:
        raise InvalidInput(f"incx={incx}, but with one vector BLAS takes only a positive step")
    return elements(x, "x", n, offx, incx)


def _number(array: Any) -> Any:
    return array[()] if isinstance(array, np.ndarray) else array


def _labels(parts: tuple[Any, ...], labels: str = "i") -> str:
    return ",".join([labels] * len(parts))


def _magnitude(real: Any, *imaginary: Any) -> Any:
    return sum(map(abs, imaginary), abs(real))


def axpy(
    x: Any,
    y: Any,
    n: Any = None,
    a: Any = 1,
    offx: int = 0,
    incx: int = 1,
    offy: int = 0,
    incy: int = 1,
    **options: Any,
) -> Any:
    """y += a * x, in place. Returns y."""
    source, target = _pair(x, y, n, offx, incx, offy, incy)
    api.einsum("i->i", source, alpha=a, c=target, **into(target), **for_passes(options))
    return y


def scal(a: Any, x: Any, n: Any = None, offx: int = 0, incx: int = 1, **options: Any) -> Any:
    """x *= a, in place. Returns x."""
    target = _single(x, n, offx, incx)
    api.einsum("i->i", target, alpha=a, **into(target), **for_passes(options))
    return x


def dotu(
    x: Any, y: Any, n: Any = None, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1, **options: Any
) -> Any:
    """sum(x * y)."""
    check_options(options)
    return _number(api.einsum("i,i->", *_pair(x, y, n, offx, incx, offy, incy), **options))


def dotc(
    x: Any, y: Any, n: Any = None, offx: int = 0, incx: int = 1, offy: int = 0, incy: int = 1, **options: Any
) -> Any:
    """sum(conj(x) * y)."""
    x, y = _pair(x, y, n, offx, incx, offy, incy)
    return dotu(conjugate(x), y, **options)


#: As `scipy.linalg.get_blas_funcs` resolves the name.
dot = dotc


def asum(x: Any, n: Any = None, offx: int = 0, incx: int = 1, **options: Any) -> Any:
    """sum(|re x| + |im x|)."""
    parts = parts_of(_single(x, n, offx, incx))
    return _number(api.reduce(f"{_labels(parts)}->", *parts, function=_magnitude, **for_passes(options)))


def nrm2(x: Any, n: Any = None, offx: int = 0, incx: int = 1, **options: Any) -> Any:
    """The Euclidean norm. It is scaled, so that no square overflows or underflows."""
    x, options = _single(x, n, offx, incx), for_passes(options)
    parts = parts_of(x)
    if not x.shape[0]:
        return asum(x, **options)

    def largest(real: Any, *imaginary: Any) -> Any:
        return ops.maximum(abs(real), abs(*imaginary)) if imaginary else abs(real)

    def squares(*values: Any) -> Any:
        *own, scale = values
        divisor = ops.where((scale > 0) & (scale < math.inf), scale, 1)
        first, *second = ((part / divisor) ** 2 for part in own)
        return sum(second, first)

    real = dtype_of(parts[0])
    wide = {"out_dtype": dtypes.epilogue_dtype(real), **options}
    scale = api.reduce(f"{_labels(parts)}->", *parts, op="max", function=largest, **wide)
    total = api.reduce(f"{_labels(parts)},->", *parts, scale, function=squares, **wide)
    return _number(
        api.elementwise(",->", lambda x, y: x * ops.sqrt(y), scale, total, out_dtype=real, **options)
    )


def iamax(x: Any, n: Any = None, offx: int = 0, incx: int = 1, **options: Any) -> int:
    """The index, from 0, of the first element with the largest |re| + |im|. It waits for the device."""
    x, options = _single(x, n, offx, incx), for_passes(options)
    parts = parts_of(x)
    if not x.shape[0]:
        raise InvalidInput("x has no elements, so none is the largest")
    wide = dtypes.epilogue_dtype(dtype_of(parts[0]))
    sizes = api.elementwise(f"{_labels(parts)}->i", _magnitude, *parts, out_dtype=wide, **options)
    blocks, library = x.shape[0] // _BLOCK, library_of(sizes, "x")
    starts = [blocks * _BLOCK]
    if blocks:
        (unit,) = library.strides_of(sizes)
        by_block = library.strided(sizes, (blocks, _BLOCK), (_BLOCK * unit, unit))
        starts.insert(
            0, _BLOCK * int(downloaded(api.reduce("bi->b", by_block, op="max", **options)).argmax())
        )
    place = int(np.concatenate([downloaded(sizes[start : start + _BLOCK]) for start in starts]).argmax())
    return int(starts[place // _BLOCK] + place % _BLOCK)
