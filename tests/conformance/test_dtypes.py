"""Every dtype, mixed operands and `out_dtype`."""

import numpy as np
import pytest

from support.cases import Call, Case, K, M, N, cases, check

FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def mixed(a, b, **more):
    return Case(dtype=a, dtypes={"b": b}, **more)


@cases({dtype: Case(dtype=dtype) for dtype in FLOATS + INTEGERS})
def test_one_dtype(target, case):
    check(target, case)


@cases(
    {
        f"{a}-{b}": mixed(a, b)
        for a, b in [
            ("float16", "float32"),
            ("float32", "bfloat16"),
            ("float64", "float32"),
            ("float16", "int8"),
            ("int32", "float32"),
            ("bool", "float16"),
            ("int8", "uint8"),
            ("bool", "int8"),
            ("int16", "int32"),
            ("float32", "complex64"),
            ("complex64", "float64"),
        ]
    }
)
def test_mixed_operands_promote_as_in_their_library(target, case):
    check(target, case)


@pytest.mark.on(library="torch")
def test_the_two_half_dtypes_promote_to_float32(target):
    check(target, mixed("float16", "bfloat16"))


@cases(
    {
        f"{dtype}-to-{out_dtype}": Case(dtype=dtype, out_dtype=out_dtype)
        for dtype, out_dtype in [
            ("float16", "float32"),
            ("bfloat16", "float32"),
            ("bfloat16", "float16"),
            ("float32", "bfloat16"),
            ("float32", "float64"),
            ("float64", "float32"),
            ("float32", "complex64"),
            ("complex128", "complex64"),
            ("int8", "int8"),
            ("int8", "float32"),
            ("int32", "int64"),
        ]
    }
)
def test_out_dtype(target, case):
    check(target, case)


@cases(
    {
        "float32-bias": Case(bias=(N,), dtypes={"bias": "float32"}),
        "float32-bias-half-result": Case(bias=(N,), dtypes={"bias": "float32"}, out_dtype="float16"),
        "half-c": Case(dtype="float32", c=(M, N), beta=0.3, dtypes={"c": "bfloat16"}),
        "integer-bias": Case(bias=(N,), dtypes={"bias": "int8"}),
        "complex-c": Case(dtype="float32", c=(M, N), beta=2j, dtypes={"c": "complex64"}),
        "dequantised": Case(
            dtype="int8",
            alpha=0.01,
            bias=(N,),
            dtypes={"bias": "float32"},
            activation="silu",
            out_dtype="float16",
        ),
    }
)
def test_epilogue_inputs_of_another_dtype(target, case):
    check(target, case)


@pytest.mark.parametrize(("dtype", "value"), [("int32", 2**31 - 1), ("uint64", 2**63 + 2**20)])
def test_a_float_result_of_wide_integers_does_not_wrap_around(target, dtype, value):
    values = {"a": np.array(value, dtype), "b": np.array(value, dtype)}
    Call(target, Case(dtype=dtype, out_dtype="float64"), values=values).check()


def test_relu_keeps_large_unsigned_results(target):
    values = {"a": np.eye(M, K), "b": np.array(2**32 - 5)}
    Call(target, Case(dtype="uint32", activation="relu"), values=values).check()
