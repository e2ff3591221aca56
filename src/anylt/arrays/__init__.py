"""Adapters for array libraries. None is imported before its first array arrives."""

import importlib
from typing import Any

from anylt.arrays.base import Library
from anylt.errors import InvalidInput, Unsupported

_ADAPTERS = {"numpy.ndarray": "numpy", "torch.Tensor": "torch", "cupy.ndarray": "cupy"}
_UNSUPPORTED = {"jax": "JAX", "jaxlib": "JAX", "pyopencl": "pyopencl"}

#: The adapter for each array type seen so far.
LIBRARY_OF_TYPE: dict[type, Library] = {}


def library_named(name: str) -> Library:
    library: Library = importlib.import_module(f"anylt.arrays.{name}_arrays").LIBRARY
    return library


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
            raise Unsupported(f"{argument} is a {_UNSUPPORTED[package]} array; use NumPy, PyTorch or CuPy")
    raise InvalidInput(f"{argument} is a {kind.__name__}; pass a NumPy, PyTorch or CuPy array")
