"""With batch_invariant=True, a row's bits depend on nothing but that row."""

from dataclasses import replace

import numpy as np
import pytest

import anylt as lt
from support.cases import Call, Case, cases
from support.layouts import TRANSPOSED, Layout

_OPTIONS = {"options": {"batch_invariant": True}}
#: The rows are filled in by the test. A float32 result shows what a 16-bit one would round away.
WEIGHTS = {
    "linear": Case((520,), (520, 72), "bfloat16", out_dtype="float32", layouts={"b": TRANSPOSED}, **_OPTIONS),
    "fused": Case(
        (264,), (264, 264), c=(), bias=(264,), residual=(), alpha=0.3, beta=1.7, activation="gelu", **_OPTIONS
    ),
    "unaligned": Case((269,), (269, 77), out_dtype="float32", layouts={"a": Layout(offset=1)}, **_OPTIONS),
    "float32": Case((300,), (300, 21), "float32", c=(), alpha=0.3, beta=1.7, activation="silu", **_OPTIONS),
    "float64": Case((133,), (133, 5), "float64", **_OPTIONS),
    "int8-scaled": Case((130,), (130, 9), "int8", alpha=0.3, out_dtype="float32", **_OPTIONS),
}


def with_rows(case, rows):
    full = {name: (rows, case.b[-1]) for name in ("c", "residual") if getattr(case, name) is not None}
    return replace(case, a=(rows, *case.a), **full)


def rows_of(call, rows):
    chosen = {name: call.inputs[name][rows] for name in ("a", "c", "residual") if name in call.inputs}
    return call.arrays.download(call.run(**chosen))


@pytest.mark.slow
@pytest.mark.on(backend=("triton", "opencl", "native", None))
@cases(WEIGHTS)
def test_a_row_has_the_same_bits_in_any_company(target, case):
    most = 4200 if target.on_gpu and target.backend != "native" else 70
    call = Call(target, with_rows(case, most))
    result = call.run()
    call.verify(result)
    together = call.arrays.download(result)
    parts = [
        slice(0, 1),
        slice(most - 1, most),
        slice(3, 5),
        slice(7, 40),
        slice(1, 66),
        slice(5, 135),
        slice(9, 900),
    ]
    for rows in parts:
        assert rows_of(call, rows).tobytes() == together[rows].tobytes(), rows
    if case.dtype != "int8":
        call.inputs["a"][1::2] = np.inf
        assert rows_of(call, slice(None))[::2].tobytes() == together[::2].tobytes()


@pytest.mark.slow
@pytest.mark.on(library=("numpy", "torch"), backend="triton")
@cases(WEIGHTS)
def test_every_algorithm_gives_the_same_bits(target, case):
    call = Call(target, with_rows(case, 300 if target.on_gpu else 20))
    plan = call.plan()
    results = set()
    for algorithm in plan.algorithms():
        call.check_plan(other := plan.with_algorithm(algorithm))
        results.add(call.arrays.download(other(**call.inputs)).tobytes())
    assert len(results) == 1


@pytest.mark.on(backend=("triton", "opencl", "native", None))
def test_batches_and_broadcasting(target):
    Call(target, Case((2, 1, 3, 40), (3, 40, 8), "float32", bias=(8,), c=(2, 1, 3, 1), **_OPTIONS)).check()
    Call(target, Case((40,), (2, 40, 8), "complex64", **_OPTIONS)).check()
    Call(target, Case((3, 0), (0, 8), bias=(8,), **_OPTIONS)).check()


@pytest.mark.on(backend=("cublaslt", "hipblaslt"))
def test_a_vendor_does_not_pretend(target):
    with pytest.raises(lt.Unsupported, match="does not promise batch_invariant"):
        Call(target, Case(**_OPTIONS)).run()
