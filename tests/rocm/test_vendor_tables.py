"""Every number that we pass to a vendor's library is the one in the vendor's own header."""

import re
import subprocess
from pathlib import Path

import pytest

from anylt.backends.blaslt.vendors import CUBLASLT, HIPBLASLT
from anylt.probe.libraries import library_path
from anylt.runtime import hip

_DATA_TYPES = {
    "float16": "R_16F",
    "bfloat16": "R_16BF",
    "float32": "R_32F",
    "float64": "R_64F",
    "complex64": "C_32F",
    "complex128": "C_64F",
    "int8": "R_8I",
    "int32": "R_32I",
}
_COMPUTE_TYPES = {
    "tf32": "32F_FAST_TF32",
    "float32": "32F",
    "complex64": "32F",
    "float64": "64F",
    "complex128": "64F",
    "int32": "32I",
}
_ALGORITHM_ATTRIBUTES = {
    "id": "ID",
    "tile": "TILE_ID",
    "split_k": "SPLITK_NUM",
    "reduction": "REDUCTION_SCHEME",
    "swizzle": "CTA_SWIZZLING",
    "option": "CUSTOM_OPTION",
    "stages": "STAGES_ID",
    "inner_shape": "INNER_SHAPE_ID",
    "cluster": "CLUSTER_SHAPE_ID",
}


def _claims(vendor, runtime):
    """A table as {C++ expression: value}."""
    lt, blas, result = (
        vendor.prefix.upper(),
        vendor.prefix[:-2].upper(),
        f"{vendor.prefix}MatmulHeuristicResult_t",
    )

    def epilogue(terms):
        return "_".join(term.removesuffix("_tanh").upper() for term in reversed(terms)) or "DEFAULT"

    return {
        **{f"{runtime}_{_DATA_TYPES[name]}": value for name, value in vendor.data_types.items()},
        **{
            f"{blas}_COMPUTE_{_COMPUTE_TYPES[name]} /* {name} */": x
            for name, x in vendor.compute_types.items()
        },
        **{f"{blas}_OP_{name}": value for name, value in vendor.operations.items()},
        **{f"{lt}_EPILOGUE_{epilogue(terms)}": value for terms, value in vendor.epilogues.items()},
        **{f"{lt}_MATMUL_DESC_{name.upper()}": value for name, value in vendor.matmul_attributes.items()},
        **{f"{lt}_MATRIX_LAYOUT_{name.upper()}": value for name, value in vendor.layout_attributes.items()},
        **{f"{lt}_MATMUL_PREF_{name.upper()}": value for name, value in vendor.preferences.items()},
        **{
            f"{lt}_ALGO_CONFIG_{_ALGORITHM_ATTRIBUTES[name]}": attribute
            for name, (attribute, _) in vendor.algorithm_attributes.items()
        },
        f"sizeof({vendor.prefix}MatmulAlgo_t)": vendor.algorithm_bytes,
        f"sizeof({result})": vendor.heuristic_result_bytes,
        f"offsetof({result}, workspaceSize)": vendor.algorithm_bytes,
        f"offsetof({result}, state)": vendor.algorithm_bytes + 8,
    }


def _disputed(compiler, header, claims):
    """The compiler's complaints, if it does not agree with every claim."""
    lines = [
        f'static_assert(({text}) == {value}ull, "{text} is not {value}");' for text, value in claims.items()
    ]
    source = "\n".join(["#include <cstddef>", f"#include <{header}>", *lines])
    command = [*compiler, "-fsyntax-only", "-w", "-x", "c++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def test_hipblaslt(rocm_root, hip_compiler):
    assert not HIPBLASLT.safe_preferences, "add them to the claims"
    assert _disputed(hip_compiler, "hipblaslt/hipblaslt.h", _claims(HIPBLASLT, "HIP")) == ""


def test_a_wrong_number_is_noticed(rocm_root, hip_compiler):
    claims = _claims(HIPBLASLT._replace(operations=CUBLASLT.operations), "HIP")
    assert "HIPBLAS_OP_T is not 1" in _disputed(hip_compiler, "hipblaslt/hipblaslt.h", claims)


def test_hip(hip_compiler):
    claims = {"sizeof(hipDeviceProp_tR0600)": hip.PROPERTIES_BYTES}
    claims |= {"hipStreamCaptureModeRelaxed": hip.CAPTURE_MODE_RELAXED, "hipStreamCaptureStatusNone": 0}
    for field, (offset, kind) in hip.PROPERTIES.items():
        claims[f"offsetof(hipDeviceProp_tR0600, {field})"] = offset
        claims[f"sizeof(hipDeviceProp_tR0600::{field})"] = {"i": 4, "Q": 8, "256s": 256}[kind]
    # A pointer is not a constant expression, but the macro's text can be read.
    macros = subprocess.run(
        [*hip_compiler, "-dM", "-E", "-x", "c++", "-"],
        input="#include <hip/hip_runtime_api.h>",
        capture_output=True,
        text=True,
    ).stdout
    assert int(re.search(r"#define hipStreamPerThread \D*(\d+)", macros)[1]) == hip.STREAM_PER_THREAD
    assert _disputed(hip_compiler, "hip/hip_runtime_api.h", claims) == ""


def test_cublaslt(hip_compiler, tmp_path):
    headers = Path(library_path("cublaslt") or "").parent.parent / "include"
    if not all((headers / name).is_file() for name in ("cublasLt.h", "driver_types.h", "crt/host_defines.h")):
        pytest.skip("needs the headers of nvidia-cublas, nvidia-cuda-runtime and nvidia-cuda-crt")
    # The real ones need yet more packages, and only these names matter.
    (tmp_path / "cuda_fp16.h").write_text("struct __half;")
    (tmp_path / "cuda_bf16.h").write_text("struct __nv_bfloat16;")
    (reduction, in_compute_type, _), (numerics, allowed, _) = CUBLASLT.safe_preferences
    claims = _claims(CUBLASLT, "CUDA") | {
        "CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK": reduction,
        "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE": in_compute_type,
        "CUBLASLT_MATMUL_PREF_IMPL_MASK": numerics,
        "~(CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32 | CUBLASLT_NUMERICAL_IMPL_FLAGS_GAUSSIAN)": allowed,
    }
    compiler = [hip_compiler[0], *(f"-I{folder}" for folder in (tmp_path, headers))]
    assert _disputed(compiler, "cublasLt.h", claims) == ""
