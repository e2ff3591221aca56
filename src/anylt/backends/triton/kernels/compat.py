"""Every name that differs between the versions of Triton that we support, or that it does not promise."""

import os
from typing import Any

import triton
import triton.language as tl
from triton.compiler import ASTSource
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia.hopper import async_copy, tma

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
copy_elements = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
reinterpret = (
    getattr(gl.shared_memory_descriptor, "reinterpret", None) or gl.shared_memory_descriptor._reinterpret
)
barrier = getattr(gl, "barrier", None) or gl.thread_barrier


def tensor_map_type(kernel: Any, element: str, block: list[int]) -> str:
    if not kernel.is_gluon():
        return f"tensordesc<{element}{block}>"
    return f"tensordesc<{element}{block},{gl.NVMMASharedLayout.get_default_for(block, tl.dtype(element))!r}>"


def source(kernel: Any, name: str, signature: Any, constants: Any, attributes: Any) -> Any:
    kernel._repr = lambda _: name
    return (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, signature, constants, attributes)


def use_throwaway_cache(folder: str) -> None:
    """anylt caches binaries itself. Triton's own key would cost a hash of its 400 MB library."""
    os.environ.update(TRITON_CACHE_DIR=folder, TRITON_DISABLE_LINE_INFO="1", TRITON_STORE_BINARY_ONLY="1")
    triton.runtime.cache.triton_key = lambda: triton.__version__
