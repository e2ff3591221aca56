"""Reads what an AMD code object says about its kernels."""

import ctypes
import struct
from functools import cache
from pathlib import Path

import pytest

msgpack, zstandard = map(pytest.importorskip, ("msgpack", "zstandard"))

_NOTE_OWNER = b"AMDGPU\0\0"
_METADATA_NOTE = struct.pack("<I", 32) + _NOTE_OWNER
_COMPRESSED_BUNDLE, _ZSTD_FRAME = b"CCOB", b"\x28\xb5\x2f\xfd"


def kernels_in(code):
    """The metadata of each kernel, by name. A linked object has a note for each of its parts."""
    kernels, at = {}, 0
    while (at := code.find(_METADATA_NOTE, at + 1)) > 0:
        (size,), start = struct.unpack_from("<I", code, at - 4), at + len(_METADATA_NOTE)
        kernels |= {k[".name"]: k for k in msgpack.unpackb(code[start : start + size])["amdhsa.kernels"]}
    return kernels


@cache
def kernels_in_file(path):
    code = Path(path).read_bytes()
    if code.startswith(_COMPRESSED_BUNDLE):
        code = zstandard.ZstdDecompressor().decompressobj().decompress(code[code.index(_ZSTD_FRAME) :])
    return kernels_in(code)


def kernels_at(address):
    """Of an ELF image in memory, which ends with its section table."""
    table, entry_size, count = struct.unpack("<40xQ10xHH", ctypes.string_at(address, 62))
    return kernels_in(ctypes.string_at(address, table + entry_size * count))
