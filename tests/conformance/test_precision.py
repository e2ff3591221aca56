"""Sums in fp32 or wider, IEEE's special values, the same bits every time, and no global switch."""

import contextlib

import numpy as np
import pytest

from support.cases import Call, Case, K, M, N, cases, check
from support.layouts import TRANSPOSED
from support.targets import Size

FLOAT32 = Case(dtype="float32")
_PERMUTATION = np.eye(K)[np.random.default_rng(0).permutation(K)]


@pytest.mark.parametrize("precision", ["full", "ieee"])
def test_a_permutation_matrix_keeps_every_bit(target, precision):
    rng, info = np.random.default_rng(0), np.finfo(np.float32)
    a = rng.uniform(-2, 2, (M, K)) * 2.0 ** rng.integers(-140, 126, (M, K))
    a[0, :5] = info.max, -info.max, info.smallest_normal, info.smallest_subnormal, 1 + info.eps
    case = Case(b=(K, K), dtype="float32", options={"precision": precision})
    Call(target, case, values={"a": a, "b": _PERMUTATION}, exact=True).check()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_inf_and_nan_land_where_ieee_puts_them(target, dtype):
    a, b = np.ones((M, K)), np.ones((K, N))
    a[1, 3], a[2, -1], a[3, 0], a[4, :2] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    b[3, 5], b[-1, -1] = 0, np.nan
    Call(target, Case(dtype=dtype), values={"a": a, "b": b}, exact=True).check()


def test_only_the_result_can_overflow_a_half(target):
    Call(target, Case(alpha=2.0**-12), values={"a": 256, "b": 256}, exact=True).check()
    Call(target, Case(), values={"a": 256, "b": 256}, exact=True).check()


@pytest.mark.size(Size.MEDIUM)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_partial_sums_are_not_rounded_to_the_operands_dtype(target, dtype):
    # Deep enough for K to be split. The sums climb far past what 16 bits hold, and then cancel.
    depth, rng = 16384, np.random.default_rng(0)
    a = rng.integers(1, 4, (16, depth)) * np.repeat([1, -1], depth // 2)
    values = {"a": a, "b": rng.integers(1, 4, (depth, 32))}
    Call(target, Case((16, depth), (depth, 32), dtype), values=values, exact=True).check()


@pytest.mark.size(Size.MEDIUM)
def test_long_sums_of_positive_values_do_not_drift(target):
    depth, rng = 4096, np.random.default_rng(0)
    values = {"a": rng.uniform(1, 2, (M, depth)), "b": rng.uniform(1, 2, (depth, N))}
    call = Call(target, Case((M, depth), (depth, N), "float32"), values=values)
    call.check()
    # The bound lets truncated sums through, whose errors all have one sign and average depth * 2^-26 or so.
    assert abs(np.mean(call.out.read() / call.expected.values - 1)) < 2.0**-21


@cases(
    {
        "tiles": Case(),
        "float32": FLOAT32,
        "deep": Case((13, 8200), (8200, 136), "bfloat16", out_dtype="float32", layouts={"b": TRANSPOSED}),
    }
)
def test_the_same_call_gives_the_same_bits(target, case):
    call = Call(target, case)
    call.check()
    first = call.out.read().tobytes()
    for _ in range(3):
        again = Call(target, case)
        assert target.arrays.download(again.run()).tobytes() == first
        assert target.arrays.download(again.plan()(**again.inputs)).tobytes() == first


@contextlib.contextmanager
def _set(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def _medium_precision(torch):
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


_TORCH_SWITCHES = {
    "tf32": lambda torch, device: _set(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "bf16-on-cpu": lambda torch, device: _set(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"),
    "medium-precision": lambda torch, device: _medium_precision(torch),
    "autocast": lambda torch, device: torch.autocast(torch.device(device).type, torch.bfloat16),
    "default-device": lambda torch, device: torch.device("meta"),
    "inference-mode": lambda torch, device: torch.inference_mode(),
}


@pytest.mark.on(library="torch")
@pytest.mark.parametrize("switch", _TORCH_SWITCHES)
def test_pytorch_switches_change_nothing(target, switch):
    call = Call(target, FLOAT32)
    plan = call.plan()
    with _TORCH_SWITCHES[switch](target.arrays.torch, target.device):
        results = [plan(**call.inputs), call.run()]
        call.run(out=call.out.array)
    call.verify_out()
    for result in results:
        call.verify(result)


@pytest.mark.gpu
@pytest.mark.on(library="cupy")
def test_cupys_tf32_switch_changes_nothing(target):
    from cupy._core import _routines_linalg as linalg

    before = linalg.get_compute_type(np.float32)
    linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_TF32)
    try:
        check(target, FLOAT32)
    finally:
        linalg.set_compute_type(np.float32, before)
