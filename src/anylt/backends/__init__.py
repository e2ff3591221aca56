"""The backends, each imported when it is first asked for."""

import importlib
from functools import cache

from anylt.backends.base import Backend

_MODULES = {
    "triton": "anylt.backends.triton.backend",
    "cublaslt": "anylt.backends.blaslt.backend",
    "hipblaslt": "anylt.backends.blaslt.backend",
    "opencl": "anylt.backends.opencl.backend",
    "native": "anylt.backends.native.backend",
}
NAMES = tuple(_MODULES)


@cache
def backend_named(name: str) -> Backend:
    backend: Backend = importlib.import_module(_MODULES[name]).BACKENDS[name]
    return backend
