"""What happens to the sums before they are stored, written once over a few primitives.

The same functions run on arrays (`ops` is an array library) and on symbols (`ops` writes kernel source).
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol


class Ops(Protocol):
    """The primitives, beside + - * /."""

    def exp(self, x: Any) -> Any: ...
    def tanh(self, x: Any) -> Any: ...
    def normal_cdf(self, x: Any) -> Any:
        """(1 + erf(x / sqrt(2))) / 2."""

    def relu(self, x: Any) -> Any:
        """max(x, 0), keeping NaN."""


def _sigmoid(ops: Ops, x: Any) -> Any:
    return 1.0 / (ops.exp(x * -1.0) + 1.0)


def _gelu_tanh(ops: Ops, x: Any) -> Any:
    # (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)), which is cheaper and does not cancel.
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (ops.exp(x * (x * x * (0.044715 * scale) + scale)) + 1.0)


ACTIVATIONS: dict[str, Callable[[Ops, Any], Any]] = {
    "relu": lambda ops, x: ops.relu(x),
    "gelu": lambda ops, x: x * ops.normal_cdf(x),
    "gelu_tanh": _gelu_tanh,
    "silu": lambda ops, x: x / (ops.exp(x * -1.0) + 1.0),
    "sigmoid": _sigmoid,
    "tanh": lambda ops, x: ops.tanh(x),
}
GATED_ACTIVATIONS = ("swiglu", "geglu", "geglu_tanh", "reglu")


class Epilogue(NamedTuple):
    """activation(alpha * sums + beta * c + bias) + residual, with the terms in `inputs`."""

    inputs: tuple[str, ...] = ()
    activation: str | None = None

    def apply(
        self, activate: Callable[[str, Any], Any], sums: Any, alpha: Any, beta: Any, values: Mapping[str, Any]
    ) -> Any:
        """Evaluate, in place where `sums` allows it. A scalar given as None is 1."""
        if alpha is not None:
            sums *= alpha
        if "c" in self.inputs:
            sums += values["c"] if beta is None else values["c"] * beta
        if "bias" in self.inputs:
            sums += values["bias"]
        if self.activation:
            sums = activate(self.activation, sums)
        if "residual" in self.inputs:
            sums += values["residual"]
        return sums

    def __str__(self) -> str:
        text = "alpha * a@b" + " + beta * c" * ("c" in self.inputs) + " + bias" * ("bias" in self.inputs)
        if self.activation:
            text = f"{self.activation}({text})"
        return text + " + residual" * ("residual" in self.inputs)
