"""Lists the GPUs as the planner will see them, by starting the driver. It creates no context."""

import ctypes
from collections.abc import Callable

from anylt.runtime.cuda import CudaGpu

_NO_DEVICE = 100


def main(report: Callable[[object], None], path: str) -> None:
    driver, count = ctypes.CDLL(path), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        return report({"failure": f"failed to start, with status {status}"})
    devices = (vars(CudaGpu(ordinal).device) for ordinal in range(count.value))
    gpus = [{field: value for field, value in device.items() if field != "location"} for device in devices]
    return report({"gpus": gpus, "note": "" if gpus else "NVIDIA's driver shows no GPU"})
