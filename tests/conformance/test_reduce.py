"""`elementwise` and `reduce`: functions of differently ordered operands."""

import numpy as np
import pytest

import anylt as lt
from support.cases import random_values
from support.contractions import widened
from support.layouts import Layout, Placed, poison
from support.reference import Expected, assert_matches
from support.targets import Size

pytestmark = pytest.mark.on(backend=("triton", "opencl", "native", None))
OPS = {"sum": np.sum, "product": np.prod, "max": np.max, "min": np.min}


def operands(target, *shapes, dtype="float32", whole=True):
    rng = np.random.default_rng(0)
    values = [random_values(rng, shape, dtype, whole=whole, full_range=True) for shape in shapes]
    return [*map(widened, values)], [*map(target.arrays.upload, values)]


def assert_exact(target, result, values, dtype="float32"):
    assert target.arrays.is_contiguous(result)
    assert_matches(target.arrays.download(result), Expected(dtype, np.asarray(values), None))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", OPS)
def test_each_reduction(target, op, dtype):
    (x,), arrays = operands(target, (5, 37, 3, 7), dtype=dtype)
    result = lt.reduce("abcd->db", *arrays, op=op, backend=target.backend)
    assert_exact(target, result, OPS[op](x, (0, 2)).T, dtype)


@pytest.mark.parametrize(
    ("op", "dtype", "result"),
    [
        ("sum", "int8", "int32"),
        ("sum", "int64", "int64"),
        ("product", "int32", "int32"),
        ("max", "int64", "int64"),
        ("max", "uint32", "uint32"),
        ("min", "uint8", "uint8"),
        ("min", "bool", "bool"),
        ("sum", "bool", "int32"),
    ],
)
def test_integers_stay_exact(target, op, dtype, result):
    (x,), arrays = operands(target, (37, 3), dtype=dtype, whole=False)
    assert_exact(target, lt.reduce("ij->i", *arrays, op=op, backend=target.backend), OPS[op](x, 1), result)


@pytest.mark.size(Size.MEDIUM)
@pytest.mark.parametrize(("equation", "axes"), [("abc->", None), ("abc->c", (0, 1)), ("abc->ab", 2)])
def test_large_reductions(target, equation, axes):
    (x,), arrays = operands(target, (131, 67, 259), whole=False)
    assert_exact(target, lt.reduce(equation, *arrays, op="max", backend=target.backend), x.max(axes))


@pytest.mark.size(Size.MEDIUM)
def test_a_long_sum_does_not_stall(target):
    x = target.arrays.empty((3 << 23,), "float32")
    x[...] = 1
    assert_exact(target, lt.reduce("i->", x, backend=target.backend), 3 << 23)


def test_nan_is_the_max_and_the_min(target):
    (x,), (array,) = operands(target, (5, 37))
    x[2, 30] = array[2, 30] = np.nan
    for op in ("max", "min"):
        assert_exact(target, lt.reduce("ij->i", array, op=op, backend=target.backend), OPS[op](x, 1))


def test_reductions_of_nothing(target):
    array = target.arrays.empty((3, 0), "float32")
    for op, identity in (("sum", 0.0), ("product", 1.0)):
        assert_exact(target, lt.reduce("ij->i", array, op=op, backend=target.backend), [identity] * 3)
    assert lt.reduce("ij->j", array, op="max", backend=target.backend).shape == (0,)
    with pytest.raises(lt.InvalidInput, match="label 'j' has extent 0, and there is no max"):
        lt.reduce("ij->i", array, op="max", backend=target.backend)


def test_scaling_follows_the_function_and_the_reduction(target):
    (a, b, c), (*arrays, c_array) = operands(target, (9, 37), (11, 37), (9, 11))
    for shift in (1, 5):
        options = {"op": "min", "function": lambda a, b: abs(a + b + shift), "backend": target.backend}  # noqa: B023
        expected = abs(a[:, None] + b + shift).min(2)
        assert_exact(target, lt.reduce("ik,jk->ij", *arrays, **options), expected)
        assert_exact(target, lt.reduce("ik,jk->ij", *arrays, alpha=-2, **options), -2 * expected)
        assert_exact(target, lt.reduce("ik,jk->ij", *arrays, c=c_array, beta=3, **options), expected + 3 * c)


@pytest.mark.parametrize(
    "extents", [(5, 37, 11), pytest.param((67, 131, 45), marks=pytest.mark.size(Size.MEDIUM))]
)
def test_three_orders_are_combined(target, extents):
    i, j, k = extents
    (a, b, c, d), arrays = operands(target, (i, j, k), (k, i, j), (j, k, i), (j,), dtype="float16")
    out = Placed(target.arrays, poison((k, j, i), "float16"), Layout(pad=3))

    def function(ops, a, b, c, d):
        return ops.maximum(2 * a + abs(b), -c) * d

    result = lt.elementwise(
        "ijk,kij,jki,j->kji", lambda *x: function(lt.ops, *x), *arrays, out=out.array, backend=target.backend
    )
    assert result is out.array
    expected = function(np, a.T, b.transpose(0, 2, 1), c.transpose(1, 0, 2), d[:, None])
    np.testing.assert_array_equal(out.read(), expected.astype("float16"))


def test_a_function_may_return_several_arrays(target):
    (a, b), arrays = operands(target, (9, 37), (37, 9))
    results = lt.elementwise(
        "ij,ji->ij", lambda a, b: (a * b, a > b, lt.ops.sum(a - b, 0)), *arrays, backend=target.backend
    )
    expected = ((a * b.T, "float32"), (a > b.T, "bool"), ((a - b.T).sum(0), "float32"))
    for result, (values, dtype) in zip(results, expected, strict=True):
        assert_exact(target, result, values, dtype)


@pytest.mark.parametrize("index", [0, 1])
def test_out_may_be_an_operand(target, index):
    (a, b), arrays = operands(target, (67, 67), (67, 67))
    lt.elementwise("ij,ji->ij", lambda a, b: a - 2 * b, *arrays, out=arrays[index], backend=target.backend)
    assert_exact(target, arrays[index], a - 2 * b.T)


def test_operands_promote(target):
    (x,), (array,) = operands(target, (9, 37), dtype="float16")
    mask, weights = np.arange(37) % 3 == 0, np.arange(9, dtype="float32")
    arrays = map(target.arrays.upload, (mask, weights))
    result = lt.elementwise(
        "j,i,ij->ji", lambda mask, w, x: lt.ops.where(mask, x, w), *arrays, array, backend=target.backend
    )
    assert_exact(target, result, np.where(mask, x, weights[:, None]).T, "float32")
