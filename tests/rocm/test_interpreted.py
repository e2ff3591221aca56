"""The tiles for AMD's GPUs, and the self-test on them, computed in Triton's interpreter."""

import ctypes
from dataclasses import replace

import pytest

from anylt import dtypes
from anylt.backends.triton import portable_tiles, trial
from anylt.backends.triton.self_test import Family
from support.cases import Call, Case
from support.interpreter import FEATURES, SMALL_GPU, host_as_gpu
from support.kernels import needs_triton
from support.targets import Size, Target

pytestmark = [needs_triton, pytest.mark.slow]

_DEVICE = replace(SMALL_GPU, compute_units=7, shared_memory_bytes=64 << 10)
_KINDS = {
    "cdna": (replace(_DEVICE, chiplets=8), FEATURES - {"tma", "wave32"} | {"wave64"}),
    "rdna": (_DEVICE, FEATURES - {"tma", "matrix_float64"}),
}
_FAMILIES = [
    *(Family(kernel, "float16", "float32") for kernel in ("portable", "pack", "small")),
    Family("elementwise", "float32", "float32"),
    Family("portable", "complex64", "complex64"),
    Family("small", "int8", "int32"),
    Family("small", "complex64", "complex64"),
]
each_kind = pytest.mark.parametrize(("device", "features"), _KINDS.values(), ids=_KINDS)


def _nothing():
    pass


@pytest.fixture(autouse=True)
def without_assembly(monkeypatch):
    monkeypatch.setattr("anylt.backends.triton.kernels.common.drain_stores.fn", _nothing)


@each_kind
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_every_tile(device, features, dtype):
    with host_as_gpu(device, every_tile=True, features=features):
        call = Call(
            Target("numpy", "cpu", "triton", Size.TINY), Case((67, 259), (259, 65), dtype), whole=True
        )
        first = call.plan()
        plans = [first.with_algorithm(x) for x in first.algorithms() if dict(x.knobs)["packed"] == "none"]
        plans.sort(key=lambda plan: plan.workspace_bytes)
        sharing_most = {dict(plan.algorithm.knobs)["tile"]: plan for plan in plans}
        tiles = portable_tiles.tiles(dtype, "int32" if dtype == "int8" else "float32", device, features)
        assert sharing_most.keys() == set(map(str, tiles))
        for plan in sharing_most.values():
            call.check_plan(plan)


class _HostMemory:
    """As much of a `Gpu` as a trial uses."""

    download = staticmethod(ctypes.string_at)

    def __init__(self):
        self._buffers = []

    def upload(self, data):
        self._buffers.append(ctypes.create_string_buffer(len(data) + 256))
        address = ctypes.addressof(self._buffers[-1]) + 255 & -256
        ctypes.memmove(address, data, len(data))
        return address


@each_kind
@pytest.mark.parametrize("family", _FAMILIES, ids=lambda family: f"{family.kernel}-{family.dtype}")
def test_the_self_test_passes_kernels_that_are_right(device, features, family, monkeypatch):
    monkeypatch.setattr(trial, "_K", 528)
    monkeypatch.setattr(trial, "_ROUNDS", 2)
    with host_as_gpu(device, every_tile=True, features=features):
        assert trial.failure_of(family, _HostMemory(), device) == ""


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_self_test_passes_the_split_kernel(dtype, monkeypatch):
    monkeypatch.setattr(trial, "_K", 528)
    monkeypatch.setattr(trial, "_ROUNDS", 1)
    device = replace(SMALL_GPU, compute_units=7)
    with host_as_gpu(device, every_tile=True, features=FEATURES):
        assert trial.failure_of(Family("portable_split", dtype, dtype), _HostMemory(), device) == ""


@pytest.mark.parametrize(("kernel", "dtype"), [("streaming", "float16"), ("elementwise", "complex64")])
def test_the_self_test_passes_the_kernels_of_contractions(kernel, dtype, monkeypatch):
    monkeypatch.setattr(trial, "_ROUNDS", 1)
    with host_as_gpu(every_tile=True):
        family = Family(kernel, dtype, dtypes.sum_dtype(dtype, dtype))
        assert trial.failure_of(family, _HostMemory(), SMALL_GPU) == ""
