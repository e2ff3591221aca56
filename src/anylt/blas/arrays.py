"""The few things that the routines do to arrays without the engine, since each library spells them differently."""

import importlib
from typing import Any

from anylt import api, dtypes
from anylt.arrays import library_of


def dtype_of(array: Any) -> str:
    return dtypes.name_of(array.dtype)


def is_complex(array: Any) -> bool:
    return dtype_of(array) in dtypes.COMPLEXES


def _library(array: Any) -> Any:
    return library_of(array, "the array")


def _is_pyopencl(array: Any) -> bool:
    return bool(_library(array).name == "pyopencl")


def empty_like(array: Any) -> Any:
    """C-contiguous."""
    library = _library(array)
    allocate = library.allocator(tuple(array.shape), dtype_of(array), library.location(array))
    return library.surrounding(lambda arrays, scalars: allocate())((array,), ())


def parts_of(array: Any) -> tuple[Any, ...]:
    """Views of the real part and, if there is one, of the imaginary part."""
    if not is_complex(array):
        return (array,)
    return _library(array).parts(array) if _is_pyopencl(array) else (array.real, array.imag)


def conjugate(array: Any) -> Any:
    if not is_complex(array):
        return array
    if not _is_pyopencl(array):
        return array.conj()
    # Its own takes contiguous arrays only.
    copy = api.einsum("...->...", array)
    _, imaginary = parts_of(copy)
    api.einsum("...->...", imaginary, alpha=-1, out=imaginary)
    return copy


def backwards(array: Any) -> Any:
    """Along the first axis. PyTorch has no negative strides, and makes a copy."""
    return array.flip(0) if hasattr(array, "flip") else array[::-1]


def uploaded(values: Any, beside: Any) -> Any:
    library = _library(beside)
    if hasattr(beside, "new_tensor"):
        return importlib.import_module("torch").as_tensor(values, device=beside.device)
    if _is_pyopencl(beside):
        return library.uploaded(values, beside)
    with library.computing(library.location(beside)):
        return library.xp.asarray(values)


def downloaded(array: Any) -> Any:
    """Of a contiguous array. It waits for the device."""
    return array.cpu().numpy() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else array
