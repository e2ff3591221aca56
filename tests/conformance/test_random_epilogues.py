"""Random expressions over `lt.ops`, with shared values and several outputs, against NumPy."""

import operator
import random
from functools import partial

import numpy as np

import anylt as lt
from support.cases import random_values
from support.functions import NUMPY_OPS
from support.targets import LT_BACKENDS

_SHAPE, _DEPTH = (19, 24), 4
#: Multiples of 1/16 below this are exact in float32, and so is every operation on them that stays below it.
_EXACT_BELOW = 2.0**19
_OPERATIONS = [
    *(
        lambda ops, x, y, z, op=op: op(x, y)
        for op in (operator.add, operator.sub, operator.add, operator.sub)
    ),
    *(lambda ops, x, y, z, op=op: getattr(ops, op)(x) for op in ("relu", "abs", "floor", "ceil", "round")),
    *(lambda ops, x, y, z, op=op: getattr(ops, op)(x, y) for op in ("maximum", "minimum")),
    lambda ops, x, y, z: -x,
    lambda ops, x, y, z: x * 1,
    lambda ops, x, y, z: 3 * x,
    lambda ops, x, y, z: 0.5 - x,
    lambda ops, x, y, z: x * ops.round(ops.clamp(y, -3, 3)),
    lambda ops, x, y, z: ops.floor(x) / 4,
    lambda ops, x, y, z: ops.round(ops.clamp(x, -9, 9)) ** 2,
    lambda ops, x, y, z: ops.where(x < y, z, x),
    lambda ops, x, y, z: ops.where((x >= 0) & ~(y == z) | (z > 2), 1, y),
    lambda ops, x, y, z: (x != y) * z,
    lambda ops, x, y, z: ops.cast(x, "float32") + x * 3,
    lambda ops, x, y, z: ops.cast(x, "bfloat16") + y - y,
]
_ENDINGS = [
    *[lambda ops, x: x] * 3,
    lambda ops, x: ops.tanh(x),
    lambda ops, x: ops.silu(x),
    lambda ops, x: ops.max(x, -1),
    lambda ops, x: ops.sum(x, -2),
]


def expression(seed, ops, x, **inputs):
    rng = random.Random(seed)
    values = [x, *(inputs[name] for name in sorted(inputs))]
    for _ in range(rng.randint(2, 9)):
        first = rng.choice([x, *values[len(inputs) + 1 :][-2:]])
        values.append(rng.choice(_OPERATIONS)(ops, first, rng.choice(values), rng.choice(values)))
    outputs = [values[-1], *rng.choices([x, *values[len(inputs) + 1 :]], k=rng.randint(0, 2))]
    return tuple(rng.choice(_ENDINGS)(ops, value) for value in outputs)


def check(target, seed):
    (m, n), rng = _SHAPE, np.random.default_rng(seed)
    shapes = {"a": (m, _DEPTH), "b": (_DEPTH, n), "tile": (m, n), "row": (n,), "column": (m, 1)}
    host = {name: random_values(rng, shape, "float32", whole=True) for name, shape in shapes.items()}
    arrays = {name: target.arrays.upload(x) for name, x in host.items()}
    a, b, *_ = (x.astype(float) for x in host.values())
    inputs = {name: host[name].astype(float) for name in ("tile", "row", "column")}
    expected = expression(seed, NUMPY_OPS, a @ b / 4, **inputs)
    options = {
        "epilogue": partial(expression, seed, lt.ops),
        "inputs": {name: arrays[name] for name in inputs},
    }
    results = target.matmul(arrays["a"], arrays["b"], alpha=0.25, **options)
    for result, wanted in zip(results, expected, strict=True):
        assert abs(wanted).max() < _EXACT_BELOW
        np.testing.assert_allclose(target.arrays.download(result), wanted, 2e-6, 2e-6, err_msg=f"seed {seed}")
    assert all(np.array_equal(target.arrays.download(arrays[name]), host[name]) for name in host)


def test_random_expressions(target):
    # Elsewhere each is another kernel.
    count = 150 if target.backend == "native" else 3 if target.backend in LT_BACKENDS.values() else 12
    for seed in range(count):
        check(target, seed)
