"""The few things that tests do with arrays, for each array library. None goes through anylt."""

import gc
from functools import cache

import ml_dtypes
import numpy as np

_DELAY_CYCLES = 100_000_000


def host_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


class NumpyArrays:
    array_type = np.ndarray

    def __init__(self, device):
        self.device = device

    def upload(self, values):
        """A C-contiguous copy of a host array."""
        return np.array(values, order="C")

    def download(self, array):
        return np.array(array)

    def empty(self, shape, dtype):
        return np.empty(shape, host_dtype(dtype))

    def view(self, flat, offset, shape, strides):
        """Strides count elements, and are not negative."""
        return np.lib.stride_tricks.as_strided(flat[offset:], shape, [s * flat.itemsize for s in strides])

    def promote(self, first, second):
        return np.result_type(host_dtype(first), host_dtype(second)).name

    def device_of(self, array):
        return "cpu"

    def is_contiguous(self, array):
        return array.flags.c_contiguous

    def release_memory(self):
        """Hand unused memory back, for the other processes that share the device."""


class TorchArrays:
    def __init__(self, device):
        import torch

        self.torch, self.device, self.array_type = torch, device, torch.Tensor

    def upload(self, values):
        values = np.array(values, order="C")
        if values.dtype.name == "bfloat16":
            return self.torch.from_numpy(values.view(np.int16)).view(self.torch.bfloat16).to(self.device)
        return self.torch.from_numpy(values).to(self.device)

    def download(self, array):
        array = array.detach().cpu().resolve_conj().resolve_neg()
        if array.dtype == self.torch.bfloat16:
            return array.view(self.torch.int16).numpy().copy().view(ml_dtypes.bfloat16)
        return array.numpy().copy()

    def empty(self, shape, dtype):
        return self.torch.empty(shape, dtype=getattr(self.torch, dtype), device=self.device)

    def view(self, flat, offset, shape, strides):
        return flat.as_strided(shape, strides, offset)

    def promote(self, first, second):
        promoted = self.torch.promote_types(getattr(self.torch, first), getattr(self.torch, second))
        return str(promoted).removeprefix("torch.")

    def device_of(self, array):
        return str(array.device)

    def is_contiguous(self, array):
        return array.is_contiguous()

    def release_memory(self):
        if self.device != "cpu":
            gc.collect()
            self.torch.cuda.empty_cache()

    def synchronize(self):
        self.torch.cuda.synchronize(self.device)

    def new_stream(self):
        return self.torch.cuda.Stream(self.device)

    def on_stream(self, stream):
        return self.torch.cuda.stream(stream)

    def delay(self):
        """Keep the current stream busy for a while."""
        self.torch.cuda._sleep(_DELAY_CYCLES)

    def capture(self, work):
        """Capture `work()` in a graph. Returns its result and a function that replays it."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph, stream=self.new_stream()):
            result = work()
        return result, graph.replay


class CupyArrays:
    def __init__(self, device):
        import cupy

        self.cupy, self.device, self.array_type = cupy, device, cupy.ndarray
        self._gpu = int(device.partition(":")[2])

    def upload(self, values):
        values = np.array(values, order="C")
        array = self.empty(values.shape, values.dtype.name)
        if values.size:
            with array.device:
                array.set(values)
        return array

    def download(self, array):
        with array.device:
            return array.get()

    def empty(self, shape, dtype):
        with self.cupy.cuda.Device(self._gpu):
            return self.cupy.empty(shape, host_dtype(dtype))

    def view(self, flat, offset, shape, strides):
        with flat.device:
            if 0 in shape:
                return flat[offset:offset].reshape(shape)
            byte_strides = tuple(s * flat.itemsize for s in strides)
            return self.cupy.lib.stride_tricks.as_strided(flat[offset:], shape, byte_strides)

    promote = NumpyArrays.promote
    is_contiguous = NumpyArrays.is_contiguous

    def device_of(self, array):
        return f"cuda:{array.device.id}"

    def release_memory(self):
        gc.collect()
        self.cupy.get_default_memory_pool().free_all_blocks()

    def synchronize(self):
        self.cupy.cuda.Device(self._gpu).synchronize()

    def new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def on_stream(self, stream):
        return stream

    def delay(self):
        source = f"""extern "C" __global__ void spin() {{
            long long start = clock64();
            while (clock64() - start < {_DELAY_CYCLES}LL) {{}}
        }}"""
        self.cupy.RawKernel(source, "spin")((1,), (1,), ())

    def capture(self, work):
        self.synchronize()
        with self.new_stream() as stream:
            stream.begin_capture()
            try:
                result = work()
            finally:
                graph = stream.end_capture()
        return result, graph.launch


@cache
def opencl_queue(device):
    import pyopencl

    from anylt.runtime.opencl import all_devices

    return pyopencl.CommandQueue(pyopencl.Context([all_devices()[int(device.partition(":")[2])]]))


@cache
def _assignable_array_type():
    from pyopencl.array import Array

    class Assignable(Array):
        """With what tests use of other libraries' arrays. pyopencl's take no strided assignment."""

        def swapaxes(self, first, second):
            axes = list(range(self.ndim))
            axes[first], axes[second] = axes[second], axes[first]
            return self.transpose(axes)

        def __setitem__(self, index, value):
            view = self[index]
            memory, image, on_device = host_image(view)
            image[...] = PyopenclArrays.download(value) if isinstance(value, Array) else value
            on_device.set(memory)

    return Assignable


def host_image(array):
    """A copy of the bytes that a pyopencl array spans, the array among them, and those bytes on the device."""
    from pyopencl.array import Array

    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    before, count = -sum(x for x in reaches if x < 0), sum(map(abs, reaches)) + array.dtype.itemsize
    place = {"data": array.base_data, "offset": array.offset - before, "events": array.events}
    on_device = Array(array.queue, count, np.uint8, **place)
    memory = on_device.get()
    return memory, np.ndarray(array.shape, array.dtype, memory, before, array.strides), on_device


class PyopenclArrays(NumpyArrays):
    def __init__(self, device):
        from pyopencl.array import Array

        self.device, self.array_type, self.queue = device, Array, opencl_queue(device)

    def upload(self, values):
        values = np.array(values, order="C")
        array = self.empty(values.shape, values.dtype.name)
        if values.size:
            array[...] = values
        return array

    @staticmethod
    def download(array):
        return host_image(array)[1].copy() if array.size else np.empty(array.shape, array.dtype)

    def empty(self, shape, dtype):
        return _assignable_array_type()(self.queue, shape, host_dtype(dtype))

    def view(self, flat, offset, shape, strides):
        size, memory = flat.dtype.itemsize, {"data": flat.base_data, "events": flat.events}
        placement = {"offset": offset * size, "strides": tuple(s * size for s in strides)}
        return type(flat)(self.queue, shape, flat.dtype, **memory, **placement)

    def device_of(self, array):
        return self.device if array.queue == self.queue else "another queue"


LIBRARIES = {"numpy": NumpyArrays, "pyopencl": PyopenclArrays, "torch": TorchArrays, "cupy": CupyArrays}
