"""The disk cache. Corrupt, stale, full or read-only, it costs time and never a result."""

import contextlib
import hashlib
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

_CHECKSUM_BYTES = 32


def directory() -> "Path":
    from pathlib import Path

    return Path(_root())


def _root() -> str:
    if custom := os.environ.get("ANYLT_CACHE_DIR"):
        return os.path.expanduser(custom)
    # Importing platformdirs, or pathlib, takes longer than the rest of a support query.
    if sys.platform == "linux":
        return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "anylt")
    import platformdirs

    return platformdirs.user_cache_dir("anylt")


def _path(section: str, key: str) -> str:
    return os.path.join(_root(), section, hashlib.sha256(key.encode()).hexdigest()[:40])


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(section: str, key: str) -> bytes | None:
    """What was stored under `key`, which must name everything that the entry depends on."""
    try:
        with open(_path(section, key), "rb") as file:
            entry = file.read()
    except OSError:
        return None
    payload = entry[_CHECKSUM_BYTES:]
    return payload if entry[:_CHECKSUM_BYTES] == _checksum(key, payload) else None


def store(section: str, key: str, payload: bytes) -> None:
    path = _path(section, key)
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_checksum(key, payload) + payload)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
