"""What an epilogue can do to an element, each written once over a few primitives.

The same functions run on arrays and on the symbols that write kernel source. Beside + - * / they use `do`, which
applies one of PRIMITIVES.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

Do = Callable[..., Any]

COMPARISONS = ("less", "less_equal", "equal", "not_equal")
LOGIC = ("logical_and", "logical_or", "logical_not")
#: As in NumPy. The maxima keep NaN. "to_..." rounds to that dtype and back. "scale" multiplies, but gives zero
#: wherever its second operand is zero.
PRIMITIVES = (
    *(
        "abs",
        "cos",
        "erf",
        "exp",
        "floor",
        "log",
        "logistic",
        "normal_cdf",
        "relu",
        "rint",
        "sin",
        "sqrt",
        "tanh",
    ),
    *("maximum", "minimum", "power", "scale", "where", "to_float16", "to_bfloat16", "to_float32"),
    *COMPARISONS,
    *LOGIC,
)
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
}

# (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)), which is cheaper and does not cancel.
_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _gelu_tanh_share(do: Do, x: Any) -> Any:
    return do("logistic", x * (x * x * (_GELU_CUBIC * _GELU_SLOPE) + _GELU_SLOPE))


ACTIVATIONS: dict[str, Callable[[Do, Any], Any]] = {
    "relu": lambda do, x: do("relu", x),
    "gelu": lambda do, x: x * do("normal_cdf", x),
    "gelu_tanh": lambda do, x: x * _gelu_tanh_share(do, x),
    "silu": lambda do, x: x * do("logistic", x),
    "sigmoid": lambda do, x: do("logistic", x),
    "tanh": lambda do, x: do("tanh", x),
}
#: What each applies to its gate.
GATED_ACTIVATIONS = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh", "reglu": "relu"}


def _gated_slope(x: Any, share: Any, inner_slope: Any = None) -> Any:
    """Of x * share, where the share is a sigmoid of something with `inner_slope`."""
    growth = x * (share * (1.0 - share))
    return share + (growth if inner_slope is None else growth * inner_slope)


def _gelu_tanh_slope(do: Do, x: Any) -> Any:
    share = _gelu_tanh_share(do, x)
    return _gated_slope(x, share, x * x * (3 * _GELU_CUBIC * _GELU_SLOPE) + _GELU_SLOPE)


def _gelu_slope(do: Do, x: Any) -> Any:
    return do("normal_cdf", x) + x * do("exp", x * x * -0.5) * (2 * math.pi) ** -0.5


def _sigmoid_slope(do: Do, x: Any) -> Any:
    share = do("logistic", x)
    return share * (1.0 - share)


def _tanh_slope(do: Do, x: Any) -> Any:
    value = do("tanh", x)
    return 1.0 - value * value


#: A gradient times an activation's derivative at x.
_BACKWARD: dict[str, Callable[[Do, Any, Any], Any]] = {
    "relu": lambda do, gradient, x: do("where", do("less_equal", x, 0.0), 0.0, gradient),
    "gelu": lambda do, gradient, x: gradient * _gelu_slope(do, x),
    "gelu_tanh": lambda do, gradient, x: gradient * _gelu_tanh_slope(do, x),
    "silu": lambda do, gradient, x: gradient * _gated_slope(x, do("logistic", x)),
    "sigmoid": lambda do, gradient, x: gradient * _sigmoid_slope(do, x),
    "tanh": lambda do, gradient, x: gradient * _tanh_slope(do, x),
}
_COMPOSITES: dict[str, Callable[..., Any]] = {
    **ACTIVATIONS,
    **{f"{name}_backward": function for name, function in _BACKWARD.items()},
}


def operate(do: Do, name: str, *operands: Any) -> Any:
    if name in ARITHMETIC:
        return ARITHMETIC[name](*operands)
    return _COMPOSITES[name](do, *operands) if name in _COMPOSITES else do(name, *operands)


class Reduction(NamedTuple):
    #: The operation that joins two partial results, and the result for no elements.
    joins: str
    identity: float

    def identity_in(self, dtype: str) -> float:
        if not dtype.startswith("int") or math.isfinite(self.identity):
            return self.identity
        bound = 1 << int(dtype[3:]) - 1
        return -bound if self.identity < 0 else bound - 1


REDUCTIONS = {
    "sum": Reduction("add", 0.0),
    "product": Reduction("multiply", 1.0),
    "max": Reduction("maximum", -math.inf),
    "min": Reduction("minimum", math.inf),
    #: Of magnitudes.
    "abs_max": Reduction("maximum", 0.0),
}
