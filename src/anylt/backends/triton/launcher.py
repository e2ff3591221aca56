"""Launches a compiled kernel through the driver, from a parameter block that is built once."""

import array
import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from anylt.backends.base import Scalars
from anylt.backends.triton.arguments import Address, Integer, Launch, Leaf, Scalar, TensorMap
from anylt.backends.triton.compiler import Binary
from anylt.errors import Unsupported
from anylt.runtime.base import Gpu, Grid

#: (addresses, with the workspace's last; scalars; stream)
KernelCall = Callable[[tuple[int, ...], Scalars, int], None]

_SCALAR_FORMATS = {"float32": "f4x", "float64": "d", "int32": "i4x", "int64": "q"}
_TENSOR_MAP_BYTES = 128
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


class _Recent(dict[int, bytes]):
    """Encoded tensor maps by address. An `lru_cache` takes longer to make than to use."""

    def __init__(self, encode: Callable[[int], bytes], most: int) -> None:
        self._encode, self._most = encode, most

    def __missing__(self, address: int) -> bytes:
        if len(self) >= self._most:
            self.clear()
        encoded = self[address] = self._encode(address)
        return encoded


class _Layout(NamedTuple):
    """Where each kernel parameter lies in a block: those that change from call to call first, then the fixed."""

    changing: struct.Struct
    fixed: struct.Struct
    offsets: tuple[int, ...]


#: By variant.
_layouts: dict[str, _Layout] = {}


def _layout_of(leaves: list[Leaf]) -> _Layout:
    # Every integer has eight bytes; a 32-bit parameter reads the low four.
    formats: dict[type, list[str]] = {TensorMap: [], Address: [], Scalar: [], Integer: []}
    places: list[tuple[type, int]] = []

    def add(group: type, code: str, count: int = 1) -> None:
        places.extend((group, len(formats[group]) + i) for i in range(count))
        formats[group] += [code] * count

    for leaf in leaves:
        if isinstance(leaf, TensorMap):
            add(TensorMap, f"{_TENSOR_MAP_BYTES}s")
            add(Integer, "q", 2 * len(leaf.shape))
        elif isinstance(leaf, Scalar):
            add(Scalar, _SCALAR_FORMATS[leaf.dtype])
        else:
            add(type(leaf), "Q" if isinstance(leaf, Address) else "q")
    add(Integer, "8x", _SCRATCH_POINTERS)
    starts, end = {}, 0
    for group, codes in formats.items():
        for index, code in enumerate(codes):
            starts[group, index], end = end, end + struct.calcsize("<" + code)
    *changing, fixed = map("".join, formats.values())
    return _Layout(
        struct.Struct("<" + "".join(changing)),
        struct.Struct("<" + fixed),
        tuple(map(starts.__getitem__, places)),
    )


def kernel_call(gpu: Gpu, launch: Launch, binary: Binary, overlaps_previous: bool) -> KernelCall:
    variant, leaves = launch.flattened
    shared_bytes = binary.shared_bytes + launch.own_shared_bytes
    grid = Grid(launch.blocks, binary.threads, shared_bytes, overlaps_previous)
    function = _load(gpu, binary, grid.shared_bytes)
    layout = _layouts.get(variant) or _layouts.setdefault(variant, _layout_of(leaves))
    maps: list[tuple[_Recent, Address]] = []
    pointers: list[Address] = []
    scalars: list[Scalar] = []
    integers: list[int] = []
    for leaf in leaves:
        if isinstance(leaf, Integer):
            integers.append(leaf.value)
        elif isinstance(leaf, TensorMap):
            encode = gpu.tensor_map_encoder(leaf.layout(*binary.tensor_maps[len(maps)]))
            maps.append((_Recent(encode, _CACHED_BLOCKS * 4), leaf.address))
            integers += leaf.shape + leaf.strides
        elif isinstance(leaf, Address):
            pointers.append(leaf)
        else:
            scalars.append(leaf)
    template = bytes(layout.changing.size) + layout.fixed.pack(*integers)

    def pack_changing(addresses: tuple[int, ...], values: Scalars) -> bytes:
        return layout.changing.pack(
            *[encoded[addresses[at.source] + at.offset & -16] for encoded, at in maps],
            *[addresses[at.source] + at.offset for at in pointers],
            *[scalar.of(values) for scalar in scalars],
        )

    def make_block() -> tuple[Any, Callable[[int], None]]:
        block = ctypes.create_string_buffer(template)
        places = array.array("Q", map(ctypes.addressof(block).__add__, layout.offsets))
        return block, gpu.launcher(function, grid, (ctypes.c_void_p * len(places)).from_buffer(places))

    changing, per_thread = functools.lru_cache(_CACHED_BLOCKS)(pack_changing), threading.local()

    def call(addresses: tuple[int, ...], values: Scalars, stream: int) -> None:
        try:
            block, run = per_thread.state
        except AttributeError:
            block, run = per_thread.state = make_block()
        block.raw = changing(addresses, values)
        run(stream)

    return call
