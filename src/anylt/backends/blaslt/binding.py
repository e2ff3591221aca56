"""The calls that both Lt libraries have, through ctypes."""

import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from anylt.backends.blaslt.gemm import Gemm, Matrix
from anylt.backends.blaslt.vendors import VENDORS, Vendor
from anylt.errors import BackendNotFound, Error, Unsupported
from anylt.runtime.base import Gpu

_HEURISTIC_RESULTS = 8
#: Stands in for the bias while the heuristic is asked, which reads only its alignment.
_ALIGNED_ADDRESS = 256


class Solution(NamedTuple):
    #: The library's opaque bytes, which hold for this version of it alone.
    algorithm: bytes
    knobs: tuple[tuple[str, int], ...]
    workspace_bytes: int


class Lt:
    """One loaded library. Creating a handle can end the process on a GPU that it does not support."""

    def __init__(self, vendor: Vendor, path: str) -> None:
        self.vendor = vendor
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise BackendNotFound(f"{vendor.prefix} cannot be loaded ({error}); reinstall it") from None
        self._handles: dict[Gpu, c_void_p] = {}

    def function(self, name: str) -> Any:
        return getattr(self._library, self.vendor.prefix + name)

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.function(name)(*arguments):
            raise Unsupported(f"{self.vendor.prefix}{name} returned status {status}")

    def handle(self, gpu: Gpu) -> c_void_p:
        if gpu not in self._handles:
            handle = c_void_p()
            with gpu.setting_up():
                self.call("Create", byref(handle))
            self._handles.setdefault(gpu, handle)
        return self._handles[gpu]


class _Object:
    """A descriptor that lives as long as this does."""

    def __init__(self, lt: Lt, kind: str, *arguments: Any) -> None:
        self.pointer = c_void_p()
        self._set = functools.partial(lt.call, f"{kind}SetAttribute", self.pointer)
        lt.call(f"{kind}Create", byref(self.pointer), *arguments)
        weakref.finalize(self, lt.function(f"{kind}Destroy"), self.pointer).atexit = False

    def set(self, attribute: int, value: int, nbytes: int = 4) -> None:
        self._set(attribute, value.to_bytes(nbytes, "little"), c_size_t(nbytes))


class Matmul:
    """The descriptors of one product."""

    def __init__(self, lt: Lt, gemm: Gemm) -> None:
        self._lt, self._gemm, vendor = lt, gemm, lt.vendor
        self._description = _Object(
            lt, "MatmulDesc", vendor.compute_types[gemm.sum_dtype], vendor.data_types[gemm.sum_dtype]
        )
        attributes = vendor.matmul_attributes
        self._description.set(attributes["transa"], vendor.operations[gemm.a.operation])
        self._description.set(attributes["transb"], vendor.operations[gemm.b.operation])
        self._description.set(attributes["epilogue"], vendor.epilogues[gemm.fused])
        if "bias" in gemm.fused:
            self._description.set(attributes["bias_data_type"], vendor.data_types[gemm.d.dtype])
            self._description.set(attributes["bias_pointer"], _ALIGNED_ADDRESS, 8)
        self._layouts = [self._layout(matrix) for matrix in gemm[:4]]
        # The description holds the bias pointer, so calls take turns with it.
        self._lock = threading.Lock()
        self._bias = _ALIGNED_ADDRESS

    def _layout(self, matrix: Matrix) -> _Object:
        vendor = self._lt.vendor
        sizes = c_uint64(matrix.rows), c_uint64(matrix.columns), c_int64(matrix.leading)
        layout = _Object(self._lt, "MatrixLayout", vendor.data_types[matrix.dtype], *sizes)
        if self._gemm.batch > 1:
            layout.set(vendor.layout_attributes["batch_count"], self._gemm.batch)
            layout.set(vendor.layout_attributes["strided_batch_offset"], matrix.batch_stride, 8)
        return layout

    def solutions(self, gpu: Gpu, workspace_limit: int) -> list[Solution]:
        """What the library's heuristic proposes, best first."""
        lt, vendor = self._lt, self._lt.vendor
        preference = _Object(lt, "MatmulPreference")
        preference.set(
            vendor.preferences["max_workspace_bytes"], min(workspace_limit, vendor.workspace_bytes), 8
        )
        for letter, matrix in zip("abcd", self._gemm[:4], strict=True):
            if (attribute := vendor.preferences.get(f"min_alignment_{letter}_bytes")) is not None:
                preference.set(attribute, matrix.alignment)
        for setting in vendor.safe_preferences:
            preference.set(*setting)

        size, count = vendor.heuristic_result_bytes, c_int()
        results = ctypes.create_string_buffer(size * _HEURISTIC_RESULTS)
        descriptors = (described.pointer for described in (self._description, *self._layouts, preference))
        with gpu.setting_up(), self._lock:
            lt.call(
                "MatmulAlgoGetHeuristic",
                lt.handle(gpu),
                *descriptors,
                _HEURISTIC_RESULTS,
                results,
                byref(count),
            )
        found: dict[Any, Solution] = {}
        for index in range(count.value):
            algorithm, workspace, status = struct.unpack_from(
                f"{vendor.algorithm_bytes}sQi", results, index * size
            )
            if status == 0:
                knobs = self._knobs(algorithm)
                found.setdefault(knobs, Solution(algorithm, knobs, workspace))
        return list(found.values())

    def _knobs(self, algorithm: bytes) -> tuple[tuple[str, int], ...]:
        knobs, read = [], self._lt.function("MatmulAlgoConfigGetAttribute")
        for name, (attribute, nbytes) in self._lt.vendor.algorithm_attributes.items():
            value = c_uint64()
            if read(algorithm, attribute, byref(value), c_size_t(nbytes), byref(c_size_t())) == 0:
                knobs.append((name, value.value))
        return tuple(knobs)

    def caller(self, gpu: Gpu, solution: Solution) -> Callable[..., None]:
        """A function of the bias's address, then those of a, b, c, d and the workspace, alpha, beta, the stream."""
        lt, matmul, scale = self._lt, self._lt.function("Matmul"), np.dtype(self._gemm.sum_dtype).type
        convert = c_void_p.from_param
        handle, description = convert(lt.handle(gpu).value), convert(self._description.pointer.value)
        layouts = [convert(layout.pointer.value) for layout in self._layouts]
        workspace_bytes = c_size_t(solution.workspace_bytes)
        bias_pointer = lt.vendor.matmul_attributes["bias_pointer"]

        @functools.lru_cache(64)
        def arguments(
            a: int, b: int, c: int, d: int, workspace: int, alpha: Any, beta: Any, stream: int
        ) -> Any:
            return (
                *(
                    handle,
                    description,
                    scale(alpha).tobytes(),
                    convert(a),
                    layouts[0],
                    convert(b),
                    layouts[1],
                ),
                *(scale(beta).tobytes(), convert(c), layouts[2], convert(d), layouts[3]),
                *(solution.algorithm, convert(workspace), workspace_bytes, convert(stream)),
            )

        def call(bias: int, *rest: Any) -> None:
            with gpu.current(), self._lock:
                if bias and bias != self._bias:
                    self._description.set(bias_pointer, bias, 8)
                    self._bias = bias
                if status := matmul(*arguments(*rest)):
                    raise Error(f"{lt.vendor.prefix}Matmul returned status {status}")

        return call


@functools.cache
def load(name: str, path: str) -> Lt:
    return Lt(next(vendor for vendor in VENDORS if vendor.name == name), path)
