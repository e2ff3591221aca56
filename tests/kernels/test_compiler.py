"""How a binary is got: from the disk if it is there, else from a subprocess that may fail."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anylt as lt
from anylt.backends.triton import backend, compiler
from support.cases import Case
from support.interpreter import host_as_gpu
from support.kernels import GPUS, launches_of, needs_triton, points_of
from support.processes import assert_succeed, start

pytestmark = [needs_triton, pytest.mark.slow]

ARCH = "sm_80"


@pytest.fixture
def variant():
    """The quickest kernel to compile: a packing."""
    point = next(point for point in points_of(Case((33, 35), (35, 37)), GPUS[ARCH]) if point.packings)
    return launches_of(point, GPUS[ARCH])[0].variant()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYLT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def runs(monkeypatch):
    """A live list of the subprocesses."""
    found, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **more: found.append(command) or run(command, **more)
    )
    return found


def new_compiler():
    """With nothing in memory."""
    return type(compiler.COMPILER)()


def _serve_from_the_disk(variant, digest):
    started = []
    sys.addaudithook(
        lambda event, arguments: started.append(arguments) if event == "subprocess.Popen" else None
    )
    assert hashlib.sha256(compiler.COMPILER.binary(variant, ARCH).code).digest() == digest
    assert not started
    assert "triton" not in sys.modules


def test_a_new_process_is_served_without_compiling_or_importing_triton(variant, cache):
    binary = new_compiler().binary(variant, ARCH)
    assert binary.code.startswith(b"\x7fELF")
    assert_succeed(start(_serve_from_the_disk, variant, hashlib.sha256(binary.code).digest(), cache=cache))


def test_a_truncated_entry_is_a_miss_and_is_replaced(variant, cache, runs):
    binary = new_compiler().binary(variant, ARCH)
    (entry,) = (cache / "kernels").iterdir()
    os.truncate(entry, entry.stat().st_size - 1)
    runs.clear()
    for _ in range(2):
        assert new_compiler().binary(variant, ARCH) == binary
        assert len(runs) == 1


def test_threads_compile_a_variant_once_and_architectures_do_not_share_it(variant, runs):
    shared = new_compiler()
    with ThreadPoolExecutor(4) as pool:
        (binary,) = set(pool.map(shared.binary, [variant] * 4, [ARCH] * 4))
    assert len(runs) == 1
    assert shared.binary(variant, "sm_90").code != binary.code


def test_a_kernel_that_does_not_compile_is_unsupported_and_not_cached(variant, cache):
    with pytest.raises(lt.Unsupported, match=r"the compiler failed.*no_such_kernel"):
        new_compiler().binary(variant.replace('"pack"', '"no_such_kernel"'), ARCH)
    assert not list(cache.glob("kernels/*"))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo out of memory >&2; kill -KILL $$", "failed with status -9: out of memory"),
        (None, "could not be run"),
    ],
    ids=["killed", "missing"],
)
def test_when_the_compiler_fails_the_next_backend_serves(script, reason, tmp_path, monkeypatch):
    python, load_kernels = tmp_path / "python", backend.load_kernels
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    with host_as_gpu(), monkeypatch.context() as patch:
        patch.setattr(backend, "load_kernels", load_kernels)
        patch.setattr(backend, "COMPILER", new_compiler())
        patch.setattr(sys, "executable", str(python))
        plan = lt.plan(a, a.T)
        assert plan.backend == "native"
        assert (plan(a, a.T) == a @ a.T).all()
        assert reason in plan.explain()
        with pytest.raises(lt.Unsupported, match=f"backend='triton' cannot run this.*{reason}"):
            lt.matmul(a, a.T, backend="triton")
