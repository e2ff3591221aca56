"""The operations that users call."""

from typing import Any

from anylt.planning.calls import call
from anylt.planning.plan import Plan, make_plan, name_arguments


def matmul(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 1,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """activation(alpha * a@b + beta * c + bias), with the shapes and broadcasting of `numpy.matmul`.

    The result is an array of the same library, on the same device, ordered on the caller's current stream.
    Options: out_dtype, backend, device, workspace_limit, precision.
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


def plan(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 1,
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
    arguments = name_arguments(False, a, b, c, bias, residual, out)
    return make_plan(arguments, alpha, beta, activation, options, specs_allowed=True)
