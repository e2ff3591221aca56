"""Names a library's algorithms by what they are, so that a name holds whatever list it appears in."""

import ctypes
import hashlib
import re
from ctypes import byref, c_char, c_size_t, c_uint64, c_void_p
from typing import Any

from anylt.backends.base import Knob
from anylt.backends.blaslt.library import Lt
from anylt.errors import Unsupported

Knobs = tuple[tuple[str, Knob], ...]

#: std::string hipblaslt_ext::getSolutionNameFromAlgo(handle, algorithm&), and operator delete.
_SOLUTION_NAME = "_ZN13hipblaslt_ext23getSolutionNameFromAlgoB5cxx11EPvR22_hipblasLtMatmulAlgo_t"
_DELETE = "_ZdlPv"


class _String(ctypes.Structure):
    """libstdc++'s std::string."""

    _fields_ = (("text", c_void_p), ("length", c_size_t), ("short_text", c_char * 16))


def knobs_of(lt: Lt, handle: Any, algorithm: bytes) -> Knobs | None:
    """None for an algorithm that cannot keep the contract."""
    if lt.vendor.algorithm_attributes:
        return _from_attributes(lt, algorithm)
    return from_solution_name(_solution_name(lt, handle, algorithm))


def _from_attributes(lt: Lt, algorithm: bytes) -> Knobs:
    knobs, read = [], lt.function("MatmulAlgoConfigGetAttribute")
    for name, (attribute, nbytes) in lt.vendor.algorithm_attributes.items():
        value = c_uint64()
        if read(algorithm, attribute, byref(value), c_size_t(nbytes), byref(c_size_t())) == 0:
            knobs.append((name, value.value))
    return tuple(knobs)


def _solution_name(lt: Lt, handle: Any, algorithm: bytes) -> str:
    try:
        name_of, delete = lt.symbols[_SOLUTION_NAME], lt.symbols[_DELETE]
    except AttributeError:
        raise Unsupported("this build does not name its solutions, so they cannot be checked") from None
    # On x86-64 the caller passes the memory for a returned object as a first argument.
    name = _String()
    name_of(byref(name), handle, algorithm)
    text = ctypes.string_at(name.text, name.length).decode()
    if name.text != ctypes.addressof(name) + _String.short_text.offset:
        delete(c_void_p(name.text))
    return text


def from_solution_name(name: str) -> Knobs | None:
    """A Tensile solution's name lists its hundred or so parameters: the tile is shown, and all are hashed."""
    tile = re.search(r"_MT(\d+x\d+x\d+)", name)
    # Stream-K with atomics, and a K that is split over one buffer, add partial sums in no fixed order.
    splits_in_one_buffer = "_GSUASB" in name and not re.search(r"_GSU[01](_|$)", name)
    if tile is None or "_SKA1" in name or splits_in_one_buffer:
        return None
    return ("tile", tile[1]), ("solution", hashlib.sha256(name.encode()).hexdigest()[:12])
