"""Sizes past what a grid dimension or a 32-bit offset holds."""

import contextlib
import fcntl
import os
from pathlib import Path

import numpy as np
import pytest

from support.cases import random_values
from support.layouts import poison
from support.targets import OWN_BACKENDS, Size

#: The operands repeat along their first axis. A prime, so that an offset that wraps around lands on other values.
_PERIOD = 13
_BLOCK_ELEMENTS = 1 << 23
_HUGE_TESTS_AT_ONCE = 3


@contextlib.contextmanager
def _share_of_gpu_memory(arrays):
    turn = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % _HUGE_TESTS_AT_ONCE
    directory = Path(os.environ["ANYLT_CACHE_DIR"])
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / f"huge-test-{turn}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            arrays.release_memory()


def _blocks(arrays, array, period):
    """Parts of `array` along its first axis, each with the same length of `period` repeated."""
    repeats = max(_BLOCK_ELEMENTS // period.size, 1)
    block = arrays.upload(np.tile(period, (repeats,) + (1,) * (period.ndim - 1)))
    for start in range(0, array.shape[0], len(block)):
        part = array[start : start + len(block)]
        yield part, block[: len(part)]


def _repeated(arrays, period, length):
    array = arrays.empty((length, *period.shape[1:]), period.dtype.name)
    for part, values in _blocks(arrays, array, period):
        part[...] = values
    return array


def count_wrong_elements(target, a_shape, b_shape, dtype):
    arrays, rng, length = target.arrays, np.random.default_rng(0), a_shape[0]
    b_repeats = len(b_shape) > 2
    a = random_values(rng, (_PERIOD, *a_shape[1:]), dtype, whole=True)
    b = random_values(rng, (_PERIOD, *b_shape[1:]) if b_repeats else b_shape, dtype, whole=True)
    expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)
    out = _repeated(arrays, poison(expected.shape, dtype), length)
    target.matmul(
        _repeated(arrays, a, length), _repeated(arrays, b, length) if b_repeats else arrays.upload(b), out=out
    )
    pairs = _blocks(arrays, out, expected)
    if target.library == "pyopencl":
        # Its own comparisons know few dtypes.
        pairs = (map(arrays.download, pair) for pair in pairs)
    return int(sum((part != values).sum() for part, values in pairs))


@pytest.mark.slow
@pytest.mark.size(Size.MEDIUM)
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        pytest.param((65536, 8, 64), (65536, 64, 8), "float16", id="many-batches"),
        pytest.param((140001, 3, 5), (140001, 5, 3), "float32", id="many-odd-batches"),
        pytest.param((9530399, 4), (4, 4), "float32", id="very-tall"),
    ],
)
def test_past_the_grids_limits(target, a, b, dtype):
    assert count_wrong_elements(target, a, b, dtype) == 0


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.size(Size.HUGE)
@pytest.mark.on(backend=(*OWN_BACKENDS, "native"))
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        pytest.param((8209, 512, 1), (8209, 1, 512), "float32", id="elements-of-batches"),
        pytest.param((4194432, 48), (48, 256), "bfloat16", id="bytes-of-out"),
        pytest.param((8388736, 48), (48, 256), "float16", id="elements-of-out"),
        pytest.param((8421600, 255), (255, 8), "float16", id="elements-of-an-unaligned-operand"),
    ],
)
def test_past_32_bit_offsets(target, a, b, dtype):
    with _share_of_gpu_memory(target.arrays):
        wrong = count_wrong_elements(target, a, b, dtype)
    assert wrong == 0
