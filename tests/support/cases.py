"""A case describes one call; `check` runs it on a target and compares every element with the reference."""

import math
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pytest

import anylt as lt
from support.layouts import DENSE, Placed, poison
from support.libraries import host_dtype
from support.reference import GATES, assert_matches, expected_result, is_integer
from support.refusals import allowed_refusal
from support.targets import Size

#: More than one tile each way, with a part of a tile left over.
M, N, K = 136, 144, 80
_TINY_MULTIPLICATIONS = 1 << 21
_TINY_BATCHES = 48


@dataclass(frozen=True)
class Case:
    """Arrays are given by shape. With `linear`, the weight is the transpose of b."""

    a: tuple = (M, K)
    b: tuple = (K, N)
    dtype: str = "float16"
    c: tuple | None = None
    bias: tuple | None = None
    residual: tuple | None = None
    alpha: complex = 1
    beta: complex = 1
    activation: str | None = None
    out_dtype: str | None = None
    linear: bool = False
    #: By argument, for those that differ from `dtype` or are not dense.
    dtypes: dict = field(default_factory=dict)
    layouts: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    @property
    def shapes(self):
        names = ("a", "b", "c", "bias", "residual")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def columns(self):
        return self.b[-1] // 2 if self.activation in GATES else self.b[-1]

    @property
    def size(self):
        batches = math.prod(np.broadcast_shapes(self.a[:-2], self.b[:-2]))
        multiplications = batches * math.prod(self.a[-2:]) * (self.b[-1] if len(self.b) > 1 else 1)
        return (
            Size.TINY
            if multiplications <= _TINY_MULTIPLICATIONS and batches <= _TINY_BATCHES
            else Size.MEDIUM
        )

    @property
    def needs_copies_without_workspace(self):
        return self.options.get("workspace_limit") == 0 and any(x.step > 1 for x in self.layouts.values())

    def suits(self, target):
        return self.size <= target.largest and all(x.exists_in(target.library) for x in self.layouts.values())

    def dtype_of(self, name):
        return self.dtypes.get(name, self.dtype)

    def layout_of(self, name):
        return self.layouts.get(name, DENSE)


def cases(table):
    """Runs a test for each of {name: Case}."""
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


def random_values(rng, shape, dtype, *, whole=False, full_range=False):
    """`whole` gives small integers without zeros: sums are exact, and every term shows in them."""
    element = host_dtype(dtype)
    if element.kind == "b":
        values = rng.random(shape) < 0.5
    elif element.kind == "c":
        real, imaginary = (random_values(rng, shape, "float64", whole=whole) for _ in range(2))
        values = real + 1j * imaginary
    elif whole:
        values = rng.choice([1, 2] if element.kind == "u" else [-2, -1, 1, 2], shape)
    elif element.kind in "iu":
        info = np.iinfo(element)
        low, high = (info.min, info.max) if full_range else (max(info.min, -20), 20)
        values = rng.integers(low, high, shape, dtype=element, endpoint=True)
    else:
        values = rng.standard_normal(shape)
    return np.asarray(values).astype(element)


class Call:
    """A case's arrays on a target, with the result that they should give."""

    def __init__(self, target, case, *, whole=False, seed=0, values=None, exact=None):
        """`values` replaces the random values of some arguments, and `exact` says if nothing rounds on them."""
        self.target, self.case, self.arrays = target, case, target.arrays
        self.operands, self.result = _dtypes(self.arrays, case)
        self.values = self._random_values(np.random.default_rng(seed), whole)
        for name, given in (values or {}).items():
            self.values[name] = np.broadcast_to(given, case.shapes[name]).astype(self.values[name].dtype)
        if exact is None:
            quarters = (4 * complex(scalar) for scalar in (case.alpha, case.beta))
            exact = (
                whole
                and case.activation in (None, "relu", "reglu")
                and all(np.round(x) == x for x in quarters)
            )
        scalars = {"alpha": case.alpha, "beta": case.beta}
        self.expected = expected_result(
            self.values, self.operands, self.result, **scalars, activation=case.activation, exact=exact
        )
        self.placed = {name: Placed(self.arrays, x, case.layout_of(name)) for name, x in self.values.items()}
        self.inputs = {name: placed.array for name, placed in self.placed.items()}
        self.out = self.new_out()
        self.options = {"activation": case.activation, "out_dtype": case.out_dtype, **case.options}
        if not case.linear:
            self.options |= scalars

    def _random_values(self, rng, whole):
        case, values = self.case, {}
        # Integer results wrap around, and where they do so matters only to an activation.
        full_range = is_integer(self.result) and not case.activation
        for name, shape in case.shapes.items():
            drawn = random_values(rng, shape, case.dtype_of(name), whole=whole, full_range=full_range)
            if name == "a" and case.activation and not (whole or is_integer(drawn.dtype.name)):
                # Keeps the sums where activations bend.
                drawn = (drawn * 2 / math.sqrt(max(shape[-1], 1))).astype(drawn.dtype)
            values[name] = case.layout_of(name).representable(drawn)
        return values

    def new_out(self):
        return Placed(
            self.arrays, poison(self.expected.values.shape, self.result), self.case.layout_of("out")
        )

    def run(self, **more):
        arguments = self.inputs | self.options | more
        a, b = arguments.pop("a"), arguments.pop("b")
        if self.case.linear:
            return self.target.linear(a, b.swapaxes(-1, -2) if b.ndim > 1 else b, **arguments)
        if "residual" in arguments:
            plan = self.target.plan(a, b, **arguments)
            return plan(**self.inputs | more)
        return self.target.matmul(a, b, **arguments)

    def plan(self, **more):
        return self.target.plan(**self.inputs | self.options | {"out": self.out.array} | more)

    def verify(self, result):
        """Check a result that anylt allocated."""
        assert type(result) is self.arrays.array_type
        assert self.arrays.device_of(result) == self.target.device
        assert self.arrays.is_contiguous(result)
        assert_matches(self.arrays.download(result), self.expected)

    def verify_out(self, out=None):
        assert_matches((out or self.out).read(), self.expected)
        assert [name for name, placed in self.placed.items() if not placed.is_untouched()] == []

    def check(self):
        """Run into a poisoned `out`."""
        try:
            returned = self.run(out=self.out.array)
        except lt.Unsupported as error:
            what = allowed_refusal(self.target.backend, self.case, self.operands, self.result)
            if what is None:
                raise
            assert self.target.backend in str(error)
            assert self.out.is_untouched()
            pytest.skip(f"{self.target.backend} may refuse {what}")
        assert returned is self.out.array
        self.verify_out()

    def check_plan(self, plan):
        out = self.new_out()
        assert plan(**self.inputs, out=out.array) is out.array
        self.verify_out(out)


def _dtypes(arrays, case):
    """Of the promoted operands, and of the result."""
    a, b, *inputs = map(case.dtype_of, case.shapes)
    operands = arrays.promote(a, b)
    eight_bit = host_dtype(a).itemsize == host_dtype(b).itemsize == 1
    return operands, case.out_dtype or reduce(arrays.promote, inputs, "int32" if eight_bit else operands)


def check(target, case):
    """On random values within the bounds, on small integers exactly, and without `out`."""
    Call(target, case, seed=1).check()
    Call(target, case, seed=2, whole=True).check()
    if "out" not in case.layouts:
        call = Call(target, case, seed=3, whole=True)
        call.verify(call.run())
