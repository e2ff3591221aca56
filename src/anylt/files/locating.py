"""Finds a shared library's file without loading it."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from anylt.files import elf

SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib")


class Places(NamedTuple):
    """Where a vendor's libraries are installed."""

    #: Folders under site-packages, variables that name a prefix, and the usual prefix.
    wheels: tuple[str, ...]
    prefix_variables: tuple[str, ...]
    prefix: str


CUDA = Places(("nvidia/cu*/lib", "torch/lib"), ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"), "/usr/local/cuda")
ROCM = Places(("torch/lib", "_rocm_sdk_*/lib"), ("ROCM_PATH",), "/opt/rocm")


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def contents(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def in_folders(stem: str, folders: Iterable[str]) -> Iterator[str]:
    """Files named `stem` ("libfoo.so") or a version of it; in each folder, the newest major version first."""

    def preference(name: str) -> tuple[int, int]:
        major = name.removeprefix(stem + ".").partition(".")[0]
        return -int(major) if major.isdecimal() else 1, len(name)

    for folder in folders:
        names = [name for name in listing(folder) if name == stem or name.startswith(stem + ".")]
        yield from (os.path.join(folder, name) for name in sorted(names, key=preference))


def in_wheels(stem: str, patterns: Iterable[str]) -> Iterator[str]:
    """A pattern is a folder under site-packages, in which one name may end in `*`."""
    for site in filter(None, map(os.fspath, sys.path)):
        for pattern in patterns:
            head, star, tail = pattern.partition("*")
            parent, start = os.path.split(os.path.join(site, head))
            names = (
                sorted((n for n in listing(parent) if n.startswith(start)), reverse=True) if star else [start]
            )
            yield from in_folders(stem, (os.path.join(parent, name) + tail for name in names))


def on_library_path(stem: str) -> Iterator[str]:
    return in_folders(stem, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def loaded(stem: str) -> Iterator[str]:
    """The copies that this process has mapped."""
    return _paths_named(stem, contents("/proc/self/maps"), b"\n")


def registered(stem: str) -> Iterator[str]:
    """The copies in the dynamic loader's cache."""
    return filter(os.path.exists, _paths_named(stem, contents("/etc/ld.so.cache"), b"\0"))


def _paths_named(stem: str, table: bytes, separator: bytes) -> Iterator[str]:
    for found in re.finditer(re.escape(f"/{stem}".encode()), table):
        start, end = table.rfind(separator, 0, found.start()) + 1, table.find(separator, found.end())
        yield os.fsdecode(table[table.index(b"/", start) : end])


def copies(stem: str, places: Places) -> Iterator[str]:
    """Every copy, best first: one that is loaded, then one that a framework would load, then the system's."""

    def under(*prefixes: str) -> Iterator[str]:
        folders = (os.path.join(prefix, lib) for prefix in prefixes if prefix for lib in ("lib", "lib64"))
        return in_folders(stem, folders)

    yield from loaded(stem)
    yield from in_wheels(stem, places.wheels)
    yield from on_library_path(stem)
    yield from under(*(os.environ.get(variable, "") for variable in places.prefix_variables))
    yield from registered(stem)
    yield from under(places.prefix)


def best(candidates: Iterable[str]) -> str | None:
    """The first whole library; failing that the first broken one, so that the answer can name it."""
    first = None
    for path in candidates:
        if not elf.defect(path):
            return path
        first = first or path
    return first
