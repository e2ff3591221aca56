"""Launches a compiled kernel through the driver, from a parameter block that is built once."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any

from anylt.backends.triton.arguments import Address, Integer, Launch, Scalar, TensorMap
from anylt.backends.triton.compiler import Binary
from anylt.errors import Unsupported
from anylt.runtime.base import Gpu, Grid

#: (addresses, with the workspace's last; alpha; beta; stream)
KernelCall = Callable[[tuple[int, ...], Any, Any, int], None]

_SCALAR_FORMATS = {"float32": "f4x", "float64": "d", "int32": "i4x", "int64": "q"}
_SLOT_BYTES, _TENSOR_MAP_BYTES = 8, 128
#: Triton gives every kernel two more pointers, to scratch memory that ours do not use.
_SCRATCH_POINTERS = 2
_CACHED_BLOCKS = 64


@functools.cache
def _load(gpu: Gpu, binary: Binary, shared_bytes: int) -> int:
    if shared_bytes > gpu.device.shared_memory_bytes:
        raise Unsupported(
            f"needs {shared_bytes} bytes of shared memory; a block has {gpu.device.shared_memory_bytes}"
        )
    return gpu.load(binary.code, binary.name, shared_bytes)


class _Parameters:
    """Where each kernel parameter lies in a block: those that change from call to call first, then the fixed."""

    def __init__(self, gpu: Gpu, launch: Launch, binary: Binary) -> None:
        self._encoders: list[tuple[Callable[[int], bytes], Address]] = []
        self._addresses: list[Address] = []
        self._scalars: list[Scalar] = []
        fixed: list[int] = []
        places: list[tuple[list[Any], int]] = []
        tensor_maps = iter(binary.tensor_maps)

        def add(group: list[Any], value: Any) -> None:
            places.append((group, len(group)))
            group.append(value)

        for leaf in launch.leaves():
            if isinstance(leaf, TensorMap):
                encode = gpu.tensor_map_encoder(leaf.layout(*next(tensor_maps)))
                add(self._encoders, (functools.lru_cache(_CACHED_BLOCKS * 4)(encode), leaf.address))
                for value in (*leaf.shape, *leaf.strides):
                    add(fixed, value)
            elif isinstance(leaf, Integer):
                add(fixed, leaf.value)
            else:
                add(self._addresses if isinstance(leaf, Address) else self._scalars, leaf)
        for _ in range(_SCRATCH_POINTERS):
            add(fixed, 0)

        # Every integer has eight bytes; a 32-bit parameter reads the low four.
        self._changing = struct.Struct(
            f"<{f'{_TENSOR_MAP_BYTES}s' * len(self._encoders)}{len(self._addresses)}Q"
            + "".join(_SCALAR_FORMATS[scalar.dtype] for scalar in self._scalars)
        )
        self.template = bytes(self._changing.size) + struct.pack(f"<{len(fixed)}q", *fixed)
        maps_end = _TENSOR_MAP_BYTES * len(self._encoders)
        starts = {
            id(self._encoders): (0, _TENSOR_MAP_BYTES),
            id(self._addresses): (maps_end, _SLOT_BYTES),
            id(self._scalars): (maps_end + _SLOT_BYTES * len(self._addresses), _SLOT_BYTES),
            id(fixed): (self._changing.size, _SLOT_BYTES),
        }
        self.offsets = [starts[id(group)][0] + starts[id(group)][1] * index for group, index in places]

    def changing(self, addresses: tuple[int, ...], *scalars: Any) -> bytes:
        return self._changing.pack(
            *[encode(addresses[at.source] + at.offset) for encode, at in self._encoders],
            *[addresses[at.source] + at.offset for at in self._addresses],
            *[scalar.of(scalars) for scalar in self._scalars],
        )


def kernel_call(gpu: Gpu, launch: Launch, binary: Binary, overlaps_previous: bool) -> KernelCall:
    grid = Grid(
        launch.blocks, binary.threads, binary.shared_bytes + launch.own_shared_bytes, overlaps_previous
    )
    function = _load(gpu, binary, grid.shared_bytes)
    parameters = _Parameters(gpu, launch, binary)
    changing = functools.lru_cache(_CACHED_BLOCKS)(parameters.changing)

    class PerThread(threading.local):
        def __init__(self) -> None:
            block = ctypes.create_string_buffer(parameters.template)
            start = ctypes.addressof(block)
            pointers = (ctypes.c_void_p * len(parameters.offsets))(*(start + at for at in parameters.offsets))
            self.state = block, gpu.launcher(function, grid, pointers)

    per_thread = PerThread()

    def call(addresses: tuple[int, ...], alpha: Any, beta: Any, stream: int) -> None:
        block, run = per_thread.state
        block.raw = changing(addresses, alpha, beta)
        run(stream)

    return call
