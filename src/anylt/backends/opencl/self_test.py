"""No OpenCL device serves before it has passed a trial, since the danger of an unknown one is a wrong answer.

The trial runs in a subprocess, where a fault or a hang costs the device and not the caller.
"""

import glob
import os
import re
import threading
from functools import cache

import anylt.cache as disk
from anylt.backends.opencl.target import Target, target_of
from anylt.device import Location
from anylt.files import locating
from anylt.probe.answer import Support
from anylt.probe.isolation import run_isolated
from anylt.probe.opencl import Properties, listing

TIME_LIMIT_SECONDS = 180
_FOLDER = os.path.dirname(__file__)
#: Variables by which a user adds to the options of every build.
_BUILD_VARIABLES = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS_APPEND")

_verdicts: dict[tuple[Location, Properties, Target], Support] = {}
_locks: dict[Location, threading.Lock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def support(location: Location) -> Support:
    """Whether the backend may serve on a device that is listed."""
    properties = listing().devices[location.ordinal]
    job = location, properties, target_of(properties)
    with _locks.setdefault(location, threading.Lock()):
        if job not in _verdicts:
            _verdicts[job] = _recall_or_try(*job)
    return _verdicts[job]


@cache
def _sources() -> list[bytes]:
    paths = (path for pattern in ("*.py", "kernels/*.cl") for path in glob.glob(pattern, root_dir=_FOLDER))
    return [locating.contents(os.path.join(_FOLDER, path)) for path in sorted(paths)]


def _recall_or_try(location: Location, properties: Properties, target: Target) -> Support:
    what = f"{properties.name} with {properties.driver}"
    if re.match(r"OpenCL 1\.[01]\b", properties.version):
        return Support("no", f"{what} has {properties.version}; install a driver for 1.2 or later", "table")
    # Drivers report the memory that is free, or a clock that varies.
    lasting = properties._replace(memory_bytes=0, largest_buffer=0, megahertz=0)
    key = repr((lasting, target, [*map(os.environ.get, _BUILD_VARIABLES)], _sources()))
    if (entry := disk.load("self-tests", key)) is not None:
        failure = entry.decode()
    else:
        outcome = run_isolated(
            os.path.join(_FOLDER, "trial.py"), [location, properties.name], TIME_LIMIT_SECONDS
        )
        failure = outcome.results[0] if outcome.results else outcome.failure or "ended the process"
        # Only a verdict or a crash would repeat: a device that is busy or full now may pass in the next process.
        if not (outcome.results or outcome.crashed):
            return Support(
                "unknown", f"the self-test on {what} {failure}; check the driver", "ran and checked"
            )
        disk.store("self-tests", key, failure.encode())
    if failure:
        reason = f"the self-test on {what} {failure}; update the driver, or use another device"
        return Support("no", reason, "ran and checked")
    return Support("yes", f"{what} passed the self-test, as {target}", "ran and checked")
