"""The `startup` suite: the import and the first call, each in a fresh process.

Run as a module, this is the process that makes a first call.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from anylt.bench.case import Case
from anylt.bench.check import Reference
from anylt.bench.contenders import our_function
from anylt.bench.results import Overhead, failure_text
from anylt.bench.rigs import RIGS
from anylt.bench.session import Session
from anylt.device import Location
from anylt.errors import Error
from anylt.measuring.reference import wrong_text

_IMPORT = "import numpy, time; start = time.perf_counter(); import anylt; print(time.perf_counter() - start)"
_IMPORT_RUNS = 5
_TIMEOUT_SECONDS = 120


def startup_overheads(session: Session) -> Iterator[Overhead]:
    name = "import anylt, beyond NumPy"
    try:
        yield Overhead(name, statistics.median(_python(["-c", _IMPORT], {}) for _ in range(_IMPORT_RUNS)))
    except (Error, OSError, ValueError, subprocess.SubprocessError) as error:
        yield Overhead(name, failure=failure_text(error))
    if session.on_gpu:
        # The second is unaligned, so that it needs a generated kernel even if the first goes to the vendor.
        yield from first_calls(session, Case(4096, 4096, 4096, session.default_dtype, "NT"))
        yield from first_calls(session, Case(2048, 50257, 768, session.default_dtype, "NT"))


def first_calls(session: Session, case: Case) -> Iterator[Overhead]:
    job = json.dumps([session.vendor, session.device.location, session.options, asdict(case)])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        caches = {name: os.path.join(folder, name) for name in ("ANYLT_CACHE_DIR", "TRITON_CACHE_DIR")}
        for state in ("cold", "warm"):
            name = f"first call, {state} cache, {case}"
            try:
                yield Overhead(name, **_python(["-m", __name__, job], caches))
            except (Error, OSError, ValueError, subprocess.SubprocessError) as error:
                yield Overhead(name, failure=failure_text(error))


def _python(arguments: list[str], environment: Mapping[str, str]) -> Any:
    """The JSON on the last line that a new interpreter prints."""
    done = subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
    )
    if done.returncode:
        raise Error(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
    return json.loads(done.stdout.strip().rpartition("\n")[2])


def _first_call(
    library: str, place: list[Any], options: dict[str, Any], fields: dict[str, Any]
) -> dict[str, Any]:
    case, rig = Case(**fields), RIGS[library](Location(*place), 0)
    with rig.active():
        # Making the operands starts the device's runtime.
        operands = rig.operands(case, 1)[0]
        rig.drain()
        start = time.perf_counter()
        result = our_function(case, options)(*operands)
        rig.drain()
        seconds = time.perf_counter() - start
        accuracy = Reference(rig, case, operands).accuracy(result)
    return {
        "seconds": seconds,
        "backend": case.plan(device=str(rig.location), **options).backend,
        "failure": None if accuracy.right else wrong_text(accuracy),
    }


if __name__ == "__main__":
    print(json.dumps(_first_call(*json.loads(sys.argv[1]))))
