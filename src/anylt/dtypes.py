"""Element types, named as NumPy names them, and the rules that relate them."""

from typing import Any

import numpy as np

from anylt.errors import InvalidInput, Unsupported

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEXES = ("complex64", "complex128")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
HALVES = FLOATS[:2]
REAL_OF = dict(zip(COMPLEXES, FLOATS[2:], strict=True))

ITEMSIZE = {"bfloat16": 2} | {
    name: np.dtype(name).itemsize for name in ("bool", *INTEGERS, *FLOATS, *COMPLEXES) if name != "bfloat16"
}

_ALIASES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def name_of(dtype: Any, argument: str = "dtype") -> str:
    """The canonical name of a dtype given as a string or as any library's dtype object."""
    name = str(dtype).removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name in ITEMSIZE:
        return name
    if not (name.startswith("float8") or str(dtype).startswith("torch.")):
        try:
            # NumPy would take None for float64.
            name = np.dtype(name if dtype is None else dtype).name
        except (TypeError, ValueError, SyntaxError):
            raise InvalidInput(f"{argument}: {dtype!r} is not a dtype; use {', '.join(ITEMSIZE)}") from None
    if name not in ITEMSIZE:
        raise Unsupported(f"{argument}: dtype {name} is not supported; use {', '.join(ITEMSIZE)}")
    return name


def to_numpy(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def real_of(name: str) -> str:
    return REAL_OF.get(name, name)


def parts_of(name: str) -> int:
    """How many real numbers an element is."""
    return 2 if name in COMPLEXES else 1


def rank(name: str) -> int:
    """0 for integers, 1 for reals, 2 for complex numbers: converting downwards discards information."""
    return 2 if name in COMPLEXES else 1 if name in FLOATS else 0


def operand_dtype(promoted: str, result: str) -> str:
    """The type in which operands are multiplied. Sums of wide integers wrap around, which a float must not."""
    return "float64" if promoted in INTEGERS and ITEMSIZE[promoted] >= 4 and rank(result) else promoted


def sum_dtype(operands: str, result: str) -> str:
    """The type in which products of `operands` are added up."""
    if operands in HALVES:
        return "float32"
    if rank(operands):
        return operands
    fits_32_bits = ITEMSIZE[operands] == 1 if rank(result) else ITEMSIZE[operands] <= 4
    return "int32" if fits_32_bits and result not in ("int64", "uint64") else "int64"


def epilogue_dtype(sums: str, *others: str) -> str:
    """The type that holds the sums, the epilogue's inputs and the result until the one final rounding."""
    names = (sums, *others)
    double = "float64" in names or "complex128" in names
    match max(map(rank, names)):
        case 2:
            return "complex128" if double else "complex64"
        case 1:
            return "float64" if double else "float32"
        case _:
            return sums
