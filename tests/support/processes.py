"""Runs part of a test in a new interpreter, for what must start cold."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import anylt

_TIMEOUT_SECONDS = 300
_CALL_PICKLE = "import pickle, sys; f, args = pickle.loads(bytes.fromhex(sys.argv[1])); f(*args)"


def start_python(source, *arguments, cache=None, variables=None, loader=()):
    """`variables` are added to the environment, and `loader` is a command that starts the interpreter."""
    paths = [Path(anylt.__file__).parents[1], Path(__file__).parents[1], os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}
    environment |= variables or {}
    if cache is not None:
        environment |= {"ANYLT_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": f"{cache}-of-triton"}
    command = [*loader, sys.executable, "-c", source, *arguments]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def start(function, *arguments, **options):
    """Call a module-level function in a new process. `cache` is the directory for everything compiled."""
    return start_python(_CALL_PICKLE, pickle.dumps((function, arguments)).hex(), **options)


def assert_succeed(*processes):
    try:
        for process in processes:
            output, _ = process.communicate(timeout=_TIMEOUT_SECONDS)
            assert process.returncode == 0, output
    finally:
        for process in processes:
            process.kill()
