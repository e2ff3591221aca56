"""Adapters for array libraries. None is imported before its first array arrives."""

import importlib
import sys
from typing import Any

from anylt.arrays.base import LIBRARY_OF_TYPE, Library
from anylt.errors import InvalidInput, Unsupported

_ADAPTERS = {
    "numpy.ndarray": "numpy",
    "torch.Tensor": "torch",
    "cupy.ndarray": "cupy",
    "pyopencl.Array": "pyopencl",
}
_UNSUPPORTED = {"jax": "JAX", "jaxlib": "JAX"}


def library_named(name: str) -> Library:
    library: Library = importlib.import_module(f"anylt.arrays.{name}_arrays").LIBRARY
    return library


def current_streams(ordinal: int) -> list[int]:
    """The calling thread's stream on a GPU, in each array library that is imported and has started on it."""
    streams = (
        library_named(name).stream_if_started(ordinal) for name in _ADAPTERS.values() if name in sys.modules
    )
    return [stream for stream in streams if stream is not None]


def library_of(array: Any, argument: str) -> Library:
    kind = type(array)
    if kind not in LIBRARY_OF_TYPE:
        LIBRARY_OF_TYPE[kind] = _find_library(kind, argument)
    return LIBRARY_OF_TYPE[kind]


def _find_library(kind: type, argument: str) -> Library:
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if name := _ADAPTERS.get(f"{package}.{base.__name__}"):
            library = library_named(name)
            library.check_type(kind, argument)
            return library
        if package in _UNSUPPORTED:
            raise Unsupported(
                f"{argument} is a {_UNSUPPORTED[package]} array; use NumPy, PyTorch, CuPy or pyopencl"
            )
    raise InvalidInput(f"{argument} is a {kind.__name__}; pass a NumPy, PyTorch, CuPy or pyopencl array")
