"""float32 and complex64 against exact arithmetic, on the data that breaks a product of 16-bit pieces.

Each test runs the default choice, and then one algorithm for each way in which our kernels split.
"""

import numpy as np
import pytest

import anylt as lt
from support.cases import Call, Case, cases, check
from support.layouts import TRANSPOSED, Layout
from support.targets import Size

M, N, K = 72, 136, 104
INFO = np.finfo(np.float32)
singles = pytest.mark.parametrize("dtype", ["float32", "complex64"])
pytestmark = pytest.mark.on(
    library=("numpy", "torch", "pyopencl"), backend=("triton", "opencl", "native", None)
)


def plans_of(call):
    plan = call.plan()
    ways = {}
    for algorithm in plan.algorithms():
        knobs = dict(algorithm.knobs)
        if algorithm.kernel.endswith("_split") and call.target.backend == "triton":
            ways.setdefault(
                (algorithm.kernel, knobs.get("planes"), knobs["schedule"] == "data_parallel"), algorithm
            )
    return [plan, *map(plan.with_algorithm, ways.values())]


def results_of(call):
    for plan in plans_of(call):
        print(plan.algorithm)  # Shown if the test fails.
        out = call.new_out()
        plan(**call.inputs, out=out.array)
        yield out


def check_values(target, a, b, dtype="float32", exact=False, **options):
    case = Case(a.shape, b.shape, dtype, options=options)
    call = Call(target, case, values={"a": a, "b": b}, exact=exact)
    for out in results_of(call):
        call.verify_out(out)


