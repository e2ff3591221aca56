"""The epilogues that a case can name, each written once for anylt and for its peers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from anylt import ops
from anylt.operations import ACTIVATIONS, GATED_ACTIVATIONS


def _soft_cap(ops: Any, x: Any) -> Any:
    """Gemma 2's, for its logits."""
    return 30.0 * ops.activate("tanh", x / 30.0)


def _clamped_swiglu(ops: Any, x: Any) -> Any:
    """gpt-oss's."""
    gate, value = ops.halves(x)
    gate = ops.clamp(gate, None, 7.0)
    return (ops.clamp(value, -7.0, 7.0) + 1.0) * (gate * ops.activate("sigmoid", 1.702 * gate))


#: As users would write them.
FUNCTIONS = {"soft_cap": _soft_cap, "clamped_swiglu": _clamped_swiglu}
NAMES = (*ACTIVATIONS, *GATED_ACTIVATIONS, *FUNCTIONS)
HALVING = (*GATED_ACTIVATIONS, "clamped_swiglu")


def option_for(name: str | None) -> dict[str, Any]:
    return {"epilogue": partial(FUNCTIONS[name], ops)} if name in FUNCTIONS else {"activation": name}


class PeerOps(NamedTuple):
    """As much of `anylt.ops` as those need, on a peer's arrays."""

    #: The peer's own, for an activation that is not gated.
    activate: Callable[[str, Any], Any]

    def halves(self, x: Any) -> tuple[Any, Any]:
        half = x.shape[-1] // 2
        return x[..., :half], x[..., half:]

    def clamp(self, x: Any, low: float | None, high: float | None) -> Any:
        return x.clip(low, high)

    def finish(self, activation: str | None, x: Any, terms: Mapping[str, Any]) -> Any:
        """`terms` are those of c, bias and residual that are still to be added. `x` may be overwritten."""
        for name in ("c", "bias"):
            if name in terms:
                x += terms[name]
        x = self.apply(activation, x)
        return x + terms["residual"] if "residual" in terms else x

    def apply(self, name: str | None, x: Any) -> Any:
        if name in FUNCTIONS:
            return FUNCTIONS[name](self, x)
        if name in GATED_ACTIVATIONS:
            gate, value = self.halves(x)
            return self.activate(GATED_ACTIVATIONS[name], gate) * value
        return x if name is None else self.activate(name, x)
