"""AMD's HIP runtime, from ROCm 6 on."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from anylt.device import Device, Location
from anylt.errors import BackendNotFound, Error, Unsupported
from anylt.files import locating
from anylt.runtime.base import Gpu, Grid

#: Names the runtime's file outright.
PATH_VARIABLE = "ANYLT_HIP_LIBRARY"

#: The offset and format of fields of hipDeviceProp_tR0600, whose layout is frozen.
PROPERTIES = {
    "name": (0, "256s"),
    "totalGlobalMem": (288, "Q"),
    "sharedMemPerBlock": (296, "Q"),
    "clockRate": (348, "i"),
    "multiProcessorCount": (388, "i"),
    "l2CacheSize": (616, "i"),
    "gcnArchName": (1160, "256s"),
}
PROPERTIES_BYTES = 1472
CAPTURE_MODE_RELAXED = 2
#: The stream that stands for another in each thread.
STREAM_PER_THREAD = 2

_MAX_THREADS_IN_GRID = 2**32 - 1
_OneInt = c_int * 1


@cache
def _runtime() -> ctypes.CDLL:
    # Streams and allocations mean nothing to a second copy, so the framework's comes first.
    path = os.environ.get(PATH_VARIABLE) or locating.best(locating.copies("libamdhip64.so", locating.ROCM))
    if path is None:
        raise BackendNotFound("the HIP runtime is not installed; install ROCm, or set ROCM_PATH")
    try:
        runtime = ctypes.CDLL(path)
    except OSError as error:
        raise BackendNotFound(f"the HIP runtime cannot be loaded ({error}); reinstall ROCm") from None
    if not hasattr(runtime, "hipGetDevicePropertiesR0600"):
        raise BackendNotFound(f"{path} is too old; install ROCm 6.0 or later")
    runtime.hipGetErrorString.restype = c_char_p
    return runtime


def _check(status: int, action: str, error: type[Error] = Error) -> None:
    if status:
        # Otherwise the framework would find this error after its next launch, and take it for its own.
        _runtime().hipGetLastError()
        text = (_runtime().hipGetErrorString(status) or b"unknown").decode()
        raise error(f"{action} failed with HIP error {status}: {text}")


def _call(name: str, *arguments: Any) -> None:
    _check(getattr(_runtime(), name)(*arguments), name)


class HipGpu(Gpu):
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._get_device = _runtime().hipGetDevice
        self._word = c_void_p()
        raw = ctypes.create_string_buffer(PROPERTIES_BYTES)
        _check(_runtime().hipGetDevicePropertiesR0600(raw, ordinal), f"opening hip:{ordinal}", Unsupported)
        fields = {name: struct.unpack_from(kind, raw, at)[0] for name, (at, kind) in PROPERTIES.items()}
        name, arch = (fields[x].partition(b"\0")[0].decode(errors="replace") for x in ("name", "gcnArchName"))
        self.device = Device(
            Location("hip", ordinal),
            name,
            arch=arch.partition(":")[0],
            compute_units=fields["multiProcessorCount"],
            memory_bytes=fields["totalGlobalMem"],
            l2_bytes=fields["l2CacheSize"],
            shared_memory_bytes=fields["sharedMemPerBlock"],
            clock_hz=fields["clockRate"] * 1e3,
        )

    def is_current(self) -> bool:
        active = _OneInt()
        return not self._get_device(active) and active[0] == self._ordinal

    def current(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.is_current() else self._switched()

    @contextlib.contextmanager
    def _switched(self) -> Iterator[None]:
        previous = c_int()
        _call("hipGetDevice", byref(previous))
        _call("hipSetDevice", self._ordinal)
        try:
            yield
        finally:
            _call("hipSetDevice", previous)

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        mode = c_int(CAPTURE_MODE_RELAXED)
        with self.current():
            _call("hipThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                _call("hipThreadExchangeStreamCaptureMode", byref(mode))

    def load(self, binary: bytes, name: str, shared_bytes: int) -> int:
        module, function = c_void_p(), c_void_p()
        with self.setting_up():
            _check(_runtime().hipModuleLoadData(byref(module), binary), f"loading {name}", Unsupported)
            _call("hipModuleGetFunction", byref(function), module, name.encode())
        return function.value or 0

    def launcher(self, function: int, grid: Grid, parameters: Any) -> Callable[[int], None]:
        if grid.blocks * grid.threads > _MAX_THREADS_IN_GRID:
            raise Unsupported(f"needs {grid.blocks} blocks of {grid.threads} threads; HIP takes 2^32 threads")
        convert, launch_kernel, is_current = (
            c_void_p.from_param,
            _runtime().hipModuleLaunchKernel,
            self.is_current,
        )
        kernel = (convert(function), grid.blocks, 1, 1, grid.threads, 1, 1, grid.shared_bytes)
        values = byref(parameters)

        def launch(stream: int) -> None:
            # Unlike CUDA, HIP need not refuse a kernel that was loaded for another GPU.
            if is_current():
                status = launch_kernel(*kernel, convert(stream), values, None)
            else:
                with self._switched():
                    status = launch_kernel(*kernel, convert(stream), values, None)
            if status:
                _check(status, "launching a kernel")

        return launch

    def driver_path(self) -> str:
        return _runtime()._name

    def upload(self, data: bytes) -> int:
        address = c_void_p()
        with self.current():
            _call("hipMalloc", byref(address), c_size_t(len(data)))
            _call("hipMemcpyHtoD", address, data, c_size_t(len(data)))
        return address.value or 0

    def download(self, address: int, nbytes: int) -> bytes:
        data = ctypes.create_string_buffer(nbytes)
        with self.current():
            _call("hipMemcpyDtoH", data, c_void_p(address), c_size_t(nbytes))
        return data.raw

    def capture_of(self, stream: int) -> int | None:
        if not stream:
            return None
        status, number = c_int(), c_uint64()
        _call("hipStreamGetCaptureInfo", c_void_p(stream), byref(status), byref(number))
        return number.value if status.value else None

    def allocation_obstacle(self, nbytes: int) -> str:
        free = c_size_t()
        try:
            with self.setting_up():
                # Fails, and harms nothing, while a stream that the default one waits for is being captured.
                _call("hipStreamIsCapturing", None, byref(c_int()))
                _call("hipMemGetInfo", byref(free), byref(c_size_t()))
                if free.value < nbytes:
                    return f"only {free.value} bytes of the GPU's memory are free"
                # Nothing else shows that another thread is capturing a non-blocking stream.
                if not self._word:
                    _call("hipMalloc", byref(self._word), c_size_t(4))
                _call("hipMemset", self._word, 0, c_size_t(4))
        except Error as error:
            return str(error)
        return ""


def open_gpu(ordinal: int) -> Gpu:
    return HipGpu(ordinal)
