"""A case describes one call of `einsum`; a `Contraction` runs it on a target and compares every element."""

import contextlib
import math
from dataclasses import dataclass, field
from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import anylt as lt
from support.cases import random_values
from support.layouts import DENSE, Placed, poison
from support.libraries import host_dtype
from support.reference import Expected, assert_matches, is_integer
from support.targets import LT_BACKENDS, Size

_ODD_EXTENTS = (5, 3, 7, 9, 11)
_TINY_MULTIPLICATIONS = 1 << 21


def widened(values):
    return values.astype(
        {"c": np.complex128, "i": np.int64, "u": np.int64, "b": np.int64}.get(values.dtype.kind, float)
    )


@np.errstate(all="ignore")
def expected_einsum(einsum, values, result, exact=False):
    """`einsum` is NumPy's, as a function of the operands."""
    total = np.asarray(einsum(*map(widened, values)))
    if exact or is_integer(result):
        return Expected(result, total != 0 if result == "bool" else total, None)
    terms = np.asarray(einsum(*(np.ones(x.shape) for x in values))).max(initial=0)
    own = float(ml_dtypes.finfo(host_dtype(result)).eps)
    # Sums are float32 or wider. Each intermediate is then rounded to the result's dtype.
    unit = (terms + 2 * len(values)) * min(own, 2.0**-23) + max(len(values) - 2, 0) * own / 2
    return Expected(result, total, unit * np.asarray(einsum(*(abs(widened(x)) for x in values))))


def result_dtype(arrays, dtypes, only_moves=False):
    common = reduce(arrays.promote, dtypes)
    is_eight_bit = all(host_dtype(dtype).itemsize == 1 for dtype in dtypes)
    return "int32" if is_eight_bit and common != "bool" and not only_moves else common


@contextlib.contextmanager
def skipping_refusals(target, is_float_product, mixes_complex=False):
    """A vendor's library only multiplies, and need not take integers. Any other refusal fails the test."""
    try:
        yield
    except lt.Unsupported as error:
        by_vendor = target.backend in LT_BACKENDS.values() and not is_float_product
        if not (by_vendor or (mixes_complex and target.backend not in (None, "native"))):
            raise
        assert target.backend in str(error)
        pytest.skip(f"{target.backend} may refuse this")


@dataclass(frozen=True)
class Einsum:
    """The equation has an explicit output, and no ellipsis."""

    equation: str
    #: By label. The others are small and odd.
    extents: dict = field(default_factory=dict)
    dtype: str = "float32"
    #: By operand's index, or "out", for those that differ from the above or are not dense.
    dtypes: dict = field(default_factory=dict)
    shapes: dict = field(default_factory=dict)
    layouts: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    @property
    def terms(self):
        return self.equation.partition("->")[0].split(",")

    @property
    def output(self):
        return self.equation.partition("->")[2]

    def extent_of(self, label):
        return self.extents.get(label, _ODD_EXTENTS[ord(label) % len(_ODD_EXTENTS)])

    def shape_of(self, index):
        return self.shapes.get(index, tuple(map(self.extent_of, self.terms[index])))

    @property
    def operand_dtypes(self):
        return [self.dtypes.get(index, self.dtype) for index in range(len(self.terms))]

    @property
    def is_float_product(self):
        """No step is only a pass, or has nothing to multiply."""
        places = [{*term} for term in (*self.terms, self.output)]
        labels = set().union(*places)
        is_shared = all(sum(label in place for place in places) > 1 for label in labels)
        is_float = not any(map(is_integer, self.operand_dtypes))
        return len(self.terms) > 1 and is_shared and is_float and all(map(self.extent_of, labels))

    def suits(self, target):
        work = math.prod(map(self.extent_of, {*"".join(self.terms)}))
        size = Size.TINY if work <= _TINY_MULTIPLICATIONS else Size.MEDIUM
        return size <= target.largest and all(x.exists_in(target.library) for x in self.layouts.values())


class Contraction:
    """A case's arrays on a target, with the result that they should give."""

    def __init__(self, target, case, *, whole=True, seed=0):
        """`whole` operands are small integers, on which only a 16-bit intermediate can round."""
        self.target, self.case, self.arrays, rng = target, case, target.arrays, np.random.default_rng(seed)
        dtypes, count = case.operand_dtypes, len(case.terms)
        layouts = [case.layouts.get(index, DENSE) for index in range(count)]
        self.values = [
            layout.representable(
                random_values(rng, case.shape_of(at), dtypes[at], whole=whole, full_range=True)
            )
            for at, layout in enumerate(layouts)
        ]
        self.placed = [Placed(self.arrays, *pair) for pair in zip(self.values, layouts, strict=True)]
        self.operands = [placed.array for placed in self.placed]
        only_moves = count == 1 and {*case.terms[0]} == {*case.output}
        self.result = case.options.get("out_dtype") or result_dtype(self.arrays, dtypes, only_moves)
        self.exact = whole and (count <= 2 or host_dtype(self.result).itemsize > 2)
        self.expected = expected_einsum(self._numpy_einsum, self.values, self.result, self.exact)
        self.options = {"backend": target.backend, **case.options}

    def _numpy_einsum(self, *operands):
        # Left to itself, NumPy would sooner loop over every label at once than make a large intermediate.
        return np.einsum(self.case.equation, *operands, optimize=("greedy", 1 << 40))

    def new_out(self):
        values = poison(self.expected.values.shape, self.result)
        return Placed(self.arrays, values, self.case.layouts.get("out", DENSE))

    def run(self, **more):
        return lt.einsum(self.case.equation, *self.operands, **self.options | more)

    def plan(self, **more):
        return lt.plan(self.case.equation, *self.operands, **self.options | more)

    def verify(self, result, values=None):
        """Check a result that anylt allocated. `values` replace the expected ones, and are exact."""
        assert isinstance(result, self.arrays.array_type)
        assert self.arrays.device_of(result) == self.target.device
        assert self.arrays.is_contiguous(result)
        expected = self.expected if values is None else Expected(self.result, np.asarray(values), None)
        assert_matches(self.arrays.download(result), expected)

    def check(self, run=None):
        """Run into a poisoned `out`."""
        out = self.new_out()
        assert (run or self.run)(out=out.array) is out.array
        assert_matches(out.read(), self.expected)
        assert all(placed.is_untouched() for placed in self.placed)

    def unless_refused(self):
        kinds = {"complex" in dtype for dtype in (*self.case.operand_dtypes, self.result)}
        is_refused_complex = True in kinds and (len(kinds) > 1 or self.target.backend == "hipblaslt")
        return skipping_refusals(self.target, self.case.is_float_product, is_refused_complex)


def check(target, case):
    """On random values within the bounds, and on small integers exactly and without `out`."""
    call = Contraction(target, case, whole=False, seed=1)
    with call.unless_refused():
        call.check()
    call = Contraction(target, case, seed=2)
    if "out" in case.layouts:
        call.check()
    else:
        call.verify(call.run())
