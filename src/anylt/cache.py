"""The disk cache. Corrupt, stale, full or read-only, it costs time and never a result."""

import contextlib
import hashlib
import os
from pathlib import Path

_CHECKSUM_BYTES = 32


def directory() -> Path:
    if custom := os.environ.get("ANYLT_CACHE_DIR"):
        return Path(custom).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("anylt")


def _path(section: str, key: str) -> Path:
    return directory() / section / hashlib.sha256(key.encode()).hexdigest()[:40]


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def load(section: str, key: str) -> bytes | None:
    """What was stored under `key`, which must name everything that the entry depends on."""
    try:
        entry = _path(section, key).read_bytes()
    except OSError:
        return None
    payload = entry[_CHECKSUM_BYTES:]
    return payload if entry[:_CHECKSUM_BYTES] == _checksum(key, payload) else None


def store(section: str, key: str, payload: bytes) -> None:
    path = _path(section, key)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(key, payload) + payload)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
