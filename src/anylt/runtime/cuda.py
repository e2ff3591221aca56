"""NVIDIA's driver API."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

from anylt.device import Device, Location
from anylt.errors import BackendNotFound, Error, Unsupported
from anylt.files import locating
from anylt.runtime.base import Gpu, Grid, TensorMapLayout

_DRIVER = "libcuda.so.1"
_OneAddress = c_uint64 * 1

# CUdevice_attribute
_CLOCK_KHZ, _MULTIPROCESSORS, _MEMORY_CLOCK_KHZ, _MEMORY_BUS_BITS, _L2_BYTES = 13, 16, 36, 37, 38
_MAJOR, _MINOR, _SHARED_BYTES_OPT_IN = 75, 76, 97

_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_CAPTURE_MODE_RELAXED = 2
_TENSOR_MAP_UNSIGNED_TYPE = {1: 0, 2: 1, 4: 2, 8: 4}
_TENSOR_MAP_L2_PROMOTION_128_BYTES = 2
_TENSOR_MAP_BYTES = 128


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_int * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_LaunchAttribute)),
        ("attribute_count", c_uint),
    )


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise BackendNotFound(f"NVIDIA's driver cannot be loaded ({error}); install it") from None


def _check(status: int, action: str, error: type[Error] = Error) -> None:
    if status:
        text = c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise error(f"{action} failed with CUDA error {status}: {(text.value or b'unknown').decode()}")


def _call(name: str, *arguments: Any) -> None:
    _check(getattr(_driver(), name)(*arguments), name)


class CudaGpu(Gpu):
    def __init__(self, ordinal: int) -> None:
        _check(_driver().cuInit(0), "starting the driver", Unsupported)
        self._handle = c_int()
        _check(_driver().cuDeviceGet(byref(self._handle), ordinal), f"opening cuda:{ordinal}", Unsupported)
        self._context = c_void_p()
        # Through PyDLL it keeps the GIL, which would cost more to release than this call takes.
        self._get_context = ctypes.PyDLL(_DRIVER).cuCtxGetCurrent
        name, memory = ctypes.create_string_buffer(256), c_size_t()
        _call("cuDeviceGetName", name, len(name), self._handle)
        _call("cuDeviceTotalMem_v2", byref(memory), self._handle)
        attribute = self._attribute
        self.device = Device(
            Location("cuda", ordinal),
            name.value.decode(),
            arch=f"sm_{attribute(_MAJOR)}{attribute(_MINOR)}",
            compute_units=attribute(_MULTIPROCESSORS),
            memory_bytes=memory.value,
            l2_bytes=attribute(_L2_BYTES),
            shared_memory_bytes=attribute(_SHARED_BYTES_OPT_IN),
            bandwidth=2 * attribute(_MEMORY_CLOCK_KHZ) * 1e3 * attribute(_MEMORY_BUS_BITS) / 8,
            clock_hz=attribute(_CLOCK_KHZ) * 1e3,
        )

    def _attribute(self, code: int) -> int:
        value = c_int()
        _call("cuDeviceGetAttribute", byref(value), code, self._handle)
        return value.value

    def is_current(self) -> bool:
        active = _OneAddress()
        self._get_context(active)
        return bool(active[0] == self._context.value)

    def current(self) -> AbstractContextManager[Any]:
        return _ALREADY_CURRENT if self.is_current() else self._pushed()

    @contextlib.contextmanager
    def _pushed(self) -> Iterator[None]:
        if not self._context:
            _call("cuDevicePrimaryCtxRetain", byref(self._context), self._handle)
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        mode = c_int(_CAPTURE_MODE_RELAXED)
        with self.current():
            _call("cuThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                _call("cuThreadExchangeStreamCaptureMode", byref(mode))

    def load(self, binary: bytes, name: str, shared_bytes: int) -> int:
        module, function = c_void_p(), c_void_p()
        with self.setting_up():
            _check(_driver().cuModuleLoadData(byref(module), binary), f"loading {name}", Unsupported)
            _call("cuModuleGetFunction", byref(function), module, name.encode())
            status = _driver().cuFuncSetAttribute(function, _FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
            _check(status, f"giving {name} {shared_bytes} bytes of shared memory", Unsupported)
        return function.value or 0

    def launcher(self, function: int, grid: Grid, parameters: Any) -> Callable[[int], None]:
        early_start = _LaunchAttribute(_LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION, (1,))
        config = _LaunchConfig(
            (grid.blocks, 1, 1),
            (grid.threads, 1, 1),
            grid.shared_bytes,
            None,
            ctypes.pointer(early_start),
            grid.overlaps_previous,
        )
        # Arguments that ctypes has already converted make the call a third cheaper.
        config_pointer, handle, values = byref(config), c_void_p.from_param(function), byref(parameters)
        launch_kernel = _driver().cuLaunchKernelEx

        def launch(stream: int) -> None:
            config.stream = stream
            if launch_kernel(config_pointer, handle, values, None):
                # The driver refuses a kernel from another context: trying first is cheaper than asking.
                with self.current():
                    _check(launch_kernel(config_pointer, handle, values, None), "launching a kernel")

        return launch

    def driver_path(self) -> str:
        return next(locating.loaded("libcuda.so"), _DRIVER)

    def upload(self, data: bytes) -> int:
        address = c_uint64()
        with self.current():
            _call("cuMemAlloc_v2", byref(address), c_size_t(len(data)))
            _call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
        return address.value

    def download(self, address: int, nbytes: int) -> bytes:
        data = ctypes.create_string_buffer(nbytes)
        with self.current():
            _call("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(nbytes))
        return data.raw

    def tensor_map_encoder(self, layout: TensorMapLayout) -> Callable[[int], bytes]:
        rank = len(layout.shape)
        description = (
            (c_uint64 * rank)(*reversed(layout.shape)),
            (c_uint64 * rank)(*(stride * layout.itemsize for stride in reversed(layout.strides[:-1]))),
            (c_uint32 * rank)(*reversed(layout.box)),
            (c_uint32 * rank)(*[1] * rank),
            0,  # not interleaved
            layout.swizzle,
            _TENSOR_MAP_L2_PROMOTION_128_BYTES,
            0,  # reads out of bounds give zero
        )
        element, encode_tiled = _TENSOR_MAP_UNSIGNED_TYPE[layout.itemsize], _driver().cuTensorMapEncodeTiled
        storage = ctypes.c_char * (2 * _TENSOR_MAP_BYTES)

        def encode(address: int) -> bytes:
            buffer = storage()
            start = -ctypes.addressof(buffer) % _TENSOR_MAP_BYTES
            arguments = (byref(buffer, start), element, rank, c_void_p(address), *description)
            if encode_tiled(*arguments):
                with self.current():
                    _check(encode_tiled(*arguments), f"describing {layout}")
            return buffer.raw[start : start + _TENSOR_MAP_BYTES]

        return encode


_ALREADY_CURRENT = contextlib.nullcontext()


def open_gpu(ordinal: int) -> Gpu:
    return CudaGpu(ordinal)
