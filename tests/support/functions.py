"""Users' epilogues, each run once on `lt.ops` and once, in float64, on a NumPy imitation of it."""

import math
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

import anylt as lt
from support.cases import random_values
from support.layouts import DENSE, Placed, poison
from support.libraries import host_dtype
from support.reference import ACTIVATIONS, GATES


def _activate(name, x):
    if name not in GATES:
        return ACTIVATIONS[name](x)
    gate, value = np.split(x, 2, -1)
    return ACTIVATIONS[GATES[name]](gate) * value


def _backward(name, gradient, x):
    """By central differences. Both halves of a gated activation's argument move, one after the other."""
    steps = [np.ones(1)] if name not in GATES else np.repeat(np.eye(2), x.shape[-1] // 2, 1)
    slopes = [(_activate(name, x + 1e-5 * step) - _activate(name, x - 1e-5 * step)) / 2e-5 for step in steps]
    return np.concatenate([gradient * slope for slope in slopes], -1)


def _cast(x, dtype):
    if host_dtype(dtype).kind in "iu":
        x = np.nan_to_num(np.rint(np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)))
    return x.astype(host_dtype(dtype))


NUMPY_OPS = SimpleNamespace(
    **{name: getattr(np, name) for name in "abs sqrt exp log sin cos floor ceil isnan where".split()},  # noqa: SIM905
    **{name: getattr(np, name) for name in ("maximum", "minimum", "sum", "max", "min")},
    **ACTIVATIONS,
    erf=np.vectorize(math.erf),
    round=np.rint,
    rsqrt=lambda x: x**-0.5,
    clamp=lambda x, low=None, high=None: np.clip(x, low, high),
    cast=_cast,
    halves=lambda x: np.split(x, 2, -1),
    concatenate=lambda *parts: np.concatenate(parts, -1),
    abs_max=lambda x, axis=None: np.abs(x).max(axis, initial=0),
    activate=_activate,
    backward=_backward,
)


@dataclass(frozen=True)
class Function:
    #: Of (ops, x, **inputs).
    body: object
    #: A number, or a shape in terms of m, n, h for half of n, and w for twice n; with ":dtype" unless it is a's.
    inputs: dict = field(default_factory=dict)
    bias: bool = False


class FunctionCall:
    """The operands are small integers and alpha is a power of two, so the function's argument is exact."""

    def __init__(self, target, function, shape=(136, 144, 80), dtype="float16", *, batch=(), layouts=None):
        (m, n, k), rng, layouts = shape, np.random.default_rng(0), layouts or {}
        self.target, self.dtype, self.out_layout = target, dtype, layouts.get("out", DENSE)
        sizes = {"m": m, "n": n, "h": n // 2, "w": 2 * n, "1": 1}
        host = {"a": random_values(rng, (*batch, m, k), dtype, whole=True)}
        host["b"] = random_values(rng, (k, n), dtype, whole=True)
        if function.bias:
            host["bias"] = random_values(rng, (n,), dtype, whole=True)
        own = {}
        for name, given in function.inputs.items():
            if isinstance(given, str):
                letters, _, own_dtype = given.partition(":")
                given = random_values(rng, tuple(sizes[x] for x in letters), own_dtype or dtype)
            own[name] = given
        alpha = 2.0 ** -math.ceil(math.log2(k or 1) / 2)
        wide = {name: np.asarray(x).astype(np.float64) for name, x in (host | own).items()}
        argument = alpha * (wide["a"] @ wide["b"]) + wide.get("bias", 0)
        self.rank = argument.ndim
        sums = {"a": wide["a"].sum(-1), "b": wide["b"].sum(-2)}
        ops = SimpleNamespace(**vars(NUMPY_OPS), operand_sum=sums.get)
        with np.errstate(all="ignore"):
            self.expected = function.body(ops, argument, **{name: wide[name] for name in own})
        self.placed = {
            name: Placed(target.arrays, x, layouts.get(name, DENSE))
            for name, x in (host | own).items()
            if isinstance(x, np.ndarray)
        }
        self.arrays = {name: self.placed[name].array for name in host}
        self.arrays["inputs"] = own | {
            name: self.placed[name].array for name in own.keys() & self.placed.keys()
        }
        self.options = {"alpha": alpha, "epilogue": partial(function.body, lt.ops)}

    def run(self, **more):
        return self.target.matmul(**self.arrays | self.options | more)

    def plan(self, **more):
        return self.target.plan(**self.arrays | self.options | more)

    def poisoned_like(self, result):
        """As `Placed` arrays, and as the argument `out`."""
        hosts = [self.target.arrays.download(x) for x in _as_tuple(result)]
        placed = [
            Placed(
                self.target.arrays, poison(x.shape, x.dtype.name), self.out_layout if x.ndim > 1 else DENSE
            )
            for x in hosts
        ]
        return placed, tuple(x.array for x in placed) if isinstance(result, tuple) else placed[0].array

    def verify(self, result):
        assert isinstance(result, tuple) == isinstance(self.expected, tuple)
        self.verify_hosts([self.target.arrays.download(x) for x in _as_tuple(result)])

    def verify_hosts(self, results):
        for actual, expected in zip(results, map(np.asarray, _as_tuple(self.expected)), strict=True):
            assert actual.shape == expected.shape
            if expected.dtype != np.float64:
                assert actual.dtype == expected.dtype
            if actual.dtype.kind in "biu":
                assert np.array_equal(actual, expected)
                continue
            # One rounding to the result's dtype, after a few in float32; a sum has many terms to round.
            wanted, info = expected.astype(np.float64), ml_dtypes.finfo(actual.dtype)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1) if wanted.ndim < self.rank else 1
            tolerances = {"rtol": float(info.eps) / 2 + 2**-20, "atol": 2**-18 * scale}
            np.testing.assert_allclose(actual.astype(np.float64), wanted, **tolerances)
        assert [name for name, placed in self.placed.items() if not placed.is_untouched()] == []


