"""Builds the stand-in runtime, and starts processes on it."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.processes import assert_succeed, start

ROOT_VARIABLE = "ANYLT_TEST_ROCM_ROOT"


@pytest.fixture(scope="session")
def rocm_root():
    if not os.environ.get(ROOT_VARIABLE):
        pytest.skip(f"needs hipBLASLt: run `.ci/fetch-rocm FOLDER`, and set {ROOT_VARIABLE}=FOLDER")
    return Path(os.environ[ROOT_VARIABLE])


@pytest.fixture(scope="session")
def hip_compiler():
    """A command that compiles C++ against HIP's headers: the fetched ones, or else Triton's copy."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    if root := os.environ.get(ROOT_VARIABLE):
        headers = Path(root, "usr/include")
    else:
        triton = importlib.util.find_spec("triton")
        headers = triton and Path(triton.origin).parent / "backends/amd/include"
        if not (headers and (headers / "hip/hip_runtime_api.h").is_file()):
            pytest.skip(f"needs HIP's headers, from Triton or {ROOT_VARIABLE}")
    return ["c++", "-std=c++17", "-D__HIP_PLATFORM_AMD__", "-idirafter", str(headers)]


@pytest.fixture(scope="session")
def stand_in(hip_compiler, tmp_path_factory):
    """Its name is the one that hipBLASLt asks the dynamic loader for."""
    here, name = Path(__file__).parent, "libamdhip64.so.6"
    path = tmp_path_factory.mktemp("stand-in") / name
    linking = f"-Wl,-soname,{name},--version-script={here / 'stand_in.map'}"
    subprocess.run(
        [*hip_compiler, "-shared", "-fPIC", here / "stand_in.cpp", linking, "-o", path], check=True
    )
    return path


@pytest.fixture
def on_stand_in(stand_in, tmp_path):
    """Calls a function in a process whose GPUs have the given architectures, separated by spaces."""

    def run(gpus, function, *arguments, loader=(), **variables):
        variables = {
            "STAND_IN_GPUS": gpus,
            "ANYLT_HIP_LIBRARY": str(stand_in),
            "ANYLT_HIPBLASLT_LIBRARY": str(tmp_path / "absent"),
            "ANYLT_KFD_TOPOLOGY": str(tmp_path / "absent"),
        } | variables
        assert_succeed(start(function, *arguments, variables=variables, loader=loader))

    return run


@pytest.fixture
def with_hipblaslt(rocm_root, on_stand_in):
    """As `on_stand_in`, with the real hipBLASLt, and the newer C library that it needs."""
    libraries = rocm_root / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    library = str(libraries / "libhipblaslt.so")
    return lambda *arguments, **variables: on_stand_in(
        *arguments, loader=loader, ANYLT_HIPBLASLT_LIBRARY=library, **variables
    )
