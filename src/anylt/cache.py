"""The disk cache. Corrupt, stale, full or read-only, it costs time and never a result."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

NO_COMPILE_VARIABLE = "ANYLT_NO_COMPILE"
#: The folders whose entries can be made again.
SECTIONS = ("kernels", "self-tests", "capabilities", "libraries", "devices")

#: Starts every entry, to tell it from the user's own files in a folder of the same name.
_MARK = b"anylt cache entry\n"
_HEADER_BYTES = len(_MARK) + 32
_NAME_LENGTH = 40


def compiling_is_off() -> bool:
    return os.environ.get(NO_COMPILE_VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off")


def directory() -> "Path":
    from pathlib import Path

    return Path(root())


def root() -> str:
    if custom := os.environ.get("ANYLT_CACHE_DIR"):
        return os.path.expanduser(custom)
    # Importing platformdirs, or pathlib, takes longer than the rest of a support query.
    if sys.platform == "linux":
        return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "anylt")
    import platformdirs

    return platformdirs.user_cache_dir("anylt")


def _digest(data: bytes) -> bytes:
    # It loads OpenSSL, which `import anylt` and a call on the CPU have no need of.
    import hashlib

    return hashlib.sha256(data).digest()


def _path(section: str, key: str) -> str:
    return os.path.join(root(), section, _digest(key.encode()).hex()[:_NAME_LENGTH])


def _header(key: str, payload: bytes) -> bytes:
    return _MARK + _digest(key.encode() + payload)


def load(section: str, key: str) -> bytes | None:
    """What was stored under `key`, which must name everything that the entry depends on."""
    try:
        with open(_path(section, key), "rb") as file:
            entry = file.read()
    except OSError:
        return None
    payload = entry[_HEADER_BYTES:]
    return payload if entry[:_HEADER_BYTES] == _header(key, payload) else None


def store(section: str, key: str, payload: bytes) -> None:
    path = _path(section, key)
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, _header(key, payload) + payload)


def obstacle(section: str) -> str:
    """Why `store` would keep nothing; empty if it works."""
    path = _path(section, os.urandom(8).hex())
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, _MARK)
        os.unlink(path)
    except OSError as error:
        return f"{os.path.dirname(path)} cannot be written ({error.strerror})"
    return ""


def replace_file(path: str, content: bytes, *, durable: bool = False) -> None:
    """Readers see the old content or the new. If `durable`, so do they after a power cut, with the old mode."""
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
                with contextlib.suppress(FileNotFoundError):
                    os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def entries(section: str) -> Iterator[tuple[str, int]]:
    """The path and the size of each file that `store` wrote in a section, abandoned drafts included."""
    with contextlib.suppress(OSError), os.scandir(os.path.join(root(), section)) as files:
        for found in files:
            if len(found.name.partition(".")[0]) == _NAME_LENGTH and found.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError), open(found, "rb") as file:
                    if file.read(len(_MARK)) == _MARK:
                        yield found.path, found.stat().st_size
