"""The operations that users call."""

from typing import TYPE_CHECKING, Any

from anylt.arrays.presplit import Presplit
from anylt.planning import presplitting
from anylt.planning.arguments import gather
from anylt.planning.calls import call
from anylt.planning.plan import Plan, make_plan

if TYPE_CHECKING:
    from anylt.tuning.results import TunedPlan

DEFAULT_CANDIDATES = 8


def matmul(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """activation(alpha * a@b + beta * c + bias), with the shapes and broadcasting of `numpy.matmul`.

    The result is an array of the same library, on the same device, ordered on the caller's current stream.
    For a gated activation, b and bias may each be a pair: the gate's and the value's.
    Options: epilogue, inputs, out_dtype, backend, device, workspace_limit, precision, batch_invariant,
    compute_units, atomic.
    """
    return call(False, a, b, c, bias, None, out, alpha, beta, activation, options)


def linear(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """activation(x @ w.T + bias) + residual, for a weight stored [out_features, in_features].

    Takes the options of `matmul`.
    """
    return call(True, x, w, None, bias, residual, out, 1, 1, activation, options)


def presplit(w: Any, *, axis: int = -1, precision: str = "full") -> Presplit:
    """A float32 weight, split once for the products of that `precision`. It can be either factor of a product.

    `axis` is the one that is summed over: -1 for `linear`'s weight, 0 for `matmul`'s b.
    """
    return presplitting.presplit(w, axis, precision)


def plan(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Any = None,
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
    **options: Any,
) -> Plan:
    """Choose and build an algorithm for `matmul` on arrays like these. Any array may be given as a `Spec`.

    `residual` is added after the activation, as in `linear`. With only Specs, `device` says where the plan
    runs; the default is the first GPU, or the CPU if there is none.
    """
    terms = {"c": c, "bias": bias, "residual": residual, "alpha": alpha, "beta": beta}
    return make_plan(
        gather(False, a, b, out=out, activation=activation, **terms, **options), specs_allowed=True
    )


def tune(
    a: Any, b: Any, *, budget: float | None = None, candidates: int = DEFAULT_CANDIDATES, **arguments: Any
) -> "TunedPlan":
    """As `plan`, but measure the best few algorithms, verify each, and store the winner for later calls.

    The arrays only describe the product: they are neither read nor written. `candidates` is how many are taken
    by estimate, and after `budget` seconds no more are tried. The plan's `tuning` holds the measured times.
    For a linear layer, pass `x` and `w.T`.
    """
    from anylt.tuning import tuner

    return tuner.tune(gather(False, a, b, **arguments), budget, candidates)
