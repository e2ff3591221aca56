"""Gets a kernel's binary: from memory, from disk, or from a compiling subprocess.

The caller's process never imports Triton, so a warm start is quick, compiling in the background takes no lock
from it, and a compiler that aborts costs one candidate.
"""

import contextlib
import hashlib
import json
import os
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import anylt.cache as disk
from anylt.backends.base import NotCompiled
from anylt.errors import Unsupported
from anylt.probe.capabilities import compiler_version, wave_size

_TIME_LIMIT_SECONDS = 300
#: A program that has seen this many weights has long since met every variant.
_MAX_SUBJECTS = 1024
_PACKAGE = Path(__file__).parents[2]
_SOURCES = (
    "backends/triton/kernels/*.py",
    "backends/triton/arguments.py",
    "epilogue.py",
    "operations.py",
    "schedule.py",
)


class Binary(NamedTuple):
    name: str
    code: bytes
    threads: int
    shared_bytes: int
    #: The box and the swizzle that the compiler chose for each tensor map.
    tensor_maps: tuple[tuple[tuple[int, ...], int], ...]

    @classmethod
    def parse(cls, entry: bytes) -> "Binary":
        header, _, code = entry.partition(b"\n")
        facts = json.loads(header)
        maps = tuple((tuple(box), swizzle) for box, swizzle in facts["tensor_maps"])
        return cls(facts["name"], code, facts["threads"], facts["shared_bytes"], maps)


@cache
def toolchain() -> str:
    digest = hashlib.sha256()
    for pattern in _SOURCES:
        for path in sorted(_PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return f"{compiler_version()} {digest.hexdigest()}"


def _compile(variant: str, arch: str, background: bool) -> bytes:
    if disk.compiling_is_off():
        raise NotCompiled(
            f"its kernel is not in the cache, and {disk.NO_COMPILE_VARIABLE} is set; run `anylt cache warm` without it"
        )
    job = json.dumps(
        {"variant": variant, "arch": arch, "wave_size": wave_size(arch), "background": background}
    )
    # Triton's switches would change the code behind the cache's back; only its ptxas may be replaced.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TRITON_") or k.endswith("_PATH")}
    environment["PYTHONPATH"] = os.pathsep.join([*filter(None, sys.path), str(_PACKAGE.parent)])
    environment["OPENBLAS_NUM_THREADS"] = "1"
    command = [sys.executable, "-P", "-m", "anylt.backends.triton.kernels.compile"]
    try:
        done = subprocess.run(
            command, input=job.encode(), capture_output=True, env=environment, timeout=_TIME_LIMIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unsupported(f"the compiler could not be run ({error})") from None
    if done.returncode:
        last_words = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-3:])
        raise Unsupported(f"the compiler failed with status {done.returncode}: {last_words}")
    return done.stdout


class _Compiler:
    def __init__(self) -> None:
        self._binaries: dict[tuple[str, str], Binary] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._prepared: set[Hashable] = set()
        self._backlog: queue.Queue[Callable[[], None]] = queue.Queue()

    def binary(self, variant: str, arch: str, background: bool = False) -> Binary:
        """Waits for this variant alone, and compiles it once however many threads ask."""
        job = variant, arch
        if job not in self._binaries:
            with self._locks.setdefault(job, threading.Lock()):
                if job not in self._binaries:
                    key = f"{toolchain()} {arch} {variant}"
                    if (entry := disk.load("kernels", key)) is None:
                        entry = _compile(variant, arch, background)
                        disk.store("kernels", key, entry)
                    self._binaries[job] = Binary.parse(entry)
        return self._binaries[job]

    def binaries(self, variants: list[str], arch: str) -> list[Binary]:
        """Compiles several side by side."""
        for variant in variants[:-1]:
            if (variant, arch) not in self._binaries and not disk.compiling_is_off():
                threading.Thread(target=self._try, args=(variant, arch, False), daemon=True).start()
        return [self.binary(variant, arch) for variant in reversed(variants)][::-1]

    def prepare(self, subject: Hashable, variants: Callable[[], Iterable[str]], arch: str) -> None:
        """Once for each subject: list and compile, in the background, what later calls are likely to need."""

        def queue_each() -> None:
            for variant in dict.fromkeys(variants()):
                self._backlog.put(partial(self._try, variant, arch, True))

        if subject in self._prepared or len(self._prepared) >= _MAX_SUBJECTS or disk.compiling_is_off():
            return
        if not self._prepared:
            for _ in range(max(1, min(4, (os.cpu_count() or 1) // 4))):
                threading.Thread(target=self._work, name="anylt-compiler", daemon=True).start()
        self._prepared.add(subject)
        self._backlog.put(queue_each)

    def finish(self) -> None:
        """Wait for all that `prepare` has started."""
        self._backlog.join()

    def _work(self) -> None:
        while True:
            try:
                self._backlog.get()()
            except Exception:
                # The thread must outlive a bug in one job, or `finish` would wait for ever.
                traceback.print_exc()
            finally:
                self._backlog.task_done()

    def _try(self, variant: str, arch: str, background: bool) -> None:
        # A call that needs this variant will meet the failure itself.
        with contextlib.suppress(Unsupported):
            self.binary(variant, arch, background)


COMPILER = _Compiler()
# A child inherits the locks, but not the threads that would release them.
os.register_at_fork(after_in_child=COMPILER.__init__)  # type: ignore[misc]
