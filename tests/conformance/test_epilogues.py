"""alpha, beta, c, bias, activations and the residual."""

import numpy as np
import pytest

from support.cases import Call, Case, K, M, N, cases, check
from support.layouts import TRANSPOSED, Layout
from support.reference import ACTIVATIONS


def linear(x=(M, K), n=N, layouts=(), **more):
    return Case(x, (x[-1], n), linear=True, layouts={"b": TRANSPOSED, **dict(layouts)}, **more)


@cases(
    {
        "alpha": Case(alpha=0.5),
        "inexact-alpha": Case(dtype="float32", alpha=-0.3),
        "c": Case(c=(M, N)),
        "alpha-beta": Case(c=(M, N), alpha=-1.5, beta=0.25),
        "float64-scalars": Case(dtype="float64", c=(M, N), alpha=0.1, beta=1 / 3),
        "complex-scalars": Case(dtype="complex64", c=(M, N), alpha=1 - 2j, beta=0.5j),
        "integer-scalars": Case(dtype="int8", c=(M, N), alpha=-3, beta=7, dtypes={"c": "int32"}),
        "wide-integer-scalars": Case(dtype="int64", c=(M, N), alpha=2**60 + 1, beta=-(2**55) - 1),
        "numpy-scalars": Case(c=(M, N), alpha=np.float32(0.5), beta=np.int64(2)),
        "beta-without-c": Case(beta=3),
        "c-row": Case(c=(N,), beta=2),
        "c-column": Case(c=(M, 1), beta=2),
        "c-transposed": Case(c=(M, N), beta=2, layouts={"c": TRANSPOSED}),
        "c-odd-pitch": Case(c=(M, N), beta=2, layouts={"c": Layout(pad=1, offset=1)}),
    }
)
def test_scaling(target, case):
    check(target, case)


@cases(
    {
        "row": Case(bias=(N,)),
        "row-float32": Case(dtype="float32", bias=(1, N)),
        "column": Case(bias=(M, 1)),
        "full": Case(bias=(M, N)),
        "scalar": Case(bias=()),
        "off-by-one-element": Case(bias=(N,), layouts={"bias": Layout(offset=1)}),
        "stepped": Case(bias=(N,), layouts={"bias": Layout(step=2)}),
        "reversed": Case(bias=(N,), layouts={"bias": Layout(reversed=(0,))}),
        "with-out-transposed": Case(bias=(N,), layouts={"out": TRANSPOSED}),
        "with-alpha": Case(bias=(N,), alpha=2),
    }
)
def test_bias(target, case):
    check(target, case)


@cases(
    {
        f"{name}-{dtype}": linear(dtype=dtype, bias=(N,), activation=name)
        for name in ACTIVATIONS
        for dtype in ("bfloat16", "float32")
    }
    | {f"{name}-float64": Case(dtype="float64", activation=name) for name in ("gelu", "tanh")}
    | {"relu-int8": Case(dtype="int8", bias=(N,), activation="relu")}
)
def test_activations(target, case):
    check(target, case)


@cases(
    {
        "bare": linear(),
        "residual": linear(residual=(M, N)),
        "residual-after-relu": linear(bias=(N,), activation="relu", residual=(M, N)),
        "residual-row": linear(dtype="float32", activation="relu", residual=(N,)),
        "tokens-in-batches": linear((2, 3, 20, K), bias=(N,), activation="gelu_tanh", residual=(2, 3, 20, N)),
        "tokens-in-batches-float32": linear((2, 3, 20, K), dtype="float32", bias=(N,)),
        "odd": linear((M - 3, K - 3), N - 3, bias=(N - 3,), activation="silu", residual=(M - 3, N - 3)),
        "every-term": Case(c=(M, N), bias=(N,), residual=(M, N), alpha=0.5, beta=-2, activation="relu"),
    }
)
def test_linear_and_residual(target, case):
    check(target, case)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_over_their_whole_range(target, activation):
    # The two GELUs differ most near -2.7, by hundreds of times what is allowed here.
    bias = [-2.7, 0, 1e-6, -1e-6, 90, -90, 1e4, -1e4, 1e30, -1e30, np.inf, np.nan]
    bias += list(np.linspace(-9, 9, N - len(bias)))
    case = linear(dtype="float32", bias=(N,), activation=activation)
    Call(target, case, values={"a": 0, "bias": np.array(bias)}).check()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_zero_beta_drops_nan_in_c(target, dtype):
    Call(target, Case(dtype=dtype, c=(M, N), beta=0), values={"c": np.nan}).check()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_zero_alpha_drops_nan_in_the_operands(target, dtype):
    case = Case(dtype=dtype, c=(M, N), alpha=0, beta=2)
    Call(target, case, values={"a": np.nan, "b": np.inf}).check()


def test_scalars_that_change_between_calls(target):
    for alpha, beta in [(1, 1), (2, 1), (1, 0), (0.5, -1), (1, 1)]:
        Call(target, Case(c=(M, N), alpha=alpha, beta=beta), whole=True).check()
