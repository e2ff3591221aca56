"""The folder to give CMake as anylt_DIR or in CMAKE_PREFIX_PATH."""

import hashlib
import os
import sys
from pathlib import Path

from anylt import cache

SHIPPED = Path(__file__).absolute().with_name("cmake")


def folder() -> Path:
    """The shipped package finds its Python by its own place in an environment.

    From anywhere else (an editable or per-user install) it cannot, so a package that names this Python and
    forwards to the shipped one is written to the cache.
    """
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    site = Path(sys.prefix, "lib", python, "site-packages")
    if SHIPPED.parents[2] == site and Path(sys.prefix, "bin", python).exists():
        return SHIPPED
    files = {
        name: f"include({_literal(SHIPPED / name)})\n"
        for name in ("anyltConfig.cmake", "anyltConfigVersion.cmake")
    }
    files["anyltConfig.cmake"] = (
        f"set(_anylt_python {_literal(sys.executable)})\n{files['anyltConfig.cmake']}"
    )
    forwarder = cache.directory().absolute() / "cmake" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    try:
        forwarder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            draft = forwarder / os.urandom(8).hex()
            draft.write_bytes(os.fsencode(text))
            draft.replace(forwarder / name)
    except OSError:
        return SHIPPED
    return forwarder


def _literal(path: str | Path) -> str:
    """A bracket argument, in which CMake expands nothing. The path has too few equals signs to end it."""
    fence = "=" * (str(path).count("=") + 1)
    return f"[{fence}[{path}]{fence}]"
