"""The vendors' libraries: where one is installed and what it was built for. Nothing here loads one.

Loading hipBLASLt or hipTensor for a GPU that it lacks can end the process, so ask `library_support` first.
"""

import os
from typing import NamedTuple

from anylt.files import elf, locating
from anylt.probe import library_files
from anylt.probe.answer import Answer, Support
from anylt.probe.architectures import KNOWN, VENDORS, canonical, runtime_of
from anylt.probe.surroundings import remembered


class Library(NamedTuple):
    title: str
    runtime: str
    stem: str
    places: locating.Places
    how_to_install: str
    #: What some release can be built for. An installed build's own files come before this.
    buildable: tuple[str, ...]


_ROCM_PLACES = locating.ROCM, "install ROCm, or set ROCM_PATH"
CDNA = ("gfx908", "gfx90a", "gfx942", "gfx950")

LIBRARIES = {
    "cublaslt": Library(
        "cuBLASLt",
        "cuda",
        "libcublasLt.so",
        locating.CUDA,
        "run `pip install nvidia-cublas`, or set CUDA_HOME",
        tuple(
            f"sm_{number}" for number in (50, 52, 60, 61, 70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)
        ),
    ),
    "hipblaslt": Library(
        "hipBLASLt",
        "hip",
        "libhipblaslt.so",
        *_ROCM_PLACES,
        (*CDNA, *(f"gfx{number}" for number in (1100, 1101, 1103, 1150, 1151, 1152, 1200, 1201))),
    ),
    "hiptensor": Library(
        "hipTensor",
        "hip",
        "libhiptensor.so",
        *_ROCM_PLACES,
        (*CDNA, *(f"gfx{n}" for n in (1100, 1101, 1102, 1103, 1150, 1151, 1152, 1153, 1200, 1201, 1250))),
    ),
}


def path_variable(name: str) -> str:
    """The environment variable that names the library's file outright."""
    return f"ANYLT_{name.upper()}_LIBRARY"


@remembered
def library_path(name: str) -> str | None:
    """The file to load, or None if there is none. A copy that a framework has loaded comes first."""
    library = LIBRARIES[name]
    return os.environ.get(path_variable(name)) or locating.best(locating.copies(library.stem, library.places))


@remembered
def library_support(name: str, arch: str) -> Support:
    """Whether the installed library can run on this architecture. Never load it after a "no".

    If `library_path` is None the answer is "no", and the reason says how to install it.
    """
    library = LIBRARIES[name]
    if reason := _wrong_vendor(library, arch):
        return Support("no", reason, "table")
    if library_path(name) is None:
        return Support("no", f"{library.title} is not installed; {library.how_to_install}", "installed files")
    return _from_files(name, canonical(arch) or arch)


def build_support(name: str, arch: str, installed: bool) -> Support:
    """For a build: what the installed files say; with none, or unless `installed`, what can be built."""
    library = LIBRARIES[name]
    if reason := _wrong_vendor(library, arch):
        return Support("no", reason, "table")
    if installed and has_files(name):
        return _from_files(name, arch)
    absent = f"; it is not installed here ({library.how_to_install})" * installed
    if arch in library.buildable:
        return Support("yes", f"{library.title} can be built for {arch}{absent}", "table")
    if arch in KNOWN:
        return Support("no", f"{library.title} cannot be built for {arch}; use the triton backend", "table")
    reason = (
        f"{arch} is not in anylt's table; ask where {library.title} is installed, and its files will tell"
    )
    return Support("unknown", reason, "table")


def has_files(name: str) -> bool:
    # Kernels that the user points to describe a build even where the library itself is absent.
    return bool(
        library_path(name) or (name == "hipblaslt" and os.environ.get(library_files.KERNELS_VARIABLE))
    )


def unlisted_answer(name: str) -> Answer:
    """The answer for an architecture that neither anylt nor the installed files name."""
    path, build = library_path(name), installed_build(name)
    if path and elf.defect(path):
        return "no"
    if build.trouble is not None:
        return build.trouble.answer
    # CUDA code also runs on GPUs that came after it.
    return "unknown" if name == "cublaslt" else "no"


def _wrong_vendor(library: Library, arch: str) -> str:
    name = canonical(arch)
    if name and runtime_of(name) == library.runtime:
        return ""
    vendor = VENDORS[library.runtime]
    return f"{library.title} runs on {vendor} GPUs, and {arch or 'this'} is not one; use another backend"


def _from_files(name: str, arch: str) -> Support:
    title, path = LIBRARIES[name].title, library_path(name)
    if path and (defect := elf.defect(path)):
        return Support("no", f"{path} {defect}; reinstall {title}", "installed files")
    if name == "cublaslt" and path:
        return library_files.cuda_code_support(title, path, arch)
    build = installed_build(name)
    if build.trouble is not None:
        return build.trouble
    if arch in build.archs:
        return Support("yes", f"{title} is built for {arch}, according to {build.source}", build.evidence)
    remedy = f"install a build for {arch}, or " * (arch in LIBRARIES[name].buildable or arch not in KNOWN)
    reason = (
        f"{title} is built for {', '.join(build.archs)} and not for {arch}, according to {build.source}; "
        f"{remedy}use the triton backend"
    )
    return Support("no", reason, build.evidence)


@remembered
def installed_build(name: str) -> library_files.Build:
    """The architectures that the installed files name."""
    path = library_path(name)
    if name == "hipblaslt":
        return library_files.tensile_build(path)
    if path is None:
        return library_files.Build()
    return (
        library_files.hiptensor_build(path, CDNA) if name == "hiptensor" else library_files.cuda_build(path)
    )
