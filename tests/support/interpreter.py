"""Makes the triton backend take the host for a small GPU, and run its kernels in Triton's interpreter."""

import contextlib
import dataclasses
import inspect
import math
from functools import partial

import pytest

from anylt.arrays.numpy_arrays import Numpy
from anylt.backends.triton import backend, portable_tiles, ranking, space
from anylt.backends.triton.compiler import COMPILER
from anylt.device import HOST, Device
from anylt.planning import calls, executor, plan
from anylt.probe import capabilities
from anylt.spec import FULL_ALIGNMENT, alignment_of
from support.layouts import GUARD, poison

#: A compute unit holds several blocks. With one, small problems have more tiles than workers.
SMALL_GPU = Device(
    HOST,
    "Triton's interpreter",
    arch="sm_80",
    compute_units=1,
    memory_bytes=1 << 30,
    l2_bytes=64 << 10,
    shared_memory_bytes=163 << 10,
    bandwidth=50e9,
    clock_hz=1.4e9,
)
#: Those that need neither Gluon nor inline assembly.
FEATURES = frozenset(
    {"compiles", "wave32", "atomics", "stream_k", "tma"}
    | {"matrix_cores", "matrix_bfloat16", "matrix_int8", "matrix_float64"}
)


def _load_kernels(launches, device):
    from support.interpreted_launch import run

    return [partial(run, launch) for launch in launches]


def _report_true_alignment(patch):
    """The host's adapter claims full alignment, and plans do not check it, since no host kernel cares."""
    spec, fingerprint = Numpy.spec, Numpy.fingerprint

    def true_spec(self, array, argument):
        if math.gcd(array.ctypes.data, *array.strides) % array.itemsize and array.size:
            pytest.skip("a GPU's arrays are aligned to their elements")
        return dataclasses.replace(spec(self, array, argument), alignment=alignment_of(array.ctypes.data))

    patch.setattr(Numpy, "spec", true_spec)
    patch.setattr(
        Numpy, "fingerprint", lambda self, x: (fingerprint(self, x), x.ctypes.data % FULL_ALIGNMENT)
    )
    for module in (executor, plan):
        patch.setattr(module, "HOST", None)


def _poison_temporaries(patch):
    """Returns a live list of the bands around them."""
    bands = []

    def temporary(self, shape, dtype, location):
        buffer = poison((GUARD + math.prod(shape) + GUARD,), dtype)
        if dtype == "uint8":
            buffer[...] = 0xFF  # A workspace: NaN to any float that is read from it.
        bands.extend((band, band.tobytes()) for band in (buffer[:GUARD], buffer[-GUARD:]))
        return buffer[GUARD:-GUARD].reshape(shape)

    patch.setattr(Numpy, "temporary", temporary)
    return bands


def _offer_only_the_largest_tile(patch):
    """The interpreter's time goes by the number of steps, whatever their size."""
    tiles = portable_tiles.tiles

    def largest(*arguments):
        tile = max(tiles(*arguments), key=lambda tile: tile.m * tile.n)
        return (tile._replace(k=max(tile.k, 32)),)

    patch.setattr(portable_tiles, "tiles", largest)
    patch.setattr(portable_tiles, "SPLIT_TILES", portable_tiles.SPLIT_TILES[-1:])


def _keep_designs_apart(patch):
    """They are cached, and here they come from other tiles."""
    for module, name in ((space, "designs_for"), (ranking, "designs_for"), (ranking, "_paces")):
        patch.setattr(module, name, inspect.unwrap(getattr(module, name)))


@contextlib.contextmanager
def host_as_gpu(device=SMALL_GPU, *, every_tile=False, features=FEATURES):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "_entries", {})
        patch.setattr(plan, "device_at", lambda location: device)
        patch.setattr(capabilities, "features", lambda arch: features)
        patch.setattr(backend, "GPU_RUNTIMES", (HOST.runtime,))
        patch.setattr(backend, "load_kernels", _load_kernels)
        patch.setattr(COMPILER, "prepare", lambda *arguments: None)
        patch.setattr(Numpy, "stream", lambda self, ordinal: 0, raising=False)
        _report_true_alignment(patch)
        _keep_designs_apart(patch)
        if not every_tile:
            _offer_only_the_largest_tile(patch)
        bands = _poison_temporaries(patch)
        yield
    assert all(band.tobytes() == before for band, before in bands), "written outside a temporary"
