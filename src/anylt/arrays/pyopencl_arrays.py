"""pyopencl arrays. A call runs on the queue of its first array, after the events of all."""

import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from anylt import dtypes
from anylt.arrays.numpy_like import NumpyLike
from anylt.device import Location
from anylt.errors import InvalidInput, Unsupported
from anylt.runtime import opencl
from anylt.spec import FULL_ALIGNMENT, Spec, alignment_of


def _address(array: Any) -> int:
    """Buffers have no addresses, so each is given a range of its own. Only distances within one mean anything."""
    memory, offset = array.base_data, array.offset
    if not isinstance(memory, cl.MemoryObjectHolder):
        return int(getattr(memory, "svm_ptr", 0) + offset)
    if (parent := memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        memory, offset = parent, offset + memory.get_info(cl.mem_info.OFFSET)
    return int((memory.int_ptr << 64) + offset)


def _device(array: Any) -> Any:
    return array.context.devices[0] if array.queue is None else array.queue.device


def _view(array: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, shift: int) -> Any:
    memory = {"data": array.base_data, "offset": array.offset + shift, "events": array.events}
    return Array(array.queue or array.context, shape, dtype, strides=strides, **memory)


def queue_of(arrays: Sequence[Any]) -> Any:
    queue = next((array.queue for array in arrays if array.queue is not None), None)
    if queue is None:
        raise InvalidInput("none of the arrays has a queue; pass one as array.with_queue(queue)")
    if any(array.context != arrays[0].context for array in arrays):
        raise InvalidInput("the arrays belong to different OpenCL contexts; make them all in one")
    return queue


def _copying() -> Any:
    # pyopencl's own kernels take contiguous arrays only, so the backend that this adapter serves lends its.
    return importlib.import_module("anylt.backends.opencl.copying")


class Pyopencl(NumpyLike):
    name = "pyopencl"

    def __init__(self) -> None:
        self.address = _address

    def check_type(self, kind: type, argument: str) -> None:
        """Its subclasses are plain memory."""

    def spec(self, array: Any, argument: str) -> Spec:
        dtype, size = dtypes.name_of(array.dtype, argument), array.dtype.itemsize
        if math.gcd(array.offset, *array.strides) % size or not array.dtype.isnative:
            raise Unsupported(f"{argument} is byte-swapped, or not aligned to its elements; pass a copy")
        strides = (stride // size for stride in array.strides)
        return Spec(array.shape, dtype, strides, alignment_of(array.offset))

    def location(self, array: Any) -> Location:
        location = opencl.location_of(_device(array))
        opencl.expect_context(location, array.context)
        return location

    def fingerprint(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.offset % FULL_ALIGNMENT, _device(array).int_ptr

    def surrounding(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        def execute_on_their_queue(arrays: Sequence[Any], scalars: Any) -> Any:
            with opencl.on_queue(queue_of(arrays)):
                return execute(arrays, scalars)

        return execute_on_their_queue

    def allocator(self, shape: tuple[int, ...], dtype: str, location: Location) -> Callable[[], Any]:
        element = dtypes.to_numpy(dtype)
        return lambda: Array(opencl.current_queue(), shape, element)

    def strided(self, array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return _view(array, shape, strides, array.dtype, 0)

    def parts(self, array: Any) -> tuple[Any, ...]:
        """Views of a complex array's, where pyopencl's own `real` and `imag` are copies."""
        real = dtypes.to_numpy(dtypes.real_of(array.dtype.name))
        return tuple(
            _view(array, array.shape, array.strides, real, part * real.itemsize) for part in range(2)
        )

    def constant(self, value: complex, dtype: str, beside: Any) -> Any:
        return self.uploaded(np.array(value, dtypes.to_numpy(dtype)), beside)

    def uploaded(self, values: Any, beside: Any) -> Any:
        memory = opencl.buffer_of(beside.context, values.ravel().view(np.uint8)) if values.size else None
        return Array(beside.queue or beside.context, values.shape, values.dtype, data=memory)

    def fill(self, array: Any, value: complex) -> None:
        element = self.constant(value, array.dtype.name, array)
        self.assign(array, self.strided(element, array.shape, (0,) * array.ndim))

    def assign(self, destination: Any, source: Any) -> None:
        _copying().copy(destination, source)

    def sum_into(self, out: Any, array: Any, axis: int) -> None:
        _copying().sum_into(out, array, axis)

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise Unsupported("pyopencl has no matmul of its own; plan with pyopencl arrays, or backend='opencl'")

    convert = matmul = broadcast = reduce = function = erf = _refuse


LIBRARY = Pyopencl()
