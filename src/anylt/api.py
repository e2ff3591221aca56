"""The operations that users call."""

from typing import TYPE_CHECKING, Any

from anylt.arrays.presplit import Presplit
from anylt.equations import Equation, as_integers, deinterleave, tensordot_equation, transpose_equation
from anylt.planning import presplitting
from anylt.planning.arguments import gather
from anylt.planning.calls import call
from anylt.planning.contractions import (
    Combination,
    checked_operands,
    checked_reduction,
    equation_among,
    gather_contraction,
    with_function,
)
from anylt.planning.einsum_plan import make_einsum_plan
from anylt.planning.plan import Plan, make_plan

if TYPE_CHECKING:
    from anylt.tuning.results import Tuned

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
    return call(False, (a, b), c, bias, None, out, alpha, beta, activation, options)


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
    return call(True, (x, w), None, bias, residual, out, 1, 1, activation, options)


def einsum(
    equation: Any,
    /,
    *operands: Any,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    bias: Any = None,
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """activation(alpha * numpy.einsum(equation, *operands) + beta * c + bias) + residual, as a new array.

    The interleaved form, `einsum(a, [0, 1], b, [1, 2], [0, 2])`, works too. Takes the options of `matmul`; and for
    three or more operands `optimize`, a search of opt_einsum's or a path, and `memory_limit`, in bytes.
    """
    if not isinstance(equation, str):
        equation, operands = deinterleave((equation, *operands))
    return call(equation, operands, c, bias, residual, out, alpha, beta, activation, options)


def _contract(
    form: Equation,
    operands: tuple[Any, ...],
    /,
    c: Any = None,
    bias: Any = None,
    residual: Any = None,
    out: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    activation: Any = None,
    **options: Any,
) -> Any:
    return call(form, operands, c, bias, residual, out, alpha, beta, activation, options)


def tensordot(a: Any, b: Any, axes: Any = 2, **arguments: Any) -> Any:
    """As `numpy.tensordot`. Takes the keywords of `einsum`."""
    if not (hasattr(a, "shape") and hasattr(b, "shape")):
        a, b = checked_operands(a, b)
    return _contract(tensordot_equation(a.shape, b.shape, as_integers(axes, 2)), (a, b), **arguments)


def transpose(a: Any, axes: Any = None, **arguments: Any) -> Any:
    """As `numpy.transpose`, but into a C-contiguous array. Takes the keywords of `einsum`."""
    if not hasattr(a, "shape"):
        (a,) = checked_operands(a)
    order = None if axes is None else as_integers(axes)
    return _contract(transpose_equation(len(a.shape), order), (a,), **arguments)


def elementwise(equation: str, function: Any, /, *operands: Any, out: Any = None, **options: Any) -> Any:
    """function(*operands) for each element, with the operands lined up by their labels.

    The function computes with `lt.ops`, as an epilogue does. The output must have every label.
    """
    options = with_function(options, function)
    return call(Combination(equation, None), operands, None, None, None, out, 1, 1, None, options)


def reduce(
    equation: str,
    /,
    *operands: Any,
    op: str = "sum",
    function: Any = None,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    out: Any = None,
    **options: Any,
) -> Any:
    """alpha * op(function(*operands)) + beta * c, where op runs over the labels that the output lacks.

    `op` is "sum", "product", "max" or "min". `function` is as in `elementwise`; one operand needs none.
    """
    form = Combination(equation, checked_reduction(op), not (type(alpha) is int and alpha == 1))
    return call(form, operands, c, None, None, out, alpha, beta, None, with_function(options, function))


def presplit(w: Any, *, axis: int = -1, precision: str = "full") -> Presplit:
    """A float32 weight, split once for the products of that `precision`. It can be either factor of a product.

    `axis` is the one that is summed over: -1 for `linear`'s weight, 0 for `matmul`'s b.
    """
    return presplitting.presplit(w, axis, precision)


def plan(
    a: Any,
    b: Any = None,
    *operands: Any,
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

    With an equation first, or in the interleaved form, it plans `einsum`, and the plan is called with the operands.
    `residual` is added after the activation, as in `linear`. With only Specs, `device` says where the plan
    runs; the default is the first GPU, or the CPU if there is none.
    """
    terms = {"c": c, "bias": bias, "residual": residual, "alpha": alpha, "beta": beta}
    terms |= {"out": out, "activation": activation}
    if found := equation_among(a, b, operands):
        return make_einsum_plan(*gather_contraction(*found, **terms, **options), specs_allowed=True)
    return make_plan(gather(False, a, b, **terms, **options), specs_allowed=True)


def tune(
    a: Any,
    b: Any = None,
    *operands: Any,
    budget: float | None = None,
    candidates: int = DEFAULT_CANDIDATES,
    **arguments: Any,
) -> "Tuned":
    """As `plan`, but measure the best few algorithms, verify each, and store the winner for later calls.

    The arrays only describe the product: they are neither read nor written. `candidates` is how many are taken
    by estimate, and after `budget` seconds no more are tried. The plan's `tuning` holds the measured times.
    For a linear layer, pass `x` and `w.T`. With an equation first, each step of the contraction is tuned.
    """
    from anylt.tuning import tuner

    if found := equation_among(a, b, operands):
        return tuner.tune_contraction(*gather_contraction(*found, **arguments), budget, candidates)
    return tuner.tune(gather(False, a, b, **arguments), budget, candidates)
