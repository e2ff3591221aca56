"""The OpenCL driver, through pyopencl. Importing this module starts nothing, but every function does."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import pyopencl as cl

from anylt.device import OPENCL, Location
from anylt.errors import Unsupported

OutOfMemory = cl.MemoryError
_MAX_CACHED_KERNELS = 1024
_current_queue: ContextVar[Any] = ContextVar("queue")
#: For each device, the context of the arrays that were last planned for.
_latest_contexts: dict[Location, Any] = {}
_starting = threading.Lock()


@cache
def all_devices() -> tuple[Any, ...]:
    """GPUs first, and otherwise in the order of the platforms."""
    found = []
    # Having no platform, or no device, is reported as an error.
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return tuple(sorted(found, key=lambda device: not device.type & cl.device_type.GPU))


def properties_of(device: Any) -> dict[str, Any]:
    """The fields of `probe.opencl.Properties`."""
    return {
        "name": device.name.strip(),
        "driver": f"{device.platform.name.strip()} {device.driver_version.strip()}",
        "version": device.version.strip(),
        "is_gpu": bool(device.type & cl.device_type.GPU),
        "is_cpu": bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU,
        "compute_units": device.max_compute_units,
        "megahertz": device.max_clock_frequency,
        "memory_bytes": device.global_mem_size,
        "largest_buffer": device.max_mem_alloc_size,
        "cache_bytes": device.global_mem_cache_size,
        "local_bytes": device.local_mem_size,
        "parameter_bytes": device.max_parameter_size,
        "work_group": min(device.max_work_group_size, device.max_work_item_sizes[0]),
        "vector_width": device.native_vector_width_float,
        "has_fma": bool(device.single_fp_config & cl.device_fp_config.FMA),
        "has_subnormals": bool(device.single_fp_config & cl.device_fp_config.DENORM),
        "rounds_division": bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        "extensions": " ".join(device.extensions.split()),
    }


def location_of(device: Any) -> Location:
    """A sub-device is where its parent is."""
    while device not in all_devices():
        device = device.parent_device
    return Location(OPENCL, all_devices().index(device))


def own_queue(location: Location) -> Any:
    """For arrays that are moved to the device, which bring none."""
    with _starting:
        return _own_queue(location)


@cache
def _own_queue(location: Location) -> Any:
    return cl.CommandQueue(cl.Context([all_devices()[location.ordinal]]))


def expect_context(location: Location, context: Any) -> None:
    _latest_contexts[location] = context


def likely_context(location: Location) -> Any:
    """A plan may run in any context. Its kernels are built ahead in this one."""
    return _latest_contexts.get(location) or own_queue(location).context


@contextlib.contextmanager
def on_queue(queue: Any) -> Iterator[None]:
    """OpenCL has no current stream, so a call makes its arrays' queue the current one."""
    token = _current_queue.set(queue)
    try:
        yield
    finally:
        _current_queue.reset(token)


def current_queue() -> Any:
    return _current_queue.get()


class Kernel:
    def __init__(self, context: Any, device: Any, source: str, options: str) -> None:
        try:
            # NVIDIA's compiler always has something to say.
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                self._program = cl.Program(context, source).build(options, [device])
        except cl.Error as error:
            lines = [line.strip() for line in str(error).splitlines() if "error" in line.lower()]
            raise Unsupported(f"the driver cannot build it: {(lines or [str(error)])[0][:200]}") from None
        (kernel,) = self._program.all_kernels()
        self.largest_group: int = kernel.get_work_group_info(
            cl.kernel_work_group_info.WORK_GROUP_SIZE, device
        )
        #: By their arguments' types: a driver may not take a buffer where it once had shared virtual memory.
        self._instances: dict[tuple[type, ...], Any] = {}
        # Arguments belong to the kernel until it is queued.
        self._queueing = threading.Lock()

    def enqueue(self, queue: Any, groups: int, group: int, arguments: list[Any], after: list[Any]) -> Any:
        with self._queueing:
            if (kernel := self._instances.get(types := tuple(map(type, arguments)))) is None:
                kernel = self._instances[types] = self._program.all_kernels()[0]
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
            return cl.enqueue_nd_range_kernel(queue, kernel, (groups * group,), (group,), None, after)


kernel_of = lru_cache(_MAX_CACHED_KERNELS)(Kernel)


def buffer_of(context: Any, content: Any) -> Any:
    """A copy of contiguous host memory, made without waiting for any queue."""
    return cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)


def buffer_over(context: Any, memory: Any, writable: bool) -> Any:
    """Contiguous host memory itself, for a device that is the host's processor."""
    access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
    return cl.Buffer(context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)


def empty_buffer(context: Any, nbytes: int) -> Any:
    """The driver keeps it until the commands that use it have run, which a memory pool would not."""
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes)
