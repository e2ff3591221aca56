"""How a vendor library's files tell what it was built for. The generated C header reads them the same way."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from anylt.files import elf, locating
from anylt.probe.answer import Evidence, Support
from anylt.probe.architectures import canonical, in_order

KERNELS_VARIABLE = "HIPBLASLT_TENSILE_LIBPATH"
#: How many folders down hipBLASLt's kernels are looked for. It also ends a cycle of links.
MAX_DEPTH = 4
HIPTENSOR_LIST = "cmake/hiptensor/hiptensorSupportedArchitectures.cmake"


class Build(NamedTuple):
    archs: tuple[str, ...] = ()
    source: str = ""
    evidence: Evidence = "installed files"
    #: The answer for every architecture, if the files name none.
    trouble: Support | None = None


def _named(spellings: Iterable[str]) -> tuple[str, ...]:
    return tuple(in_order({arch for arch in map(canonical, spellings) if arch}))


def _folders_of(path: str) -> list[str]:
    return list(dict.fromkeys(map(os.path.dirname, (os.path.abspath(path), os.path.realpath(path)))))


def _index_files(folder: str, depth: int, unreadable: list[str]) -> Iterator[str]:
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        unreadable.append(folder)
        return
    for entry in entries:
        # Thousands of code objects lie beside the few indexes.
        if entry.name.startswith("TensileLibrary"):
            if entry.name.endswith((".dat", ".dat.zlib", ".yaml")) and _is(entry, os.DirEntry.is_file):
                yield entry.name
        elif depth and _is(entry, os.DirEntry.is_dir):
            yield from _index_files(entry.path, depth - 1, unreadable)


def _is(entry: os.DirEntry[str], kind: Callable[[os.DirEntry[str]], bool]) -> bool:
    try:
        return kind(entry)
    except OSError:
        return False


def tensile_build(path: str | None) -> Build:
    if chosen := os.environ.get(KERNELS_VARIABLE):
        folders, remedy = [chosen], f"correct or unset {KERNELS_VARIABLE}"
    elif path:
        folders = [os.path.join(folder, "hipblaslt") for folder in _folders_of(path)]
        remedy = f"reinstall hipBLASLt, or set {KERNELS_VARIABLE}"
    else:
        return Build()
    unreadable: list[str] = []
    for folder in folders:
        names = [name.partition(".")[0] for name in _index_files(folder, MAX_DEPTH, unreadable)]
        if archs := _named(name.removeprefix("TensileLibrary_").removeprefix("lazy_") for name in names):
            return Build(archs, f"the kernels in {folder}")
        if "TensileLibrary" in names:
            reason = f"the kernels in {folder} are not named by architecture; ask with verify=True on the GPU"
            return Build(trouble=Support("unknown", reason, "installed files"))
    if unreadable:
        reason = f"{unreadable[0]}, where hipBLASLt's kernels are, cannot be read; check its permissions"
        return Build(trouble=Support("unknown", reason, "installed files"))
    return Build(
        trouble=Support("no", f"hipBLASLt has no kernels in {folders[0]}; {remedy}", "installed files")
    )


def hiptensor_build(path: str, before_lists: tuple[str, ...]) -> Build:
    for folder in _folders_of(path):
        if os.path.isfile(source := os.path.join(folder, HIPTENSOR_LIST)):
            text = re.sub(r"#.*", "", locating.contents(source).decode(errors="replace"))
            names = text.partition("SUPPORTED_ARCHITECTURES")[2].partition(")")[0]
            if archs := _named(re.split(r'[\s;"]+', names)):
                return Build(archs, source)
            reason = f"{source} cannot be read or names no architecture; reinstall hipTensor"
            return Build(trouble=Support("unknown", reason, "installed files"))
    return Build(before_lists, "the list for releases before 2.2, which install none", "table")


@cache
def _all_images(path: str, identity: str) -> frozenset[elf.Image]:
    """Reading every header of a 500 MB file takes tens of milliseconds, or seconds from a cold disk."""
    from anylt import cache as disk

    if entry := disk.load("libraries", identity):
        return frozenset(elf.Image(abs(code), code < 0) for code in map(int, entry.split()))
    images = frozenset(elf.cuda_images(path))
    codes = (-image.capability if image.portable else image.capability for image in images)
    disk.store("libraries", identity, " ".join(map(str, codes)).encode())
    return images


def cuda_build(path: str) -> Build:
    try:
        images = _all_images(path, elf.identity(path))
    except (OSError, ValueError):
        return Build()
    return Build(_named(f"sm_{image.capability}" for image in images if not image.portable), path)


def cuda_code_support(title: str, path: str, arch: str) -> Support:
    wanted = int(arch.removeprefix("sm_"))

    def runs(image: elf.Image) -> bool:
        # Machine code also runs on later GPUs of the same major version.
        return not image.portable and image.capability // 10 == wanted // 10 and image.capability <= wanted

    try:
        # Every major version shows among the first few images, so a "yes" seldom needs the rest.
        images = frozenset(itertools.islice(elf.cuda_images(path), 64))
        if not any(map(runs, images)):
            images = _all_images(path, elf.identity(path))
    except (OSError, ValueError) as error:
        return Support("unknown", f"{path} cannot be read ({error}); ask with verify=True", "installed files")
    if any(map(runs, images)):
        return Support("yes", f"{path} has machine code for {arch}", "installed files")
    if not images:
        return Support("unknown", f"{path} shows no GPU code; ask with verify=True", "installed files")
    if any(image.portable and image.capability <= wanted for image in images):
        reason = f"{path} has no machine code for {arch}, only PTX; ask with verify=True, or upgrade {title}"
        return Support("unknown", reason, "installed files")
    reason = f"{path} has no code for {arch}; install a release of {title} that has, or use another backend"
    return Support("no", reason, "installed files")
