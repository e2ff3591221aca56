"""What a new process sees: imports, fork, first calls and the disk cache."""

import collections
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import anylt as lt
from anylt import cache
from support.cases import Call, Case
from support.graphs import SCRATCH_CASES, check_replay
from support.layouts import TRANSPOSED
from support.processes import assert_succeed, start, start_python
from support.targets import OWN_BACKENDS, Size, gpu_count

pytestmark = [pytest.mark.slow, pytest.mark.size(Size.MEDIUM)]


@pytest.fixture
def compiling_target(target):
    """One library is enough where only the compiler matters, and CuPy starts faster."""
    if target.library == "torch" and gpu_count("cupy"):
        pytest.skip("runs with CuPy instead")
    return target


def test_numpy_work_imports_no_framework_and_loads_no_driver():
    source = """
import sys
import numpy

loaded = []
sys.addaudithook(lambda event, arguments: loaded.append(arguments[0]) if event == "ctypes.dlopen" else None)
import anylt

def check(unwanted):
    assert not [name for name in unwanted if name in sys.modules], sorted(sys.modules)
    assert not any(loaded), loaded

frameworks = ["torch", "cupy", "jax", "triton", "cuda", "pyopencl"]
check([*frameworks, "typer", "rich", "ml_dtypes"])
assert anylt.linear(numpy.ones((2, 3)), numpy.ones((4, 3)), activation="relu").sum() == 24
check(frameworks)
"""
    assert_succeed(start_python(source))


def _compute(target):
    Call(target, Case(), whole=True).check()


def _compute_in_a_forked_child(target):
    for backend in OWN_BACKENDS:
        lt.supports(backend)
    if os.fork() == 0:
        _compute(target)
        os._exit(0)
    assert os.wait()[1] == 0


@pytest.mark.on(backend=(None, "native"))
def test_fork_after_import(target):
    if target.on_gpu and target.backend:
        pytest.skip("the default backend covers this GPU")
    assert_succeed(start(_compute_in_a_forked_child, target))


def _capture_first(target):
    call = Call(target, SCRATCH_CASES["unaligned"])
    check_replay(call, *target.arrays.capture(call.run))


@pytest.mark.gpu
@pytest.mark.on(backend=OWN_BACKENDS)
def test_first_call_under_capture(target, tmp_path):
    assert_succeed(start(_capture_first, target, cache=tmp_path / "cache"))


def _count_stores():
    """A live count of how often this process writes each entry of the disk cache."""
    stores, root = collections.Counter(), cache.directory()

    def notice(event, arguments):
        if event == "os.rename" and Path(os.fsdecode(arguments[1])).parent.parent == root:
            stores[os.fsdecode(arguments[1])] += 1

    sys.addaudithook(notice)
    return stores


def _race_two_threads(target):
    stores, barrier = _count_stores(), threading.Barrier(2)
    work = [Call(target, Case(), seed=seed) for seed in range(2)]

    def run(call):
        barrier.wait()
        call.check()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, work))
    assert max(stores.values(), default=1) == 1, stores


@pytest.mark.gpu
@pytest.mark.on(backend=OWN_BACKENDS)
def test_two_threads_on_a_cold_cache_compile_once(compiling_target, tmp_path):
    assert_succeed(start(_race_two_threads, compiling_target, cache=tmp_path / "cache"))


def _entries(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.mark.gpu
@pytest.mark.on(backend="triton")
def test_eight_processes_fill_the_cache_and_truncating_it_is_a_miss(compiling_target, tmp_path):
    directory = tmp_path / "cache"
    assert_succeed(*[start(_compute, compiling_target, cache=directory) for _ in range(8)])
    assert _entries(directory)
    for path in _entries(directory):
        os.truncate(path, path.stat().st_size // 2)
    assert_succeed(start(_compute, compiling_target, cache=directory))


@pytest.mark.gpu
@pytest.mark.on(backend="triton")
def test_a_cache_that_cannot_be_written(compiling_target, tmp_path):
    # A file in the directory's place stops even a user whom permissions do not.
    (tmp_path / "cache").touch()
    assert_succeed(start(_compute, compiling_target, cache=tmp_path / "cache"))


def _serve_token_counts(target):
    for tokens in (1999, 5908, *range(2000, 5908, 131)):
        case = Case((tokens, 64), (64, 256), linear=True, layouts={"b": TRANSPOSED})
        Call(target, case, whole=True).check()


@pytest.mark.gpu
@pytest.mark.on(backend="triton")
def test_new_token_counts_share_a_few_kernels(compiling_target, tmp_path):
    assert_succeed(start(_serve_token_counts, compiling_target, cache=tmp_path / "cache"))
    assert 1 <= len(_entries(tmp_path / "cache")) <= 16
