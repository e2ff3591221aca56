"""The tunings that this process plans with: those of ANYLT_TUNINGS, then this machine's own.

They are read once, so that another process's tuning cannot change a result in the middle of a run.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import anylt.cache as disk
from anylt.device import Device
from anylt.errors import InvalidInput
from anylt.request import Request

# Most processes have no tunings, and need not import what reads them.
if TYPE_CHECKING:
    from anylt.tuned.entry import Entry

FILES_VARIABLE = "ANYLT_TUNINGS"


def own_path() -> str:
    # A release with another format writes beside this file, so that both can share a cache.
    return os.path.join(disk.root(), "tunings", "v1.json")


def named_paths() -> list[str]:
    return [os.path.expanduser(path) for path in os.environ.get(FILES_VARIABLE, "").split(os.pathsep) if path]


class Tunings:
    def __init__(self) -> None:
        #: Why this machine's own file is not used; empty if it is, or if there is none.
        self.trouble = ""
        self._by_sizes: dict[tuple[int, int], list[Entry]] = {}
        named, own = named_paths(), own_path()
        if not (named or os.path.exists(own)):
            return
        from anylt.tuned import files

        try:
            self.extend(files.merged(entry for path in named for entry in files.read(path)))
        except InvalidInput as error:
            raise InvalidInput(f"{FILES_VARIABLE}: {error}") from None
        try:
            self.extend(files.read(own) if os.path.exists(own) else ())
        except InvalidInput as error:
            self.trouble = str(error)

    def extend(self, entries: Iterable["Entry"]) -> None:
        """Later entries overrule earlier ones."""
        for entry in entries:
            problem = entry.data["problem"]
            self._by_sizes.setdefault((problem["n"], problem["k"]), []).append(entry)

    def entries(self) -> list["Entry"]:
        from anylt.tuned.files import latest

        return latest(entry for group in [*self._by_sizes.values()] for entry in group)

    def matching(self, request: Request, device: Device, limits: Mapping[str, Any]) -> list["Entry"]:
        """The entries that may serve a request: those tuned under the same `limits` first, then by nearest m."""
        if not self._by_sizes or not (alike := self._by_sizes.get((request.problem.n, request.problem.k))):
            return []
        from anylt.tuned.entry import bucket_of, key_of, subject_of
        from anylt.tuned.files import latest

        m = request.problem.m
        if not m or not (near := [entry for entry in alike if bucket_of(entry.m) == bucket_of(m)]):
            return []
        # The best of all algorithms is also the best within any limits that it meets.
        both = [limits, {}] if any(value is not None for value in limits.values()) else [limits]
        keys = [key_of(subject_of(request, device, each)) for each in both]
        found = latest(entry for entry in near if entry.key in keys)
        return sorted(found, key=lambda entry: (keys.index(entry.key), abs(entry.m - m), -entry.m))


@cache
def loaded() -> Tunings:
    return Tunings()


def keep(entries: list["Entry"], *, overrule: bool) -> int:
    """Add entries to this machine's own file, as `files.add` does."""
    from anylt.tuned import files

    # Writing the file names whatever is wrong with its folder.
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(own_path()), exist_ok=True)
    return files.add(own_path(), entries, overrule=overrule, set_aside=True)


def record(entry: "Entry") -> str:
    """Use a new entry from now on, and store it. Returns why it could not be stored, or nothing."""
    loaded().extend([entry])
    try:
        keep([entry], overrule=True)
    except InvalidInput as error:
        return str(error)
    entry.source, loaded().trouble = own_path(), ""
    return ""
