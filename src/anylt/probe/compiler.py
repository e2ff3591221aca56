"""The installed Triton, as its files show it: importing it takes longer than a query may."""

import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from typing import NamedTuple

from anylt.files import elf

OLDEST = (3, 6)
PROBES_PATH = os.path.join(os.path.dirname(__file__), "isolated", "compile_kernels.py")
#: These put another assembler in place of the one that the shipped results were made with.
TOOL_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
_BACKEND_FILES = {"cuda": ("nvidia/compiler.py", "nvidia/bin/ptxas"), "hip": ("amd/compiler.py",)}
_DATA = os.path.join(os.path.dirname(__file__), "data")
_REINSTALL = "run `pip install --force-reinstall triton`"


class Compiler(NamedTuple):
    #: Both are empty if it is not installed.
    folder: str = ""
    version: str = ""
    #: Why it cannot be used.
    problem: str = ""
    #: Changes whenever what it generates could.
    identity: str = ""
    #: A release with its own assembler, for which shipped results hold.
    stock: bool = False


def shipped_path(version: str) -> str:
    return os.path.join(_DATA, f"triton-{version}.json")


@cache
def shipped_versions() -> list[str]:
    """Oldest first."""
    versions = (name.removeprefix("triton-").removesuffix(".json") for name in os.listdir(_DATA))
    return sorted(
        versions, key=lambda version: [int(part) for part in version.split(".") if part.isdecimal()]
    )


@cache
def installed() -> Compiler:
    folder = _package_folder()
    if not folder:
        return Compiler(problem="Triton is not installed; run `pip install 'anylt[triton]'`")
    try:
        with open(os.path.join(folder, "__init__.py"), errors="replace") as file:
            declared = file.read().partition("__version__ =")[2].split()[0].strip("'\"")
        too_old = tuple(map(int, declared.split(".")[:2])) < OLDEST
        released = _distribution_version(os.path.dirname(folder), declared)
    except (OSError, IndexError, ValueError):
        return Compiler(folder, problem=f"Triton in {folder} states no version; {_REINSTALL}")
    version = released or declared
    if too_old:
        return Compiler(
            folder, version, f"Triton {version} is too old; install {OLDEST[0]}.{OLDEST[1]} or later"
        )
    core = os.path.join(folder, "_C", "libtriton.so")
    if defect := elf.defect(core):
        return Compiler(folder, version, f"Triton's {core} {defect}; {_REINSTALL}")
    tools = [os.environ[name] for name in TOOL_VARIABLES if os.environ.get(name)]
    identity = repr([version, *map(elf.identity, (core, *tools))])
    return Compiler(folder, version, "", identity, bool(released) and not tools)


def problem_for(runtime: str) -> str:
    """Why the installed Triton can compile for no GPU of this runtime; empty if nothing is amiss."""
    found = installed()
    if found.problem:
        return found.problem
    # A build from source may keep its assembler elsewhere; the probes then find out.
    for name in _BACKEND_FILES[runtime][: None if found.stock else 1]:
        if not os.path.isfile(path := os.path.join(found.folder, "backends", name)):
            return f"Triton {found.version} lacks {path}; {_REINSTALL}"
    return ""


def _package_folder() -> str:
    if "triton" in sys.modules:
        return os.path.dirname(getattr(sys.modules["triton"], "__file__", None) or "")
    spec = PathFinder.find_spec("triton")
    if spec is None:
        from importlib.util import find_spec  # slower to import, but it sees editable installs

        spec = find_spec("triton")
    return os.path.dirname(spec.origin or "") if spec else ""


def _distribution_version(site: str, declared: str) -> str:
    """The wheel's version, which tells a nightly build from the release. The wheel goes by several names."""
    for entry in sorted(os.listdir(site)):
        if "triton" in entry and entry.endswith(".dist-info"):
            version = entry.removesuffix(".dist-info").partition("-")[2]
            if version.startswith(declared):
                return version
    return ""
