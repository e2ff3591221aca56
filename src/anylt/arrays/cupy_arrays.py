"""CuPy arrays."""

import contextlib
import math
import os
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter
from typing import Any

import cupy

from anylt import dtypes
from anylt.arrays.numpy_like import NumpyLike
from anylt.device import Location
from anylt.errors import Unsupported
from anylt.spec import FULL_ALIGNMENT, Spec, alignment_of

_RUNTIME = "hip" if cupy.cuda.runtime.is_hip else "cuda"
_current_ordinal = cupy.cuda.runtime.getDevice
_current_stream = cupy.cuda.get_current_stream


class Cupy(NumpyLike):
    name = "CuPy"
    xp = cupy

    def __init__(self) -> None:
        self.address = attrgetter("data.ptr")
        self.stream = lambda ordinal: _current_stream(ordinal).ptr

    def stream_if_started(self, ordinal: int) -> int | None:
        return self.stream(ordinal)

    def check_type(self, kind: type, argument: str) -> None:
        """CuPy's subclasses are plain memory."""

    def spec(self, array: Any, argument: str) -> Spec:
        dtype = dtypes.name_of(array.dtype, argument)
        if math.gcd(array.data.ptr, *array.strides) % array.itemsize:
            raise Unsupported(f"{argument} is not aligned to its {array.itemsize}-byte elements; pass a copy")
        return Spec(array.shape, dtype, self.element_strides(array), alignment_of(array.data.ptr))

    def location(self, array: Any) -> Location:
        return Location(_RUNTIME, array.device.id)

    def fingerprint(self, array: Any) -> Hashable:
        data = array.data
        return array.shape, array.strides, array.dtype, data.device_id, data.ptr % FULL_ALIGNMENT

    def allocator(self, shape: tuple[int, ...], dtype: str, location: Location) -> Callable[[], Any]:
        element, ordinal = dtypes.to_numpy(dtype), location.ordinal

        def allocate() -> Any:
            if _current_ordinal() == ordinal:
                return cupy.ndarray(shape, element)
            with cupy.cuda.Device(ordinal):
                return cupy.ndarray(shape, element)

        return allocate

    def temporary(self, shape: tuple[int, ...], dtype: str, location: Location) -> Any:
        if _current_ordinal() == location.ordinal and not _current_stream().is_capturing():
            return cupy.ndarray(shape, dtypes.to_numpy(dtype))
        with self.computing(location):
            return cupy.ndarray(shape, dtypes.to_numpy(dtype))

    @contextlib.contextmanager
    def computing(self, location: Location) -> Iterator[None]:
        with cupy.cuda.Device(location.ordinal):
            if not _current_stream().is_capturing():
                yield
                return
            # CuPy's pool would hand a graph's temporaries to someone else. These belong to the graph.
            with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
                yield

    def assign(self, destination: Any, source: Any) -> None:
        with destination.device:
            super().assign(destination, source)

    def product_dtype(self, dtype: str, location: Location) -> str:
        from cupy._core import _routines_linalg as linalg

        default = linalg.get_compute_type(dtypes.to_numpy(dtype)) == linalg.COMPUTE_TYPE_DEFAULT
        exact = default and os.environ.get("NVIDIA_TF32_OVERRIDE", "0") == "0"
        return dtype if exact else dtypes.epilogue_dtype(dtype, "float64")

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        if _current_stream().is_capturing():
            raise Unsupported(
                "backend 'native' cannot run while a stream is being captured, since CuPy then refuses its own "
                "matmul; use backend='triton' or 'cublaslt', or call it outside the capture"
            )
        if out.flags.c_contiguous:
            cupy.matmul(a, b, out=out)
        else:
            cupy.copyto(out, cupy.matmul(a, b))

    def erf(self, x: Any) -> Any:
        from cupyx.scipy.special import erf

        return erf(x)


LIBRARY = Cupy()
