"""Right answers in 64 bits, and how far each element of a result may lie from them."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from support.libraries import host_dtype

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}
GATES = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh", "reglu": "relu"}


class Expected(NamedTuple):
    dtype: str
    values: np.ndarray
    #: The error allowed before the one rounding to `dtype`; None if there may be none.
    error: np.ndarray | None


def is_integer(dtype):
    return host_dtype(dtype).kind in "biu"


def _unit_roundoff(dtype):
    # Twice 2^-53 for doubles, because the reference errs as much as the result may.
    return 2.0**-52 if dtype in ("float64", "complex128") else 2.0**-24


def _widened(values, integer):
    return values.astype(np.int64 if integer else np.complex128 if values.dtype.kind == "c" else np.float64)


@np.errstate(all="ignore")
def expected_result(values, operands, result, *, alpha=1, beta=1, activation=None, exact=False):
    """activation(alpha * a@b + beta * c + bias) + residual, for host arrays given by name.

    `operands` and `result` are dtypes. `exact` says that no step before the last rounds.
    """
    integer = is_integer(result)
    wide = {name: _widened(array, integer) for name, array in values.items()}
    a, b = wide["a"] if alpha else np.zeros_like(wide["a"]), wide["b"] if alpha else np.zeros_like(wide["b"])
    terms = [alpha * (a @ b), beta * wide.get("c", 0) if beta else 0, wide.get("bias", 0)]
    argument = np.asarray(sum(terms))
    value, is_gated = 1, activation in GATES
    if is_gated:
        (argument, value), activation = np.split(argument, 2, -1), GATES[activation]
    activated = ACTIVATIONS[activation](argument) if activation else argument
    total = np.asarray((activated * value if is_gated else activated) + wide.get("residual", 0))
    if integer or exact:
        return Expected(result, total, None)

    # Integer operands are summed exactly, or else in float64.
    sum_unit = _unit_roundoff("float64" if is_integer(operands) else operands)
    unit = min(_unit_roundoff(operands), _unit_roundoff(result))
    error = (a.shape[-1] + 2) * sum_unit * abs(alpha) * (abs(a) @ abs(b))
    if len(wide) > 2 or alpha != 1:
        error = error + 4 * unit * sum(map(abs, terms))
    if is_gated:
        error, value_error = np.split(error, 2, -1)
    if activation not in (None, "relu"):
        below, above = (abs(ACTIVATIONS[activation](argument + x) - activated) for x in (-error, error))
        error = np.maximum(below, above) + 16 * unit * (1 + abs(activated))
    if is_gated:
        error = error * (abs(value) + value_error) + abs(activated) * (value_error + unit * abs(value))
    if "residual" in wide:
        error = error + unit * abs(total)
    return Expected(result, total, error * (2 if total.dtype.kind == "c" else 1))


def _half_ulp(magnitude, dtype):
    info = ml_dtypes.finfo(host_dtype(dtype))
    exponent = np.frexp(np.maximum(magnitude, float(info.smallest_normal)))[1] - 1
    # Libraries convert from float64 to a 16-bit float by way of float32.
    return np.ldexp(1.0, exponent - info.nmant - 1) * (1 + 2.0**-12)


@np.errstate(all="ignore")
def assert_matches(actual, expected):
    """Compare a host array element by element. Inf and NaN must be where the reference has them."""
    assert actual.dtype.name == expected.dtype
    assert actual.shape == expected.values.shape
    integer = is_integer(expected.dtype)
    got = _widened(actual, integer)
    rounded = _widened(expected.values.astype(actual.dtype), integer)
    right = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    if expected.error is not None:
        for_rounding = _half_ulp(abs(expected.values) + expected.error, expected.dtype)
        bound = expected.error + for_rounding * (math.sqrt(2) if got.dtype.kind == "c" else 1)
        right = right | (np.isfinite(bound) & (abs(got - expected.values) <= bound))
    if not right.all():
        wrong = np.argwhere(np.atleast_1d(~right))
        first = tuple(wrong[0].tolist())[: actual.ndim]
        raise AssertionError(
            f"{len(wrong)} of {actual.size} elements are wrong, between {wrong.min(0)} and {wrong.max(0)}; "
            f"at {first} there is {got[first]}, not {expected.values[first]}"
        )