def spread(rng, shape, low, high, dtype="float32"):
    """Every bit of the significand is used, with exponents from `low` up to `high`."""
    parts = rng.uniform(1, 2, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    real, imaginary = parts * 2.0 ** rng.integers(low, high, (2, *shape))
    return real + 1j * imaginary if dtype == "complex64" else real


@singles
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("largest", [70, 127])
def test_a_permutation_keeps_every_bit(target, dtype, side, largest):
    rng = np.random.default_rng(0)
    x, permutation = spread(rng, (M, K), -149, largest, dtype), np.eye(K)[rng.permutation(K)]
    x[0, :4] = INFO.smallest_normal, INFO.smallest_subnormal, 1 + INFO.eps, 2 - INFO.eps
    if largest == 127:
        # The second would round up to Inf in bfloat16.
        x[1, :3] = -INFO.max, INFO.max * (1 - 2.0**-10), 2.0**105
    check_values(target, *((x, permutation) if side == "right" else (permutation, x.T)), dtype, exact=True)


@pytest.mark.parametrize("bits", [(24, 0), (0, 24), (17, 7), (12, 12), (9, 15)])
def test_integers_are_exact_up_to_2_to_the_24(target, bits):
    rng = np.random.default_rng(0)
    # One product takes nearly all of the range, and a few ones follow it.
    a, b = rng.integers(-1, 2, (M, K)).astype(float), rng.integers(-1, 2, (K, N)).astype(float)
    for line, count in zip((a[:, 37], b[37]), bits, strict=True):
        line[:] = rng.choice([-1, 1], line.shape) * (
            2**count - rng.integers(0, 2**count // 300 + 1, line.shape)
        )
        line -= np.sign(line) * (count > 0) * (1 + (count > 20) * K)
    assert 2**24 * 0.98 < (abs(a) @ abs(b)).max() < 2**24
    check_values(target, a, b, exact=True)


@singles
@pytest.mark.parametrize("exponents", [(-60, 60), (-149, 0), (0, 126)])
def test_exponents_spread_within_a_row(target, dtype, exponents):
    """b undoes them along K, so that each term matters as much as any other."""
    rng = np.random.default_rng(0)
    scales = 2.0 ** rng.integers(*exponents, K)
    a = spread(rng, (M, K), 0, 1, dtype) * scales
    b = spread(rng, (K, N), 0, 1, dtype) / scales[:, None] * 2.0 ** (-30 if exponents[0] < -100 else 0)
    check_values(target, a, b, dtype)


@singles
def test_cancellation(target, dtype):
    rng = np.random.default_rng(0)
    a, b = (spread(rng, shape, -3, 3, dtype) for shape in ((M, K // 2), (K // 2, N)))
    check_values(target, np.hstack([a, a]), np.vstack([b, -b * (1 + 2.0**-20)]), dtype)


def test_a_subnormal_result_survives(target):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-300, 300, (M, K)), rng.integers(-300, 300, (K, N))
    check_values(target, a * 2.0**-75, b * 2.0**-74, exact=True)


def test_a_sum_overflows_where_float32_does(target):
    a, b = np.ones((M, K)), np.ones((K, N))
    # Huge and finite; a sum that overflows; one that would only if it were scaled.
    a[3], a[40], a[41, :2], a[42, 0] = 2.0**120, 2.0**125, (2.0**126, -(2.0**126)), 2.0**90
    a[41, 2:] = a[42, 1:] = 0
    check_values(target, a, b, exact=True)


@pytest.mark.parametrize("precision", ["full", "high", "ieee", "tf32"])
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_a_special_value_in_each_position(target, special, precision):
    """Down a's diagonal it meets every row and k, with zeros and both signs in b; then the same in b."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(-1, 2, (K + 8, K)).astype(float), rng.integers(-1, 2, (K, M)).astype(float)
    x[np.arange(K), np.arange(K)] = special
    check_values(target, x, y, exact=True, precision=precision)
    check_values(target, y.T, x.T, exact=True, precision=precision)


def test_complex_infinities_stay_in_their_row_and_column(target):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(1, 3, shape) + 1j * rng.integers(1, 3, shape) for shape in ((M, K), (K, N)))
    expected = a @ b
    a[5, 7], b[9, 11] = complex(np.inf, 1), complex(1, np.nan)
    for out in results_of(Call(target, Case(a.shape, b.shape, "complex64"), values={"a": a, "b": b})):
        result = out.read()
        reached = (np.arange(M) == 5)[:, None] | (np.arange(N) == 11)
        assert not np.isfinite(result[reached]).any()
        assert np.array_equal(result[~reached], expected[~reached])


@pytest.mark.gpu
@pytest.mark.on(backend=("triton", None))
@pytest.mark.size(Size.MEDIUM)
@pytest.mark.parametrize(
    "shape", [(200, 136, 64), (200, 136, 4096), (16, 512, 4096), (16, 24, 10**6)], ids=str
)
@pytest.mark.parametrize("low", [0, -1], ids=["positive", "signed"])
def test_the_error_is_no_larger_than_that_of_multiply_adds(target, shape, low):
    (m, n, k), rng = shape, np.random.default_rng(0)
    values = {"a": rng.uniform(low, 1, (m, k)), "b": rng.uniform(low, 1, (k, n))}
    call = Call(target, Case((m, k), (k, n), "float32"), values=values)
    a, b, exact = call.values["a"], call.values["b"], call.expected.values

    def error(result):
        wanted = exact[: result.shape[0], : result.shape[1]]
        return np.linalg.norm(result - wanted) / np.linalg.norm(wanted)

    in_sequence = error(np.array([np.cumsum(row * b[:, :8].T, 1)[:, -1] for row in a[:16]]))
    vendor = error(target.arrays.download(call.inputs["a"] @ call.inputs["b"]))
    for index, (plan, out) in enumerate(zip(plans_of(call), results_of(call), strict=True)):
        if plan.algorithm.kernel.endswith("_split"):
            assert error(out.read()) <= (in_sequence if index else vendor)


@singles
@pytest.mark.parametrize("exponents", [(-149, 20), (-20, 126), (-5, 5)])
def test_high_keeps_21_bits_of_each_rows_largest(target, dtype, exponents):
    rng = np.random.default_rng(0)
    x = spread(rng, (N, K), -30, 1, dtype) * 2.0 ** rng.integers(*exponents, (N, 1))
    x, permutation = x.astype(dtype), np.eye(K)[rng.permutation(K)]
    x[7] = 0
    allowed = 2.0**-21 * abs(x).max(1, keepdims=True).astype(np.float64)
    for a, b, bound in ((x, permutation, allowed), (permutation, x.T, allowed.T)):
        case = Case(a.shape, b.shape, dtype, options={"precision": "high"})
        call = Call(target, case, values={"a": a, "b": b})
        for out in results_of(call):
            assert (abs(out.read() - call.expected.values) <= bound).all()


@pytest.mark.on(backend=("triton", "cublaslt", "hipblaslt", "native", None))
@singles
def test_tf32_keeps_11_bits(target, dtype):
    call = Call(target, Case((264, 512), (512, 272), dtype, options={"precision": "tf32"}))
    error = abs(target.arrays.download(call.run()) - call.expected.values)
    assert (error <= 2.0**-10 * np.sqrt(abs(call.values["a"]) ** 2 @ abs(call.values["b"]) ** 2) * 8).all()


@pytest.mark.on(backend="triton")
def test_ieee_never_splits(target):
    def kernels(precision):
        call = Call(target, Case((M, K), (K, N), "float32", options={"precision": precision}))
        return {algorithm.kernel for algorithm in call.plan().algorithms()}

    assert kernels("ieee") == {"portable"}
    if target.runtime != "hip":
        assert "portable_split" in kernels("full")


_SIZES = {"a": (M, K), "b": (K, N)}
_FULL_EPILOGUE = {"c": (M, N), "bias": (N,), "residual": (M, 1)}


@cases(
    {
        "epilogue": Case(**_SIZES, dtype="float32", **_FULL_EPILOGUE, alpha=0.5, beta=-2, activation="gelu"),
        "complex-epilogue": Case(**_SIZES, dtype="complex64", **_FULL_EPILOGUE, alpha=0.5 + 2j, beta=-1j),
        "narrow-result": Case(**_SIZES, dtype="float32", out_dtype="bfloat16"),
        "wide-result": Case(**_SIZES, dtype="complex64", out_dtype="complex128"),
        "batched": Case((2, 1, 40, K), (3, K, 24), "float32", layouts={"b": TRANSPOSED}),
        "complex-strides": Case(
            (M - 1, K - 1),
            (K - 1, N - 1),
            "complex64",
            layouts={"a": Layout(step=2), "b": Layout(offset=1, transposed=True), "out": TRANSPOSED},
        ),
    }
)
@pytest.mark.parametrize("precision", ["full", "high"])
def test_layouts_and_epilogues(target, case, precision):
    case = Case(**vars(case) | {"options": {"precision": precision}})
    check(target, case)
    call = Call(target, case, whole=True)
    for out in results_of(call):
        call.verify_out(out)


@pytest.mark.on(library="torch")
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("conjugated", ["a", "b", "ab"])
@pytest.mark.parametrize("shapes", [((M, K), (K, N)), ((N, K), (K, M)), ((300, 3, 3), (300, 3, 3))], ids=str)
def test_conjugated_operands_are_not_copied(target, dtype, conjugated, shapes):
    call = Call(target, Case(*shapes, dtype, layouts={"b": TRANSPOSED}), whole=True)
    for name in conjugated:
        call.inputs[name] = call.inputs[name].conj_physical().conj()
    for out in results_of(call):
        call.verify_out(out)
    if target.backend == "triton":
        assert "conjugate view" not in str(call.plan().explain())


# Presplit weights


@pytest.mark.on(library=("numpy", "torch", "cupy"), backend=("triton", "cublaslt", "native", None))
@pytest.mark.parametrize("precision", ["full", "high"])
@pytest.mark.parametrize("rows", [3, 264])
def test_a_presplit_weight_serves_on_either_side(target, precision, rows):
    call = Call(target, Case((rows, K + 1), (K + 1, 272), "float32", bias=(272,)), whole=True)
    x, w, bias = call.inputs.values()
    by_k, by_n = lt.presplit(w, axis=0, precision=precision), lt.presplit(w.T, precision=precision)
    assert by_k.shape == by_n.T.shape == w.shape
    # It is a copy.
    w[...] = 0
    for _ in range(2):
        call.verify(target.matmul(x, by_k, bias=bias, precision=precision))
        call.verify(target.linear(x, by_n, bias, precision=precision))
        call.verify(target.matmul(x, by_n.T, bias=bias, precision="ieee"))
    turned = target.matmul(by_n, x.T, bias=bias[:, None], precision=precision)
    assert np.array_equal(target.arrays.download(turned).T, call.expected.values)
    plan = target.plan(x, by_k, bias=bias, precision=precision)
    for algorithm in [x for x in plan.algorithms() if "planes" in dict(x.knobs)][:4] + [plan.algorithm] * 2:
        call.verify(plan.with_algorithm(algorithm)(x, by_k, bias=bias))


@pytest.mark.on(backend=("triton", "native"))
def test_a_presplit_weight_summed_along_its_other_axis_is_still_right(target):
    call = Call(target, Case((264, 272), (272, 264), "float32"), whole=True)
    call.verify(target.matmul(call.inputs["a"], lt.presplit(call.inputs["b"], axis=1)))


@pytest.mark.gpu
@pytest.mark.on(backend="triton")
@pytest.mark.parametrize("precision", ["full", "high"])
def test_a_presplit_weight_is_not_split_again(target, precision):
    if not lt.supports("triton", device=target.location, feature="wgmma"):
        pytest.skip("only Hopper's kernel takes planes")
    x, w = (target.arrays.torch.randn(2048, 2048, device=target.device) for _ in range(2))
    weight = lt.presplit(w, precision=precision)
    plan = target.plan(x, weight.T, precision=precision)
    assert "planes" in dict(plan.algorithm.knobs)
    assert "b" not in [copy["operand"] for copy in plan.explain().data["copies"]]
    splitting = target.plan(x, w.T, precision=precision).with_algorithm(plan.algorithm)
    assert target.arrays.torch.equal(plan(x, weight.T), splitting(x, w.T))
    with pytest.raises(lt.InvalidInput, match="b has pieces 0"):
        plan(x, w.T)


def test_what_presplit_refuses():
    w = np.ones((4, 4), np.float32)
    for call, error, words in [
        (lambda: lt.presplit(w.astype(np.float16)), lt.Unsupported, "takes a float32 matrix"),
        (lambda: lt.presplit(w[0]), lt.Unsupported, "takes a float32 matrix"),
        (lambda: lt.presplit(w, axis=2), lt.InvalidInput, "axis=2"),
        (lambda: lt.presplit(w, precision="half"), lt.InvalidInput, "precision='half'"),
        (lambda: lt.matmul(w, w, out=lt.presplit(w)), lt.InvalidInput, "out is presplit"),
    ]:
        with pytest.raises(error, match=words):
            call()
