"""Reads, merges and writes tuning files."""

import contextlib
import errno
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator

from anylt import cache
from anylt.errors import InvalidInput
from anylt.tuned.entry import Entry

FORMAT, VERSION = "anylt-tunings", 1
MAX_BYTES = 16 << 20
_LOCK_SECONDS = 30


class Malformed(InvalidInput):
    """The file could be opened, and what it holds is not a tuning file that this release knows."""


def read(path: str) -> list[Entry]:
    """Raises InvalidInput, naming the file and the cause."""
    try:
        # Opening a pipe could wait for ever.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InvalidInput(f"{path} is not a regular file; name a tuning file")
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise Malformed(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a tuning file")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{path} is not a tuning file, since it is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Malformed(f"{path} is not a tuning file; `anylt cache export` writes one")
    if type(version := document.get("version")) is not int or version != VERSION:
        raise Malformed(
            f"{path} has format version {version!r:.40}, and this anylt reads version {VERSION}; upgrade anylt"
        )
    if not isinstance(document.get("entries"), list):
        raise Malformed(f"{path} has no list of entries")
    entries = []
    for number, data in enumerate(document["entries"], 1):
        try:
            entries.append(Entry(data, path))
        except (ValueError, RecursionError) as error:
            raise Malformed(f"{path}, entry {number}: {error}") from None
    return entries


def _line(entry: Entry) -> str:
    return json.dumps(entry.data, sort_keys=True)


def latest(entries: Iterable[Entry]) -> list[Entry]:
    """The last of the entries for each problem."""
    return list({(entry.key, entry.m): entry for entry in entries}.values())


def merged(entries: Iterable[Entry]) -> list[Entry]:
    """The newest entry for each problem, whatever order they come in."""
    return latest(sorted(entries, key=lambda entry: (entry.tuned_at, _line(entry))))


def add(path: str, entries: Iterable[Entry], *, overrule: bool = False, set_aside: bool = False) -> int:
    """Merge `entries` into a file, which need not exist. Returns how many it then holds.

    With `overrule` they replace even entries that claim to be newer. A malformed file is refused, or with
    `set_aside` kept under another name. Raises InvalidInput, and then has changed no entry.
    """
    target = os.path.realpath(path)
    try:
        with _locked(target):
            try:
                present = read(path) if os.path.exists(target) else []
            except Malformed:
                if not set_aside:
                    raise
                os.rename(target, f"{target}.unreadable-{os.urandom(4).hex()}")
                present = []
            kept = (latest if overrule else merged)([*present, *entries])
            lines = ",\n".join(map(_line, sorted(kept, key=lambda entry: (entry.key, entry.m))))
            content = f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": [\n{lines}\n]}}\n'.encode()
            if len(content) > MAX_BYTES:
                raise InvalidInput(f"{path} would pass the limit of {MAX_BYTES >> 20} MiB for a tuning file")
            cache.replace_file(target, content, durable=True)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}") from None
    return len(kept)


def remove(path: str) -> int:
    """Returns how many entries it held. What cannot be read as a tuning file may be someone else's, and stays."""
    try:
        with _locked(os.path.realpath(path)):
            count = len(read(path))
            os.unlink(path)
            return count
    except OSError as error:
        raise InvalidInput(f"{path} cannot be removed: {error.strerror}") from None


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """One writer at a time. The system drops the lock of a process that dies; readers need none."""
    import fcntl

    lock, deadline = f"{path}.anylt-lock", time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with open(lock, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file that was opened here.
                held = os.path.samestat(os.fstat(file.fileno()), os.stat(lock))
            except (BlockingIOError, FileNotFoundError):
                held = False
            if held:
                try:
                    yield
                finally:
                    os.unlink(lock)
                return
        time.sleep(0.005)
    raise OSError(errno.ETIMEDOUT, f"another process has held {lock} for {_LOCK_SECONDS} s")
