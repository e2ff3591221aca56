"""Tuning on an OpenCL device: candidates are checked from the host, and timed on arrays that stay on the device."""

from functools import cached_property, partial

from anylt import timing
from anylt.arrays.pyopencl_arrays import LIBRARY
from anylt.backends.base import Launcher, Scalars
from anylt.backends.opencl.moving import Mirror
from anylt.device import HOST, Device, Location
from anylt.measuring.scratch import NumpyScratch, Scratch
from anylt.request import Request
from anylt.runtime import opencl
from anylt.tuning.workload import Workload


class OpenclScratch(NumpyScratch):
    def __init__(self, location: Location) -> None:
        super().__init__(HOST)
        self._queue = opencl.own_queue(location)

    @cached_property
    def timer(self) -> timing.Timer:
        return timing.WallTimer(lambda result: self.drain())

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError | opencl.OutOfMemory)

    def drain(self) -> None:
        self._queue.finish()


class OpenclWorkload(Workload):
    def __init__(self, scratch: Scratch, request: Request, device: Device, scalars: Scalars) -> None:
        super().__init__(scratch, request, device, scalars)
        queue = opencl.own_queue(device.location)
        self._on_device = [
            [Mirror(queue, *pair, uploads=True).array for pair in zip(arrays, request.specs, strict=True)]
            for arrays in self._sets
        ]

    def calls(self, launch: Launcher) -> list[timing.Call]:
        run = LIBRARY.surrounding(lambda arrays, scalars: launch(LIBRARY, arrays, (), scalars))
        return [partial(run, arrays, self._scalars) for arrays in self._on_device]
