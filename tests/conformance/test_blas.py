"""`anylt.blas` against SciPy's routines, called with the same arguments."""

import numpy as np
import pytest

import anylt as lt
from anylt import blas
from support.cases import random_values
from support.libraries import host_dtype
from support.targets import Size

linalg = pytest.importorskip("scipy.linalg")

# The interpreter is too slow for so many passes, and has its own tests of each.
pytestmark = pytest.mark.size(Size.MEDIUM)
dtypes = pytest.mark.parametrize("dtype", ["float32", "complex128"])
M, N, K = 7, 5, 6


def values(dtype, *shape, seed=0):
    """Whole numbers, so that both sides are exact."""
    return random_values(np.random.default_rng([seed, *shape]), shape, dtype, whole=True)


def triangle(dtype, size, lower, unit=False):
    """With NaN wherever a routine must not look."""
    matrix = values(dtype, size, size)
    matrix[np.tri(size, k=unit - 1, dtype=bool).T if lower else np.tri(size, k=unit - 1, dtype=bool)] = np.nan
    return matrix


def compare(target, name, *arguments, tolerance=0, written=None, **named):
    """`written` is the argument that the routine must change and return. All others must stay as they are."""
    given = dict(enumerate(arguments)) | named
    hosts = {key: x for key, x in given.items() if isinstance(x, np.ndarray)}
    arrays = {key: target.arrays.upload(x) for key, x in hosts.items()}

    def call(routine, changes, **options):
        positional = [changes.get(index, x) for index, x in enumerate(arguments)]
        return routine(*positional, **{key: changes.get(key, x) for key, x in named.items()}, **options)

    prefix, *_ = linalg.blas.find_best_blas_type([*hosts.values()])
    irregular = {"iamax": f"i{prefix}amax", "asum": "dzasum" if prefix == "z" else "sasum"}
    routine = (
        getattr(linalg.blas, irregular[name])
        if name in irregular
        else linalg.get_blas_funcs(name, [*hosts.values()])
    )
    expected = call(routine, {key: x.copy() for key, x in hosts.items()})
    result = call(getattr(blas, name), arrays, backend=target.backend)
    if written is not None:
        assert result is arrays.pop(written)
    actual = result if name == "iamax" else target.arrays.download(result)
    assert np.shape(actual) == np.shape(expected)
    assert np.ndim(expected) == 0 or actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * (np.ndim(expected) > 0))
    for key, array in arrays.items():
        np.testing.assert_array_equal(target.arrays.download(array), hosts[key])


@dtypes
def test_gemm(target, dtype):
    c = values(dtype, M, N)
    for trans_a, trans_b in [(0, 0), (1, 2), (2, 1)]:
        a, b = (
            values(dtype, *(M, K)[:: -1 if trans_a else 1]),
            values(dtype, *(K, N)[:: -1 if trans_b else 1]),
        )
        compare(target, "gemm", 2, a, b, trans_a=trans_a, trans_b=trans_b)
        compare(target, "gemm", 2, a, b, -0.5, c, trans_a, trans_b)
    compare(target, "gemm", 2, a, b, 3, c, 2, 1, overwrite_c=1, written=4)
    compare(target, "gemm", 2, a, b, 0, c * np.nan, 2, 1)


@dtypes
def test_gemv(target, dtype):
    a, x, y = values(dtype, M, K), values(dtype, 20), values(dtype, 24)
    compare(target, "gemv", 2, a, x[:K])
    compare(target, "gemv", 2, a, x, 3, y, offx=1, incx=2, offy=2, incy=3, trans=2)
    compare(target, "gemv", 2, a, x, 3, y, incx=-2, incy=-3, trans=1)
    compare(target, "gemv", 2, a, x, 3, y, overwrite_y=1, written=4)


@pytest.mark.parametrize(
    ("name", "dtype"), [("symm", "float32"), ("symm", "complex128"), ("hemm", "complex128")]
)
def test_one_triangle_stands_for_a_matrix(target, name, dtype):
    b, c = values(dtype, M, N), values(dtype, M, N, seed=1)
    compare(target, name, 2, triangle(dtype, M, lower=False), b)
    compare(
        target, name, 2, triangle(dtype, N, lower=True), b, 3, c, side=1, lower=1, overwrite_c=1, written=4
    )


