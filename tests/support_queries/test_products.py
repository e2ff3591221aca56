"""Narrowed questions, and `verify`."""

import itertools
import os

import numpy as np
import pytest

import anylt as lt
from anylt.probe import compiler
from support_queries.machine import shared_object, write

DTYPES = ("float16", "bfloat16", "float32", "complex64", "int8", "int64", "bool", "float8_e4m3fn")


@pytest.mark.parametrize(("dtype", "activation"), list(itertools.product(DTYPES, (None, "gelu", "swiglu"))))
def test_the_answer_is_the_planners(dtype, activation):
    support = lt.supports("native", device="cpu", dtype=dtype, activation=activation)
    try:
        operand = lt.Spec((8, 8), dtype)
        lt.plan(operand, operand, activation=activation, backend="native", device="cpu")
    except lt.Error as error:
        assert (support.answer, support.reason) == ("no", str(error))
    else:
        assert support


def test_a_library_is_asked_for_its_rules_without_being_loaded(machine):
    machine.nvidia(90)
    machine.library("cublaslt", shared_object([90]))
    for where in ({"device": 0}, {"arch": "sm_90"}):
        assert lt.supports("cublaslt", **where, dtype="bfloat16", layout="nt", activation="silu", bias=True)
        assert "no int64 product" in lt.supports("cublaslt", **where, dtype="int64").reason
        assert "31 bits" in lt.supports("cublaslt", **where, shape=[1, 1, 2**31]).reason
    assert lt.supports("cublaslt", arch="sm_80", dtype="float16").answer == "no"


@pytest.mark.skipif(bool(compiler.installed().problem), reason="needs Triton")
def test_a_capability_is_not_a_promise_of_a_product():
    assert lt.supports("triton", arch="sm_90", feature="fp8")
    assert (
        "float8_e4m3fn is not supported" in lt.supports("triton", arch="sm_90", dtype="float8_e4m3fn").reason
    )
    assert lt.supports("triton", arch="sm_90", dtype="complex64", activation="gelu").answer == "no"
    for arch, layout in itertools.product(("sm_75", "sm_80", "sm_90", "sm_120"), ("NN", "TT")):
        assert lt.supports("triton", arch=arch, dtype="float16", layout=layout)


def test_a_whole_problem_is_asked_about_where_its_arrays_are(machine):
    machine.nvidia(90)
    a, b = np.ones((3, 5, 4), np.float32), np.ones((4, 2), np.float32)
    assert lt.supports("native", a, b, bias=b[0], activation="relu", out_dtype="float64")
    assert "CPU" in lt.supports("triton", a, b).reason
    assert "compute_units" in lt.supports("native", a, b, compute_units=4).reason
    with pytest.raises(lt.InvalidInput, match="the arrays are on cpu"):
        lt.supports("native", a, b, device=0)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"backend": "mkl"}, "does not exist"),
        ({"backend": ["triton"]}, "does not exist"),
        ({"feature": "warp_drive"}, "matrix_cores"),
        ({"arch": "sm_90", "device": 0}, "not both"),
        ({"arch": "9" * 10**6}, "at most 64"),
        ({"arch": 10**5000}, "at most 64"),
        ({"arch": ["sm_90"]}, "not a list"),
        ({"device": "tpu"}, "names no device"),
        ({"device": True}, "names no device"),
        ({"installed": False}, "give arch"),
        ({"dtype": "floaty"}, "not a dtype"),
        ({"layout": "XY"}, "NN, NT"),
        ({"activation": "mish"}, "not known"),
        ({"shape": (1, 2)}, "m, n, k"),
        ({"shape": (1, 2, -3)}, "negative"),
        ({"dtpye": "float16"}, "unknown option"),
        ({"a": 0}, "device="),
        ({"a": lt.Spec((2, 3), "float32"), "b": lt.Spec((4, 2), "float32")}, "must equal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_question_raises(question, words):
    with pytest.raises(lt.Error, match=words) as raised:
        lt.supports(**{"backend": "native"} | question)
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    "question",
    [
        {"dtype": "bfloat16", "layout": "TN", "activation": "gelu", "bias": True},
        {"dtype": "complex64", "layout": "NT"},
        {"a": lt.Spec((3, 7), "uint8"), "b": lt.Spec((7,), "uint8"), "c": lt.Spec((3,), "int32")},
    ],
)
def test_verify_runs_and_checks(machine, question):
    support = lt.supports("native", device="cpu", verify=True, **question)
    assert (support.answer, support.evidence) == ("yes", "ran and checked")


@pytest.mark.parametrize(
    ("fault", "answer", "words"),
    [
        ("out.__setitem__(..., 7)", "no", "wrong elements"),
        ("os.abort()", "no", "signal 6"),
        ("os._exit(1)", "unknown", "status 1"),
    ],
)
def test_verify_catches_a_library_that_is_wrong_or_ends_the_process(machine, fault, answer, words):
    patch = write(
        machine.root / "site/sitecustomize.py", f"import os, numpy\nnumpy.matmul = lambda a, b, out: {fault}"
    )
    machine.set(PYTHONPATH=f"{patch.parent}{os.pathsep}{os.environ['PYTHONPATH']}")
    support = lt.supports("native", device="cpu", dtype="float32", verify=True)
    assert support.answer == answer and words in support.reason


def test_verify_needs_the_gpu(machine):
    support = lt.supports("hipblaslt", arch="gfx942", verify=True)
    assert support.answer == "unknown" and "no gfx942 here" in support.reason
