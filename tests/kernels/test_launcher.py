"""The parameter block that the launcher hands to the driver, against the kernel's own list of parameters."""

import contextlib
import ctypes
import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import anylt as lt
from anylt.backends.triton.arguments import Address, Integer, Scalar, TensorMap
from anylt.backends.triton.compiler import COMPILER
from anylt.backends.triton.launcher import kernel_call
from anylt.runtime.base import Gpu
from kernels.compiled import compiled
from support.cases import Case
from support.kernels import GPUS, launches_of, needs_triton, points_of, tile_size
from support.layouts import TRANSPOSED

pytestmark = [needs_triton, pytest.mark.slow]

DEVICE = GPUS["sm_90"]
_FUSED = {"c": (64, 64), "bias": (64,), "layouts": {"b": TRANSPOSED}}
CASES = {
    "hopper": Case((2, 64, 512), (2, 512, 64), **_FUSED),
    "portable_tma": Case((16, 64), (64, 16), "bfloat16"),
    "portable": Case((13, 77), (77, 11), "float64", c=(13, 11)),
}


def descriptor(shape, strides, address):
    return hashlib.shake_128(repr((shape, strides, address)).encode()).digest(128)


class RecordingGpu(Gpu):
    """Reads the parameters at each launch as the driver does: by the sizes that the kernel declares."""

    current = setting_up = contextlib.nullcontext
    is_current = driver_path = upload = download = None

    def __init__(self, device, sizes):
        self.device, self.sizes, self.launches, self.layouts = device, sizes, [], []

    def load(self, binary, name, shared_bytes):
        self.loaded = name, shared_bytes
        return 1

    def launcher(self, function, grid, parameters):
        def launch(stream):
            values = [ctypes.string_at(*place) for place in zip(parameters, self.sizes, strict=True)]
            self.launches.append((grid, stream, values))

        return launch

    def tensor_map_encoder(self, layout):
        self.layouts.append(layout)
        return lambda address: descriptor(layout.shape, layout.strides, address)


def parameter_sizes(ptx):
    declared = re.search(r"\.entry \w+\((.*?)\)", ptx, re.DOTALL)[1].split(",")
    return [
        int(re.search(r"\.[bsuf](\d+)", x)[1]) // 8 * int([*re.findall(r"\[(\d+)\]", x), 1][0])
        for x in declared
    ]


def expected_parameters(launch, addresses, scalars):
    for leaf in launch.leaves():
        match leaf:
            case Integer():
                yield (np.int64 if leaf.wide else np.int32)(leaf.value).tobytes()
            case Address():
                yield np.uint64(addresses[leaf.source] + leaf.offset).tobytes()
            case Scalar():
                yield np.array(scalars[leaf.which], leaf.dtype).tobytes()
            case TensorMap():
                yield descriptor(
                    leaf.shape, leaf.strides, addresses[leaf.address.source] + leaf.address.offset
                )
                yield from (np.int32(length).tobytes() for length in leaf.shape)
                yield from (np.int64(stride).tobytes() for stride in leaf.strides)
    # Triton's two scratch pointers.
    yield from [bytes(8)] * 2


def launch_of(kernel):
    points = [point for point in points_of(CASES[kernel], DEVICE) if point.kernel == kernel]
    return launches_of(min(points, key=tile_size), DEVICE)[-1]


@pytest.mark.parametrize("kernel", CASES)
def test_each_parameter_has_its_declared_size_and_its_value(kernel):
    launch = launch_of(kernel)
    code, binary = compiled(launch, DEVICE), COMPILER.binary(launch.variant(), DEVICE.arch)
    gpu = RecordingGpu(DEVICE, parameter_sizes(code.ptx))
    call = kernel_call(gpu, launch, binary, True)
    first, second = (tuple(start + (index << 33) for index in range(6)) for start in (1 << 46, 1 << 45))
    calls = [(first, (0.3, -2), 0), (second, (0.3, -2), 7), (first, (5, 0.7), 7), (first, (0.3, -2), 0)]
    for arguments in calls[:-1]:
        call(*arguments)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call, *calls[-1]).result()

    shared_bytes = code.metadata.shared + launch.own_shared_bytes
    threads = int(re.search(r"\.reqntid (\d+)", code.ptx)[1])
    assert gpu.loaded == (re.search(r"\.entry (\w+)", code.ptx)[1], shared_bytes)
    for (*arguments, stream), recorded in zip(calls, gpu.launches, strict=True):
        grid = launch.blocks, threads, shared_bytes, True
        assert recorded == (grid, stream, list(expected_parameters(launch, *arguments)))
    assert bool(gpu.layouts) == (kernel != "portable")
    for layout in gpu.layouts:
        # The driver's rules. A swizzle of 1, 2 or 3 spans 32, 64 or 128 bytes.
        assert len(layout.box) == len(layout.shape)
        assert max(layout.box) <= 256
        assert not layout.swizzle or layout.box[-1] * layout.itemsize <= 16 << layout.swizzle


def test_a_kernel_that_needs_too_much_shared_memory_is_refused():
    launch = launch_of("portable_tma")
    binary = COMPILER.binary(launch.variant(), DEVICE.arch)
    gpu = RecordingGpu(replace(DEVICE, shared_memory_bytes=binary.shared_bytes - 1), [])
    with pytest.raises(lt.Unsupported, match=f"needs {binary.shared_bytes} bytes of shared memory"):
        kernel_call(gpu, launch, binary, True)