@pytest.mark.parametrize(
    ("name", "dtype", "trans"), [("syrk", "float32", 1), ("syrk", "complex128", 1), ("herk", "complex128", 2)]
)
def test_a_rank_k_update_changes_one_triangle(target, name, dtype, trans):
    a = values(dtype, M, K)
    compare(target, name, 2, a)
    compare(target, name, 2, a, 3, values(dtype, K, K), trans=trans, lower=1)
    compare(target, name, 2, a, 3, triangle(dtype, M, lower=False), overwrite_c=1, written=3)


#: side, lower, trans_a, diag
_TRIANGULAR = [(0, 0, 0, 0), (0, 1, 2, 1), (1, 0, 1, 1), (1, 1, 0, 0), (0, 1, 0, 0), (1, 1, 2, 0)]


@dtypes
def test_trmm(target, dtype):
    b = values(dtype, M, N)
    for side, lower, trans, unit in _TRIANGULAR:
        compare(target, "trmm", 2, triangle(dtype, b.shape[side], lower, unit), b, side, lower, trans, unit)
    compare(target, "trmm", 2, triangle(dtype, M, lower=False), b, overwrite_b=1, written=2)


@dtypes
def test_trsm(target, dtype):
    size, tolerance = 75, 64 * np.finfo(dtype).eps
    for side, lower, trans, unit in _TRIANGULAR:
        a, b = triangle(dtype, size, lower, unit), values(dtype, *(size, 3)[:: -1 if side else 1])
        # Small beside the diagonal, so that the system is well conditioned.
        a[~np.eye(size, dtype=bool)] /= 32
        compare(target, "trsm", 2, a, b, side, lower, trans, unit, tolerance=tolerance)
    compare(target, "trsm", 2, a, b, 1, 1, 2, 0, overwrite_b=1, written=2, tolerance=tolerance)


@dtypes
@pytest.mark.parametrize("name", ["trmm", "trsm"])
@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_inf_and_nan_reach_only_what_depends_on_them(target, name, dtype, special):
    size, place, tolerance = 11, 4, 64 * np.finfo(dtype).eps
    for side, lower, trans, unit in _TRIANGULAR:
        a, b = triangle(dtype, size, lower, unit), values(dtype, *(size, 3)[:: -1 if side else 1])
        a[a == 0] = 1
        a[~np.eye(size, dtype=bool)] /= 32
        expected = linalg.get_blas_funcs(name, [a, b])(2, a, b, side, lower, trans, unit)
        reached = np.zeros(b.shape, dtype=bool)
        (b.T if side else b)[place, 1] = special
        later = bool(lower) ^ bool(trans) ^ bool(side)
        (reached.T if side else reached)[slice(place, None) if later else slice(place + 1), 1] = True
        a, b = target.arrays.upload(a), target.arrays.upload(b)
        result = getattr(blas, name)(2, a, b, side, lower, trans, unit, backend=target.backend)
        actual = target.arrays.download(result)
        np.testing.assert_array_equal(~np.isfinite(actual), reached)
        np.testing.assert_allclose(actual[~reached], expected[~reached], rtol=tolerance, atol=tolerance)


def test_trsm_is_as_accurate_as_substitution_on_an_ill_conditioned_system():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float32) for shape in ((60, 60), (60, 40)))
    assert np.linalg.cond(np.triu(a).astype(np.float64)) > 1e10
    exact = linalg.blas.dtrsm(1, a, b)
    ours, theirs = (np.linalg.norm(solve(1, a, b) - exact) for solve in (blas.trsm, linalg.blas.strsm))
    assert ours < 4 * theirs


