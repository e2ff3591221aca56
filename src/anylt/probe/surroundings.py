"""What can change an answer while a process runs, read fast enough to key every memo on it."""

import functools
import os
import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"),
    *("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION", "ROCM_PATH"),
    *("HIPBLASLT_TENSILE_LIBPATH", "ANYLT_KFD_TOPOLOGY"),
    *("OCL_ICD_VENDORS", "ANYLT_OPENCL_TARGET"),
    *("ANYLT_CUBLASLT_LIBRARY", "ANYLT_HIPBLASLT_LIBRARY", "ANYLT_HIPTENSOR_LIBRARY"),
)
# os.environ.get takes a microsecond for each unset name; the dictionary behind it, a twentieth of that.
_environ: Any = os.environ
_KEYS = tuple(map(_environ.encodekey, _VARIABLES))
_lookup = _environ._data.get

Function = TypeVar("Function", bound=Callable[..., Any])


def surroundings() -> Hashable:
    # A framework brings its own copy of a vendor's library, and an OpenCL that has started its own devices.
    modules = sys.modules
    return ("torch" in modules, "cupy" in modules, "anylt.runtime.opencl" in modules, *map(_lookup, _KEYS))


def remembered(function: Function) -> Function:
    """Memoise a function of positional arguments for as long as the surroundings stay the same."""

    @functools.lru_cache(maxsize=4096, typed=True)
    def recall(_surroundings: Hashable, *arguments: Hashable) -> Any:
        return function(*arguments)

    @functools.wraps(function)
    def wrapper(*arguments: Hashable) -> Any:
        return recall(surroundings(), *arguments)

    return cast(Function, wrapper)
