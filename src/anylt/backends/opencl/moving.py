"""Runs a launcher for pyopencl arrays on NumPy's, by copying them to the device and the results back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from anylt import dtypes
from anylt.arrays.base import Library
from anylt.arrays.pyopencl_arrays import LIBRARY
from anylt.backends.base import Launcher, Scalars
from anylt.device import Location
from anylt.probe.opencl import listing
from anylt.request import Request
from anylt.runtime import opencl
from anylt.spec import FULL_ALIGNMENT, Spec


class Mirror:
    """An array on the device with a host array's strides, which are what the kernels were planned for."""

    def __init__(self, queue: Any, host: Any, spec: Spec, uploads: bool, may_share: bool = False) -> None:
        """With `may_share`, what is uploaded is only read."""
        low, high = spec.byte_range()
        element = dtypes.to_numpy(spec.dtype)
        self._host, self._first = host, -(low // FULL_ALIGNMENT) * FULL_ALIGNMENT
        self._layout = {"shape": spec.shape, "dtype": element, "offset": self._first}
        self._layout["strides"] = tuple(stride * element.itemsize for stride in spec.strides)
        self._nbytes = max(self._first + high, 1)
        self._is_dense = host.size and host.flags.forc and host.dtype == element
        if may_share and self._is_dense and host.ctypes.data % FULL_ALIGNMENT == 0:
            buffer = opencl.buffer_over(queue.context, self._image()[0], writable=not uploads)
        elif uploads and host.size:
            memory, view = self._image()
            if view is not host:
                view[...] = host
            buffer = opencl.buffer_of(queue.context, memory)
        else:
            buffer = opencl.empty_buffer(queue.context, self._nbytes)
        self.array = Array(queue, data=buffer, **self._layout)

    def _image(self) -> tuple[Any, Any]:
        """The buffer's bytes on the host, and the array in them. What lies between its elements is not ours."""
        if self._is_dense:
            return self._host.ravel("K").view(np.uint8), self._host
        memory = np.empty(self._nbytes, np.uint8)
        return memory, np.ndarray(buffer=memory, **self._layout)  # type: ignore[arg-type]

    def download(self) -> None:
        if self._host.size:
            (memory, view), array = self._image(), self.array
            cl.enqueue_copy(array.queue, memory, array.base_data, wait_for=array.events)
            if view is not self._host:
                self._host[...] = view


def on_either_library(launch: Launcher, request: Request, location: Location) -> Launcher:
    first_result = len(request.specs) - len(request.epilogue.results)
    unread = 0 if request.multiplies else request.factors
    is_cpu = listing().devices[location.ordinal].is_cpu

    def launch_moving(
        library: Library, arrays: Sequence[Any], addresses: tuple[int, ...], scalars: Scalars
    ) -> None:
        if library is LIBRARY:
            launch(library, arrays, addresses, scalars)
            return
        queue = opencl.own_queue(location)
        mirrors = [
            Mirror(
                queue,
                np.asarray(arrays[index]),
                spec,
                unread <= index < first_result,
                is_cpu and index >= unread,
            )
            for index, spec in enumerate(request.specs)
        ]
        try:
            with opencl.on_queue(queue):
                launch(LIBRARY, [mirror.array for mirror in mirrors], (), scalars)
            for mirror in mirrors[first_result:]:
                mirror.download()
        except BaseException:
            # Kernels that were queued may be using the caller's memory.
            queue.finish()
            raise

    return launch_moving
