"""Enough of Gluon, and of our PTX, to run the streaming kernel in Triton's interpreter.

Layouts are ignored. Shared memory is an array of bytes, and a copy is made only when it is awaited.
"""

import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from anylt.backends.triton.arguments import HEADER_BYTES, OWN_ALIGNMENT
from anylt.backends.triton.kernels import rings

_HOST_TYPES = {"fp16": np.float16, "bf16": np.uint16, "fp32": np.float32, "int32": np.int32}
_block = SimpleNamespace()


def start_block(launch):
    # NaN to any float that is read before it is written.
    _block.memory = np.full(max(launch.own_shared_bytes - HEADER_BYTES, 0) & -OWN_ALIGNMENT, 0xFF, np.uint8)
    _block.warps, _block.groups, _block.bulk_stores = launch.options["num_warps"], [[]], []


def _tensor(data, dtype):
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _bytes_at(shared, count):
    places = shared.handle.data
    assert (places % count == 0).all() and places.min() >= 0
    return places[..., None] + np.arange(count)


def _read(shared, dtype):
    places = _bytes_at(shared, dtype.primitive_bitwidth // 8)
    return _tensor(_block.memory[places].view(_HOST_TYPES[dtype.name])[..., 0], dtype)


def _write(shared, values):
    data = np.ascontiguousarray(values.handle.data)
    _block.memory[_bytes_at(shared, data.itemsize)] = data[..., None].view(np.uint8)


def _start_copy(shared, source):
    assert (source.handle.data % 16 == 0).all()
    data = b"".join(ctypes.string_at(int(address), 16) for address in source.handle.data)
    # What is on its way may land at any time.
    _block.memory[_bytes_at(shared, 16)] = 0xFF
    _block.groups[-1].append((_bytes_at(shared, 16), np.frombuffer(data, np.uint8).reshape(-1, 16)))


def _await_copies(unfinished):
    while len(_block.groups) > unfinished + 1:
        for places, data in _block.groups.pop(0):
            _block.memory[places] = data


def _scatter(shared, values, paired):
    places, size = shared.handle.data, values.dtype.primitive_bitwidth // 8
    assert (
        not paired or ((places[:, ::2] % (2 * size) == 0) & (places[:, 1::2] == places[:, ::2] + size)).all()
    )
    _write(shared, values)


def _read_words(shared, count):
    data = _block.memory[_bytes_at(shared, count)].view(np.uint16 if count == 2 else np.int32)
    return tuple(_tensor(word.astype(np.int32), tl.int32) for word in data.T)


def _write_global(address, words, wanted, count):
    data, chosen = np.stack([word.handle.data for word in words], 1), wanted.handle.data.astype(bool)
    for place, piece in zip(address.handle.data[chosen], data[chosen], strict=True):
        assert place % count == 0
        ctypes.memmove(int(place), piece.tobytes(), count)


def _start_bulk_store(address, shared, count):
    for run in zip(*(x.handle.data.tolist() for x in (address, shared, count)), strict=True):
        assert run[2] >= 0 and not any(x % 16 for x in run)
        _block.bulk_stores.append(run)


def _await_bulk_reads():
    while _block.bulk_stores:
        address, shared, count = _block.bulk_stores.pop()
        ctypes.memmove(address, _block.memory[shared : shared + count].tobytes(), count)


class _Ring:
    def __init__(self):
        self._slots = {}

    def index(self, at):
        slot = self._slots.setdefault(at.__index__(), SimpleNamespace())
        slot.store = lambda block: setattr(slot, "block", block)
        return slot


def _mma(left, right, sums, use_acc, is_async):
    x, y = (
        v.handle.data.view(ml_dtypes.bfloat16) if v.dtype == tl.bfloat16 else v.handle.data
        for v in (left, right)
    )
    total = np.einsum("ik,jk->ij", x.astype(np.float64), y.astype(np.float64)) + (
        sums.handle.data if use_acc else 0
    )
    return _tensor(total.astype(np.float32), tl.float32)


class _Language:
    BlockedLayout = SliceLayout = DotOperandLayout = staticmethod(lambda *arguments: ())
    num_warps = staticmethod(lambda: _block.warps)
    convert_layout = staticmethod(lambda x, *layout: x)
    arange = staticmethod(lambda start, end, layout: tl.arange(start, end))
    zeros = staticmethod(lambda shape, dtype, layout: tl.zeros(shape, dtype))

    def __getattr__(self, name):
        return getattr(tl, name)


#: They replace a kernel's globals.
NAMES = {
    "gl": _Language(),
    "range": lambda *bounds: (tl.full((), index, tl.int32) for index in range(*bounds)),
    "barrier": lambda: None,
    "hopper": SimpleNamespace(
        warpgroup_mma=_mma,
        warpgroup_mma_wait=lambda count, deps: deps if len(deps) > 1 else deps[0],
        fence_async_shared=lambda: None,
    ),
    "rings": SimpleNamespace(
        start_small_products=lambda *arguments: rings.start_small_products(*arguments),
        sums_layout=lambda *sizes: (),
        for_lines=lambda *sizes: _Ring(),
        as_matrix=lambda slot, by_rows: slot.block,
    ),
    "own_memory": SimpleNamespace(
        opaque=lambda x: x,
        address=lambda before: len(_block.memory) - before,
        any_in_warp=lambda flags: flags.handle.data.any(),
    ),
    "bytes_moving": SimpleNamespace(
        start_copy=_start_copy,
        close_copies=lambda: _block.groups.append([]),
        await_copies=_await_copies,
        start_bulk_store=_start_bulk_store,
        close_bulk_stores=lambda: None,
        await_bulk_reads=_await_bulk_reads,
        gather=_read,
        scatter=_scatter,
        write_pair=lambda shared, first, second: (_write(shared, first), _write(shared + 4, second)),
        read=_read_words,
        write_global=_write_global,
    ),
}
