"""Checks a routine's arguments under the names that SciPy gives them."""

import numbers
from collections.abc import Mapping
from typing import Any

from anylt import dtypes
from anylt.arrays import library_of
from anylt.blas.arrays import conjugate, dtype_of
from anylt.errors import InvalidInput
from anylt.probe.libraries import LIBRARIES

_OPTIONS = ("backend", "device", "precision")


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise InvalidInput(
            f"unknown option {unknown[0]!r}; beside SciPy's arguments there are {', '.join(_OPTIONS)}"
        )


def for_passes(options: Mapping[str, Any]) -> dict[str, Any]:
    """The vendors' libraries only multiply, so the choice of what runs the passes beside them is left open."""
    check_options(options)
    return {**options} | ({"backend": None} if str(options.get("backend")) in LIBRARIES else {})


def check_array(array: Any, name: str, rank: int) -> None:
    library_of(array, name)
    if array.ndim != rank:
        raise InvalidInput(
            f"{name} has shape {tuple(array.shape)}; it must be a {('vector', 'matrix')[rank - 1]}"
        )
    if not dtypes.rank(dtype := dtypes.name_of(array.dtype, name)):
        raise InvalidInput(f"{name} is {dtype}; BLAS takes real or complex floating-point arrays")


def check_shape(array: Any, name: str, shape: tuple[int, ...]) -> None:
    check_array(array, name, len(shape))
    if tuple(array.shape) != shape:
        raise InvalidInput(f"{name} has shape {tuple(array.shape)}; the other arguments call for {shape}")


def whole(value: Any, name: str) -> int:
    if not isinstance(value, numbers.Integral):
        raise InvalidInput(f"{name} must be a whole number, not {value!r:.80}")
    return int(value)


def flag(value: Any, name: str, choices: tuple[int, ...] = (0, 1)) -> int:
    if whole(value, name) not in choices:
        raise InvalidInput(f"{name} must be {' or '.join(map(str, choices))}, not {value}")
    return int(value)


def operated(matrix: Any, name: str, trans: Any, trans_name: str) -> Any:
    """As it is, transposed, or conjugated too."""
    check_array(matrix, name, 2)
    how = flag(trans, trans_name, (0, 1, 2))
    return matrix if how == 0 else matrix.T if how == 1 else conjugate(matrix).T


def check_square_beside(a: Any, b: Any, side: Any) -> None:
    check_array(b, "b", 2)
    check_shape(a, "a", (b.shape[flag(side, "side")],) * 2)


def elements(x: Any, name: str, n: Any, offset: Any, step: Any) -> Any:
    """A view of n elements, in the order of memory. By default there are as many as SciPy takes."""
    check_array(x, name, 1)
    offset, step, length = whole(offset, f"off{name}"), abs(whole(step, f"inc{name}")), x.shape[0]
    if not step:
        raise InvalidInput(f"inc{name} must not be 0")
    if not 0 <= offset <= length:
        raise InvalidInput(f"off{name}={offset} is outside {name}, which has {length} elements")
    n = (length - offset) // step if n is None else whole(n, "n")
    if n < 0 or offset + (n - 1) * step >= length:
        raise InvalidInput(
            f"{name} has {length} elements, so it does not hold {n} from off{name}={offset} in steps of {step}"
        )
    return x[offset : offset + max((n - 1) * step + 1, 0) : step]


def into(array: Any, overwrite: Any = True) -> dict[str, Any]:
    """The options that have a result written there."""
    return {"out": array, "out_dtype": dtype_of(array)} if overwrite and array is not None else {}
