"""What an epilogue computes with, beside + - * / **, comparisons, abs, &, | and ~.

The functions take traced values and numbers, and act on each element as NumPy's of the same names do.
"""

import operator
from collections.abc import Callable
from typing import Any

from anylt import dtypes
from anylt.errors import InvalidInput
from anylt.operations import ACTIVATIONS, GATED_ACTIVATIONS
from anylt.tracing import Value, apply, value_of

Axes = int | tuple[int, ...] | None
_CASTS = (*dtypes.FLOATS, "bool", "int8", "uint8", "int16", "uint16")


def _unary(op: str) -> Callable[[Any], Value]:
    return lambda x: apply(op, x)


abs, sqrt, exp, log, erf, sin, cos = map(_unary, ("abs", "sqrt", "exp", "log", "erf", "sin", "cos"))
#: `round` takes ties to even.
floor, round = map(_unary, ("floor", "rint"))
relu, gelu, gelu_tanh, silu, sigmoid, tanh = map(
    _unary, ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
)


def ceil(x: Any) -> Value:
    return -floor(-value_of(x))


def rsqrt(x: Any) -> Value:
    return 1 / sqrt(x)


def isnan(x: Any) -> Value:
    return apply("not_equal", x, x)


def maximum(x: Any, y: Any) -> Value:
    return apply("maximum", x, y)


def minimum(x: Any, y: Any) -> Value:
    return apply("minimum", x, y)


def clamp(x: Any, low: Any = None, high: Any = None) -> Value:
    raised = value_of(x) if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def where(condition: Any, x: Any, y: Any) -> Value:
    return apply("where", condition, x, y)


def cast(x: Any, dtype: Any) -> Value:
    """Round to `dtype`, which is that of the array if the value is returned. Integers saturate, and NaN gives 0."""
    name = dtypes.name_of(dtype, "cast")
    if name not in _CASTS:
        raise InvalidInput(f"an epilogue cannot cast to {name}; use {', '.join(_CASTS)}")
    if name == "bool":
        x = value_of(x, truth=True)
    elif name in dtypes.INTEGERS:
        count = 256 ** dtypes.ITEMSIZE[name]
        low = 0 if name.startswith("u") else -count // 2
        x = where(isnan(x), 0, round(clamp(x, low, low + count - 1)))
    return Value("cast", (value_of(x),), name)


def halves(x: Any) -> tuple[Value, Value]:
    """The first and the second half of the columns."""
    x = value_of(x)
    return Value("half", (x,), 0), Value("half", (x,), 1)


def concatenate(first: Any, second: Any) -> Value:
    """Side by side, which undoes `halves`."""
    return apply("concatenate", first, second)


def checked_activation(name: Any) -> str:
    if not isinstance(name, str) or not (name in ACTIVATIONS or name in GATED_ACTIVATIONS):
        choices = ", ".join((*ACTIVATIONS, *GATED_ACTIVATIONS))
        raise InvalidInput(f"activation={name!r:.80} is not known; use None or one of {choices}")
    return name


def activate(name: str, x: Any) -> Value:
    """Any activation, by name. A gated one takes the first half of the columns as its gate."""
    if checked_activation(name) in ACTIVATIONS:
        return apply(name, x)
    gate, value = halves(x)
    return apply(GATED_ACTIVATIONS[name], gate) * value


def backward(name: str, gradient: Any, x: Any) -> Value:
    """The gradient for x, given that for `activate(name, x)`. It is as wide as x."""
    if checked_activation(name) in ACTIVATIONS:
        return apply(f"{name}_backward", gradient, x)
    (gate, value), inner = halves(x), GATED_ACTIVATIONS[name]
    return concatenate(backward(inner, gradient * value, gate), gradient * apply(inner, gate))


def _reduce(kind: str, x: Any, axis: Any) -> Value:
    try:
        axes = (
            axis if axis is None else tuple(map(operator.index, axis if isinstance(axis, tuple) else (axis,)))
        )
    except TypeError:
        raise InvalidInput(f"axis must be None, an integer or a tuple of them, not {axis!r:.80}") from None
    return Value("reduce", (value_of(x),), (kind, axes))


# Reductions can only be returned. Their axes are the result's, and None is all of them.


def sum(x: Any, axis: Axes = None) -> Value:
    return _reduce("sum", x, axis)


def prod(x: Any, axis: Axes = None) -> Value:
    return _reduce("product", x, axis)


def max(x: Any, axis: Axes = None) -> Value:
    return _reduce("max", x, axis)


def min(x: Any, axis: Axes = None) -> Value:
    return _reduce("min", x, axis)


def abs_max(x: Any, axis: Axes = None) -> Value:
    return _reduce("abs_max", abs(x), axis)


def operand_sum(name: str) -> Value:
    """Of the left ("a") or the right ("b") factor, along the axis that the product sums over."""
    if not isinstance(name, str) or name not in ("a", "b"):
        raise InvalidInput(f"operand_sum takes 'a' or 'b', not {name!r:.80}")
    return Value("operand_sum", (), name)
