"""Installs of the vendors' libraries, whole and damaged, with the right answers. Python, C and CMake share them."""

from collections.abc import Callable
from typing import NamedTuple

from support_queries.machine import shared_object, write


class Install(NamedTuple):
    backend: str
    make: Callable
    answers: dict[str, str]


def _kernels_elsewhere(machine):
    machine.hipblaslt("gfx942")
    index = write(machine.root / "other kernels/TensileLibrary_lazy_gfx1201.dat", b"index")
    machine.set(HIPBLASLT_TENSILE_LIBPATH=index.parent)


def _kernels_nowhere(machine):
    machine.hipblaslt("gfx942")
    machine.set(HIPBLASLT_TENSILE_LIBPATH=machine.root / "nowhere")


def _with_library(content):
    return lambda machine: (machine.hipblaslt("gfx942"), machine.library("hipblaslt", content))


def _bad_links(machine):
    folder = machine.hipblaslt("gfx90a")
    (folder / "TensileLibrary_lazy_gfx942.dat").symlink_to("nowhere")
    (folder / "again").symlink_to(".")
    (folder / "itself").symlink_to("itself")


def _linked_from_elsewhere(machine):
    link = machine.root / "libhipblaslt.so"
    link.symlink_to(machine.hipblaslt("gfx90a").parents[1] / "libhipblaslt.so.1")
    machine.set(ANYLT_HIPBLASLT_LIBRARY=link)


def _cublaslt(content):
    return lambda machine: machine.library("cublaslt", content)


_HIPTENSOR_LIST = """# SUPPORTED_ARCHITECTURES (see the manual)
set(SUPPORTED_ARCHITECTURES
    gfx942  # not gfx908
    gfx1201
    gfx12-generic)
set(DEFAULT_ARCHITECTURES gfx90a)
"""
_NEWER_LAYOUT = ("gfx950/TensileLibrary_lazy_gfx950.dat.zlib", "gfx1300/TensileLibrary_lazy_gfx1300.dat")
_NOT_INDEXES = (
    "Kernels.so-000-gfx942.hsaco",
    "TensileLibrary_BB_Contraction_gfx942.dat",
    "TensileLibrary_lazy_$x.dat",
)

INSTALLS = {
    "flat": Install(
        "hipblaslt",
        lambda machine: machine.hipblaslt("gfx90a", "gfx1100", files=_NOT_INDEXES),
        {"gfx90a": "yes", "GFX90A:sramecc+:xnack-": "yes", "gfx942": "no", "gfx110": "no", "sm_90": "no"},
    ),
    "a folder for each, and a new GPU": Install(
        "hipblaslt",
        lambda machine: machine.hipblaslt(files=_NEWER_LAYOUT),
        {"gfx950": "yes", "gfx1300": "yes", "gfx942": "no", "gfx1301": "no", "xe2": "unknown"},
    ),
    "kernels elsewhere": Install("hipblaslt", _kernels_elsewhere, {"gfx1201": "yes", "gfx942": "no"}),
    "kernels nowhere": Install("hipblaslt", _kernels_nowhere, {"gfx942": "no"}),
    "bare index": Install(
        "hipblaslt",
        lambda machine: machine.hipblaslt(files=["TensileLibrary.dat"]),
        {"gfx942": "unknown", "gfx1300": "unknown", "sm_90": "no"},
    ),
    "no kernels": Install("hipblaslt", lambda machine: machine.hipblaslt(), {"gfx942": "no"}),
    "linked from elsewhere": Install("hipblaslt", _linked_from_elsewhere, {"gfx90a": "yes", "gfx942": "no"}),
    "bad links": Install("hipblaslt", _bad_links, {"gfx90a": "yes", "gfx942": "no"}),
    "empty library": Install("hipblaslt", _with_library(b""), {"gfx942": "no", "gfx1300": "no"}),
    "library cut short": Install("hipblaslt", _with_library(shared_object()[:-8]), {"gfx942": "no"}),
    "hiptensor with a list": Install(
        "hiptensor",
        lambda machine: machine.hiptensor(_HIPTENSOR_LIST),
        {"gfx942": "yes", "gfx12-generic": "yes", "gfx908": "no", "gfx90a": "no", "gfx1200": "no"},
    ),
    "hiptensor before lists": Install(
        "hiptensor", lambda machine: machine.hiptensor(), {"gfx90a": "yes", "gfx1100": "no"}
    ),
    "hiptensor with an empty list": Install(
        "hiptensor", lambda machine: machine.hiptensor(""), {"gfx942": "unknown"}
    ),
    "cublaslt": Install(
        "cublaslt",
        _cublaslt(shared_object([80] * 70 + [90], ptx=[90])),
        {"8.0": "yes", "sm_89": "yes", "90a-real": "yes", "75": "no", "sm_120": "unknown", "gfx942": "no"},
    ),
    "cublaslt without code": Install("cublaslt", _cublaslt(shared_object()), {"sm_90": "unknown"}),
    "cublaslt with damaged code": Install(
        "cublaslt", _cublaslt(shared_object([90]).replace(b"\x50\xed\x55\xba", b"oops")), {"sm_90": "unknown"}
    ),
}

#: How people write architectures, and things that only look like one.
SPELLINGS = {
    **dict.fromkeys(
        ["sm_90", "SM90", "sm_90a", "9.0", "90", "90a-real", "compute_90", "9.0+PTX", "9.0a"], "sm_90"
    ),
    **dict.fromkeys(["100f-virtual", "10.0", "sm_100"], "sm_100"),
    **dict.fromkeys(
        ["GFX942", "gfx942:xnack-", "gfx942:sramecc+:xnack-", "gfx942-xnack+", "gfx942-real"], "gfx942"
    ),
    **dict.fromkeys(
        ["gfx", "gfx94", "gfx0942", "gfx942x", "sm_", "9", "9.", "9.00", "090", "sm_9000", "90b"], None
    ),
}
