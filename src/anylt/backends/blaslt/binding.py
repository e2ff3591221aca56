"""One product as both Lt libraries take it: its descriptors, its algorithms and its call."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_int64, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from anylt.arrays.base import Library
from anylt.backends.base import Launcher, Scalars
from anylt.backends.blaslt.gemm import Gemm, Matrix, Places
from anylt.backends.blaslt.handles import Handles
from anylt.backends.blaslt.library import Descriptor
from anylt.backends.blaslt.naming import Knobs, knobs_of
from anylt.errors import Error

_HEURISTIC_RESULTS = 8
#: Stands in for the bias while the heuristic is asked, which reads only its alignment.
_ALIGNED_ADDRESS = 256
_CACHED_CALLS = 64


class Solution(NamedTuple):
    #: The library's opaque bytes, which hold for this version of it alone.
    algorithm: bytes
    knobs: Knobs
    workspace_bytes: int


class Matmul:
    def __init__(self, handles: Handles, gemm: Gemm) -> None:
        self._handles, self._lt, self._gemm, vendor = handles, handles.lt, gemm, handles.lt.vendor
        compute_type = vendor.compute_types["tf32" if gemm.tf32 else gemm.sum_dtype]
        self._description = Descriptor(
            self._lt, "MatmulDesc", compute_type, vendor.data_types[gemm.sum_dtype]
        )
        attributes = vendor.matmul_attributes
        self._description.set(attributes["transa"], vendor.operations[gemm.a.operation])
        self._description.set(attributes["transb"], vendor.operations[gemm.b.operation])
        self._description.set(attributes["epilogue"], vendor.epilogues[gemm.fused])
        if "bias" in gemm.fused:
            self._description.set(attributes["bias_data_type"], vendor.data_types[gemm.d.dtype])
            self._description.set(attributes["bias_pointer"], _ALIGNED_ADDRESS, 8)
        self._layouts = [self._layout(matrix) for matrix in gemm[:4]]
        # The description holds the bias pointer, so calls with a bias take turns with it.
        self._lock = threading.Lock()
        self._bias = _ALIGNED_ADDRESS

    def _layout(self, matrix: Matrix) -> Descriptor:
        vendor = self._lt.vendor
        sizes = c_uint64(matrix.rows), c_uint64(matrix.columns), c_int64(matrix.leading)
        layout = Descriptor(self._lt, "MatrixLayout", vendor.data_types[matrix.dtype], *sizes)
        if self._gemm.batch > 1:
            layout.set(vendor.layout_attributes["batch_count"], self._gemm.batch)
            layout.set(vendor.layout_attributes["strided_batch_offset"], matrix.batch_stride, 8)
        return layout

    def _preference(self, workspace_limit: int) -> Descriptor:
        vendor = self._lt.vendor
        preference = Descriptor(self._lt, "MatmulPreference")
        preference.set(
            vendor.preferences["max_workspace_bytes"], min(workspace_limit, vendor.workspace_bytes), 8
        )
        for letter, matrix in zip("abcd", self._gemm[:4], strict=True):
            if (attribute := vendor.preferences.get(f"min_alignment_{letter}_bytes")) is not None:
                preference.set(attribute, matrix.alignment)
        for setting in vendor.tf32_preferences if self._gemm.tf32 else vendor.safe_preferences:
            preference.set(*setting)
        return preference

    def solutions(self, workspace_limit: int) -> Iterator[Solution]:
        """What the library's heuristic proposes and the contract allows, best first. Most plans take only one."""
        first_limit = self._lt.vendor.bias_workspace_bytes if "bias" in self._gemm.fused else workspace_limit
        seen = set()
        for limit, count in ((min(first_limit, workspace_limit), 1), (workspace_limit, _HEURISTIC_RESULTS)):
            for solution in self._proposals(limit, count):
                if solution.knobs not in seen:
                    seen.add(solution.knobs)
                    yield solution

    def _proposals(self, workspace_limit: int, most: int) -> list[Solution]:
        lt, vendor, handle = self._lt, self._lt.vendor, self._handles.for_queries()
        descriptors = (self._description, *self._layouts, self._preference(workspace_limit))
        size, count = vendor.heuristic_result_bytes, c_int()
        results = ctypes.create_string_buffer(size * most)
        found = []
        with self._handles.gpu.setting_up(), self._lock:
            pointers = (descriptor.pointer for descriptor in descriptors)
            lt.call("MatmulAlgoGetHeuristic", handle, *pointers, most, results, byref(count))
            for index in range(count.value):
                algorithm, workspace, status = struct.unpack_from(
                    f"{vendor.algorithm_bytes}sQi", results, index * size
                )
                if status == 0 and (knobs := knobs_of(lt, handle, algorithm)) is not None:
                    found.append(Solution(algorithm, knobs, workspace))
        return found

    def launcher(self, solution: Solution, places: Places) -> Launcher:
        gpu, workspace_bytes = self._handles.gpu, solution.workspace_bytes
        is_current, location, ordinal = gpu.is_current, gpu.device.location, gpu.device.location.ordinal
        # Caching allocators hand out the same addresses again and again, so most calls are ready to be made.
        prepared = functools.lru_cache(_CACHED_CALLS)(functools.partial(self._prepare, solution, places))

        def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
            scratch = 0
            if workspace_bytes:
                workspace = library.temporary((workspace_bytes,), "uint8", location)
                scratch = library.address(workspace)
            call = prepared(addresses, scratch, *scalars[:2], library.stream(ordinal))
            if is_current():
                status = call()
            else:
                with gpu.current():
                    status = call()
            if status:
                raise Error(f"{self._lt.vendor.prefix}Matmul returned status {status}")

        return launch

    def _prepare(
        self,
        solution: Solution,
        places: Places,
        addresses: tuple[int, ...],
        workspace: int,
        alpha: Any,
        beta: Any,
        stream: int,
    ) -> Callable[[], int]:
        """The library's call, with every argument already converted."""
        convert, scale = c_void_p.from_param, np.dtype(self._gemm.sum_dtype).type
        a, b, c, d = self._layouts
        arguments = (
            self._description.argument,
            scale(alpha).tobytes(),
            *(convert(addresses[places.a]), a.argument, convert(addresses[places.b]), b.argument),
            scale(beta if places.beta is None else places.beta).tobytes(),
            *(convert(addresses[places.c]), c.argument, convert(addresses[places.d]), d.argument),
            *(solution.algorithm, convert(workspace), convert(solution.workspace_bytes), convert(stream)),
        )
        call = self._handles.bind(self._lt.function("Matmul"), stream, arguments)
        return (
            call if places.bias is None else functools.partial(self._with_bias, addresses[places.bias], call)
        )

    def _with_bias(self, bias: int, call: Callable[[], int]) -> int:
        with self._lock:
            if bias != self._bias:
                self._description.set(self._lt.vendor.matmul_attributes["bias_pointer"], bias, 8)
                self._bias = bias
            return call()