def _as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def _clamped_swiglu(ops, x, limit):
    gate, value = ops.halves(x)
    gate = ops.clamp(gate, None, limit)
    return (ops.clamp(value, -limit, limit) + 1) * gate * ops.sigmoid(1.702 * gate)


def _rotary(ops, x, cos, sin):
    first, second = ops.halves(x)
    return ops.concatenate(first * cos - second * sin, second * cos + first * sin)


def _gated_backward(ops, x, saved):
    gradient = ops.backward("swiglu", x, saved)
    return gradient, ops.sum(gradient, -2)


def _primitives(ops, x):
    positive = ops.abs(x) + 0.5
    return (
        ops.sqrt(positive) + ops.rsqrt(positive) + ops.log(positive),
        ops.sin(x) + ops.cos(x) + ops.erf(x) + ops.exp(-positive),
        ops.floor(x) + 2 * ops.ceil(x) - 3 * ops.round(x),
        positive**0.75 + 2 ** (x / 8) + (x / 4) ** 3,
    )


FUNCTIONS = {
    "soft-cap": Function(lambda ops, x, cap: cap * ops.tanh(x / cap), {"cap": 3.0}),
    "clamped-swiglu": Function(_clamped_swiglu, {"limit": 1.5}, bias=True),
    "every-kind-of-input": Function(
        lambda ops, x, s, r, c, full: x * s * r - c + full,
        {"s": ":float32", "r": "m1:float32", "c": "n", "full": "mn"},
    ),
    "dropout": Function(
        lambda ops, x, keep: ops.where(keep.__ne__(0) & ~(x > 2) | (x <= -3), x / 0.75, 0),
        {"keep": "mn:bool"},
    ),
    "primitives": Function(_primitives),
    "saved-argument": Function(lambda ops, x: (ops.gelu(x), x), bias=True),
    "saved-gated-argument": Function(lambda ops, x: (ops.activate("geglu", x), x), bias=True),
    "mask-and-wider": Function(lambda ops, x: (ops.relu(x), x > 0, ops.cast(x / 3, "float32"))),
    "quantised": Function(lambda ops, x: (ops.cast(x * 40, "int8"), ops.abs_max(x))),
    "rounded-midway": Function(lambda ops, x: ops.cast(ops.cast(x / 3, "bfloat16") * 2.0, "float32")),
    "rotary": Function(_rotary, {"cos": "mh", "sin": "mh"}),
    "backward": Function(lambda ops, x, saved: ops.backward("gelu", x, saved), {"saved": "mn"}),
    "gated-backward": Function(_gated_backward, {"saved": "mw"}),
    "bias-gradients": Function(
        lambda ops, x: (x, ops.sum(x, -2), ops.operand_sum("a"), ops.operand_sum("b"))
    ),
    "only-reductions": Function(
        lambda ops, x: (ops.max(x - 99, -1), ops.min(x + 99, -2), ops.sum(x * x), ops.abs_max(x, (-1, -2)))
    ),
    "gated-reductions": Function(
        lambda ops, x: (ops.activate("reglu", x), ops.sum(x, -1), ops.abs_max(x, -2), ops.max(x))
    ),
    "ignores-the-product": Function(lambda ops, x, c: (x, c * 2 + 0 * x), {"c": "n"}),
}
