"""Checks the options and scalars that every operation takes."""

import difflib
import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from anylt import backends, dtypes
from anylt.errors import BackendNotFound, InvalidInput
from anylt.request import PRECISIONS, Constraints

_NAMES = (
    "out",
    "out_dtype",
    "epilogue",
    "inputs",
    "backend",
    "device",
    "workspace_limit",
    "batch_invariant",
    "compute_units",
    "atomic",
    "precision",
)


class Options(NamedTuple):
    out_dtype: str | None
    backend: str | None
    device: Any
    workspace_limit: int | None
    constraints: Constraints


def parse_options(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in _NAMES:
            hint = "".join(f"did you mean {close}? " for close in difflib.get_close_matches(name, _NAMES, 1))
            raise InvalidInput(f"unknown option {name!r}: {hint}the options are {', '.join(_NAMES)}")
    out_dtype = given.get("out_dtype")
    return Options(
        None if out_dtype is None else dtypes.name_of(out_dtype, "out_dtype"),
        _checked_backend(given.get("backend")),
        given.get("device"),
        checked_workspace_limit(given.get("workspace_limit")),
        _checked_constraints(given),
    )


def _checked_constraints(given: Mapping[str, Any]) -> Constraints:
    batch_invariant, atomic = flags = given.get("batch_invariant", False), given.get("atomic", False)
    for name, flag in zip(("batch_invariant", "atomic"), flags, strict=True):
        if not isinstance(flag, bool | np.bool_):
            raise InvalidInput(f"{name} must be True or False, not {flag!r}")
    if batch_invariant and atomic:
        raise InvalidInput(
            "atomic=True lets bits vary from run to run, which batch_invariant=True forbids; drop one"
        )
    units = checked_count(given.get("compute_units"), "compute_units must be a whole number", 1)
    precision = given.get("precision", "full")
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise InvalidInput(f"precision={precision!r} is not known; use one of {', '.join(PRECISIONS)}")
    return Constraints(bool(batch_invariant), units, bool(atomic), precision)


def _checked_backend(name: Any) -> str | None:
    if name is None or name in backends.NAMES:
        return name  # type: ignore[no-any-return]
    raise BackendNotFound(f"backend={name!r} does not exist; use one of {', '.join(backends.NAMES)}, or None")


def checked_workspace_limit(limit: Any) -> int | None:
    return checked_count(limit, "workspace_limit must be a whole number of bytes", 0)


def checked_count(count: Any, rule: str, least: int) -> int | None:
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < least:
        raise InvalidInput(f"{rule}, {least} or more, not {count!r}")
    return operator.index(count)


def is_array(value: Any) -> bool:
    """NumPy's scalars, bfloat16 among them, count as numbers. Reading any other array could stall a stream."""
    if not hasattr(value, "shape"):
        return False
    return bool(value.shape) or not any(base.__module__ == "numpy" for base in type(value).__mro__)


def checked_number(value: Any, argument: str) -> complex:
    """`value` as a Python int, float or complex."""
    if type(value) in (int, float, complex):
        return value  # type: ignore[no-any-return]
    if hasattr(value, "shape"):
        if is_array(value):
            raise InvalidInput(
                f"{argument} is an array, but the plan was made with a number; make another plan"
            )
        value = value.item()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Complex):
        return float(value) if isinstance(value, numbers.Real) else complex(value)
    raise InvalidInput(f"{argument} must be a number, not {value!r}")


class _NegativeZero(float):
    """Launchers remember their arguments by equality, which would take it for zero."""

    __eq__, __hash__ = object.__eq__, object.__hash__


_NEGATIVE_ZERO = _NegativeZero(-0.0)


def scalar_for(value: Any, argument: str, dtype: str) -> complex:
    """`value` as the kind of Python number that an epilogue in `dtype` computes with."""
    if type(value) is float and dtype == "float32" and 0 < abs(value) < 3e38:
        return value
    number = checked_number(value, argument)
    if dtype not in dtypes.COMPLEXES:
        if number.imag:
            raise InvalidInput(
                f"{argument}={value!r} is complex, but the result is not; pass a complex out_dtype"
            )
        number = number.real
    if dtype in dtypes.INTEGERS:
        bound = 1 << (8 * dtypes.ITEMSIZE[dtype] - 1)
        if not -bound <= number.real < bound or number != int(number.real):
            raise InvalidInput(
                f"{argument}={value!r} is not an {dtype}, and the result is an integer; pass out_dtype='float64'"
            )
        return int(number.real)
    largest = 3.4028234663852886e38 if dtype in ("float32", "complex64") else 1.7976931348623157e308
    if any(largest < abs(part) != float("inf") for part in (number.real, number.imag)):
        raise InvalidInput(f"{argument} is too large for {dtype}, in which the result is finished")
    if dtype in dtypes.COMPLEXES:
        return complex(number)
    return _NEGATIVE_ZERO if number == 0 and math.copysign(1, number.real) < 0 else float(number.real)