@dtypes
def test_vectors(target, dtype):
    x, y = values(dtype, 41), values(dtype, 45)
    for selection in ({}, {"n": 9, "offx": 2, "incx": 3}, {"incx": 2}):
        for steps in ({}, {"offy": 1, "incy": -1}):
            compare(target, "axpy", x, y, a=-3, **selection, **steps, written=1)
            for name in ("dot", "dotu")[: 1 + (dtype == "complex128")]:
                compare(target, name, x, y, **selection, **steps)
        compare(target, "scal", 0.5, x, **selection, written=1)
        compare(target, "asum", x, **selection)
        compare(target, "iamax", x, **selection)
        compare(target, "nrm2", x, **selection, tolerance=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("scale", [1e30, 1e-30, 0, np.inf, np.nan])
def test_the_norm_neither_overflows_nor_underflows(target, scale):
    x = values("float32", 100) * np.float32(scale)
    norm = target.arrays.download(blas.nrm2(target.arrays.upload(x), backend=target.backend))
    np.testing.assert_allclose(norm, np.linalg.norm(x.astype(np.float64)), rtol=2**-21)


@pytest.mark.parametrize("places", [(5, 40000), (20000, 20001, 49999), (49999,)], ids=str)
def test_iamax_finds_the_first_of_the_largest(target, places):
    x = values("float32", 50000)
    x[list(places)] = -3
    assert blas.iamax(target.arrays.upload(x), backend=target.backend) == places[0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_arrays_are_computed_with_in_float32(dtype):
    x = np.full(4096, 300, host_dtype(dtype))
    assert (blas.nrm2(x).dtype.name, float(blas.nrm2(x))) == (dtype, 19200)
    a, b = (np.triu(np.ones((40, 40))).astype(x.dtype), np.arange(40, 0, -1).astype(x.dtype)[:, None])
    assert blas.trsm(1, a, b).tobytes() == np.ones(40, x.dtype).tobytes()


def test_empty_arrays():
    nothing = np.ones(0)
    assert blas.nrm2(nothing) == blas.asum(nothing) == blas.dot(nothing, nothing) == 0
    assert blas.trsm(1, np.ones((0, 0)), np.ones((0, 3))).shape == (0, 3)
    assert blas.syrk(1, np.ones((2, 0))).tolist() == [[0, 0], [0, 0]]


_A, _X = np.ones((3, 4)), np.ones(4)
_MISTAKES = {
    "not-a-matrix": (lambda: blas.gemm(1, _X, _A), r"a has shape \(4,\); it must be a matrix"),
    "not-an-array": (lambda: blas.nrm2([1.0]), "x is a list"),
    "integers": (lambda: blas.asum(np.arange(3)), "x is int64"),
    "trans": (lambda: blas.gemm(1, _A, _A, trans_b="T"), "trans_b must be a whole number"),
    "side": (lambda: blas.symm(1, _A, _A, side=2), "side must be 0 or 1"),
    "c-is-not-broadcast": (lambda: blas.gemm(1, _A, _A.T, 1, _A[:1, :3]), r"c has shape \(1, 3\).*\(3, 3\)"),
    "not-square": (lambda: blas.trsm(1, _A, _A), r"a has shape \(3, 4\).*\(3, 3\)"),
    "too-short": (lambda: blas.axpy(_X, _X[:3].copy()), "y has 3 elements"),
    "offset": (lambda: blas.asum(_X, offx=5), "offx=5 is outside x"),
    "zero-step": (lambda: blas.dot(_X, _X, incy=0), "incy must not be 0"),
    "negative-step": (lambda: blas.scal(2, _X, incx=-1), "only a positive step"),
    "step-without-y": (lambda: blas.gemv(1, _A, _X, incy=2), "pass y too"),
    "complex-alpha": (lambda: blas.herk(1j, _A + 0j), "would not be Hermitian"),
    "herk-transposed": (lambda: blas.herk(1, _A + 0j, trans=1), "trans must be 0 or 2"),
    "real-c": (lambda: blas.syrk(1, _A + 0j, c=_A @ _A.T, overwrite_c=1), "c is real"),
    "largest-of-nothing": (lambda: blas.iamax(_X[:0]), "no elements"),
    "option": (lambda: blas.gemm(1, _A, _A.T, activation="relu"), "unknown option 'activation'"),
}


@pytest.mark.parametrize(("call", "words"), _MISTAKES.values(), ids=_MISTAKES.keys())
def test_a_mistake_is_named(call, words):
    with pytest.raises(lt.InvalidInput, match=words):
        call()
