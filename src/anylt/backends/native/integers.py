"""Exact integer products from float64 ones: BLAS has none for integers, and some libraries have none at all."""

from typing import Any

from anylt.arrays.base import Library
from anylt.device import Location
from anylt.dtypes import ITEMSIZE

_LIMB_BITS = 16
#: This many products of two limbs add up to less than 2^53, so float64 holds every partial sum.
_MAX_DEPTH = 1 << (53 - 2 * _LIMB_BITS - 1)
#: The most memory that an element takes on the way: four limbs, and the integers that they are cut from.
BYTES_PER_ELEMENT = 64


def _limbs(library: Library, array: Any, count: int) -> list[Any]:
    """Lowest first; the highest keeps the sign."""
    if count == 1:
        return [library.convert(array, "float64")]
    wide = library.convert(array, "int64")
    limbs = [(wide >> (_LIMB_BITS * place)) & ((1 << _LIMB_BITS) - 1) for place in range(count - 1)]
    return [library.convert(limb, "float64") for limb in (*limbs, wide >> (_LIMB_BITS * (count - 1)))]


def product(
    library: Library, location: Location, dtype: str, sum_dtype: str, a: Any, b: Any, out: Any
) -> None:
    """out = a @ b, wrapping around as `sum_dtype` does. The depth must be at most _MAX_DEPTH."""
    assert a.shape[-1] <= _MAX_DEPTH
    count = max(8 * ITEMSIZE[dtype] // _LIMB_BITS, 1)
    left, right = _limbs(library, a, count), _limbs(library, b, count)
    part = library.temporary(tuple(out.shape), "float64", location)
    total: Any = 0
    for i, x in enumerate(left):
        for j, y in enumerate(right):
            if (shift := _LIMB_BITS * (i + j)) < 8 * ITEMSIZE[sum_dtype]:
                library.matmul(x, y, part)
                total = total + (library.convert(part, "int64") << shift)
    library.assign(out, total)
