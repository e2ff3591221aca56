"""Lists the GPUs through NVML, which creates no context. It imports no more than ctypes, to start quickly."""

import ctypes
from ctypes import byref, c_uint, c_ulonglong, c_void_p, create_string_buffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_NO_PERMISSION, _DRIVER_NOT_LOADED = 4, 9
_SM_CLOCK, _MEMORY_CLOCK = 1, 2


def _describe(call: "Callable[..., int]", handle: c_void_p) -> dict[str, object]:
    """Old drivers lack some of these calls. What one of them would have filled in stays zero."""

    def numbers(function: str, count: int, *arguments: int) -> list[int]:
        values = [c_uint() for _ in range(count)]
        call(function, handle, *arguments, *map(byref, values))
        return [value.value for value in values]

    def text(function: str) -> str:
        buffer = create_string_buffer(96)
        call(function, handle, buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    memory = (c_ulonglong * 3)()
    call("nvmlDeviceGetMemoryInfo", handle, memory)
    major, minor = numbers("nvmlDeviceGetCudaComputeCapability", 2)
    return {
        "name": text("nvmlDeviceGetName") or "NVIDIA GPU",
        "uuid": text("nvmlDeviceGetUUID"),
        "arch": f"sm_{major}{minor}" if major else "",
        "mig": numbers("nvmlDeviceGetMigMode", 2)[0],
        "lanes": numbers("nvmlDeviceGetNumGpuCores", 1)[0],
        "memory_bytes": memory[0],
        "memory_bus_bits": numbers("nvmlDeviceGetMemoryBusWidth", 1)[0],
        "memory_megahertz": numbers("nvmlDeviceGetMaxClockInfo", 1, _MEMORY_CLOCK)[0],
        "megahertz": numbers("nvmlDeviceGetMaxClockInfo", 1, _SM_CLOCK)[0],
    }


def main(report: "Callable[[object], None]", path: str) -> None:
    try:
        nvml = ctypes.CDLL(path)
    except OSError as error:
        return report({"failure": f"cannot be loaded ({error})"})

    def call(function: str, *arguments: object) -> int:
        return int(getattr(nvml, function)(*arguments)) if hasattr(nvml, function) else -1

    count = c_uint()
    status = call("nvmlInit_v2") or call("nvmlDeviceGetCount_v2", byref(count))
    if status == _DRIVER_NOT_LOADED:
        return report({"gpus": [], "note": "NVIDIA's kernel driver is not loaded"})
    if status:
        return report({"failure": f"failed to start, with status {status}"})
    gpus = []
    for index in range(count.value):
        handle = c_void_p()
        status = call("nvmlDeviceGetHandleByIndex_v2", index, byref(handle))
        if status == _NO_PERMISSION:  # outside this process's control group: CUDA skips it too
            continue
        if status:
            return report({"failure": f"cannot open GPU {index}, with status {status}"})
        gpus.append(_describe(call, handle))
    return report({"gpus": gpus, "note": ""})
