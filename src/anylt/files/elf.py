"""Reads shared objects as files, because loading one runs its code."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

#: Of a 64-bit little-endian file: its magic, and the section table's offset, entry size, count and names.
_HEADER = struct.Struct("<6s34xQ10xHHH")
_MAGIC = b"\x7fELF\x02\x01"
#: A section's name, offset and size.
_SECTION = struct.Struct("<I20xQQ")
#: A container of GPU code: its magic, header size and payload size.
_FATBIN = struct.Struct("<I2xHQ")
_FATBIN_MAGIC = 0xBA55ED50
#: An image in a container: its kind, header size, payload size and architecture.
_IMAGE = struct.Struct("<H2xIQ12xI")
_PTX_KIND = 1


class Image(NamedTuple):
    #: 90 for sm_90.
    capability: int
    #: PTX, which the driver can compile for later GPUs; else machine code.
    portable: bool


def identity(path: str) -> str:
    """Changes when the file is replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return path
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def defect(path: str) -> str:
    """Why the file cannot be a whole library, as the predicate of a sentence; empty if it can."""
    if not os.path.isfile(path):
        return "is missing"
    try:
        with open(path, "rb", buffering=0) as file:
            header, size = file.read(_HEADER.size), file.seek(0, os.SEEK_END)
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        return "is not a 64-bit shared library"
    _, table, entry_size, count, _ = _HEADER.unpack(header)
    return "is cut short" if table + entry_size * count > size else ""


def cuda_images(path: str) -> Iterator[Image]:
    """The GPU code in a library, in file order. Raises OSError or ValueError if the file is unsound."""
    with open(path, "rb", buffering=0) as file:

        def read(layout: struct.Struct, offset: int) -> tuple[int, ...]:
            try:
                return layout.unpack(os.pread(file.fileno(), layout.size, offset))
            except (struct.error, OverflowError):
                raise ValueError("it points past its own end") from None

        _, table, entry_size, count, names_index = read(_HEADER, 0)
        names = read(_SECTION, table + names_index * entry_size)[1]
        for index in range(count):
            name, position, size = read(_SECTION, table + index * entry_size)
            if read(struct.Struct("11s"), names + name) != (b".nv_fatbin\0",):  # type: ignore[comparison-overlap]
                continue
            end = position + size
            while position < end:
                magic, header_size, size = read(_FATBIN, position)
                if magic != _FATBIN_MAGIC or header_size < _FATBIN.size:
                    raise ValueError("its GPU code is in an unknown format")
                image, position = position + header_size, position + header_size + size
                while image < position:
                    kind, header_size, size, capability = read(_IMAGE, image)
                    if header_size < _IMAGE.size:
                        raise ValueError("its GPU code is in an unknown format")
                    yield Image(capability, kind == _PTX_KIND)
                    image += header_size + size
                position += -position % 8
