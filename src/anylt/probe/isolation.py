"""Runs what could abort, hang or print in a process of its own."""

import contextlib
import json
import marshal
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

#: Starts each line of results, to tell it from what a library prints.
MARK = "anylt-result "

# An abort is an expected outcome, so it must leave no core file. Importing json or runpy would double its start.
_PRELUDE = f"""
import marshal, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
report = lambda result: print({MARK!r}.join(("\\n", marshal.dumps(result).hex())), flush=True)
path, arguments, sys.path[:] = marshal.loads(bytes.fromhex(sys.argv[1]))
program = type(sys)("anylt_isolated")
sys.modules[program.__name__], program.__file__ = program, path
with open(path, "rb") as file:
    exec(compile(file.read(), path, "exec"), vars(program))
program.main(report, *arguments)
os._exit(0)
"""


class Outcome(NamedTuple):
    #: What the child reported before it ended.
    results: list[Any]
    #: How it ended early, as the predicate of a sentence; empty if it finished.
    failure: str = ""
    #: It crashed by itself, and so would again. A timeout or a kill says nothing about the next try.
    crashed: bool = False


def run_isolated(
    path: str,
    arguments: Sequence[Any],
    seconds: float,
    environment: Mapping[str, str] | None = None,
    *,
    standard_library_only: bool = False,
) -> Outcome:
    """Call `main(report, *arguments)` of the Python file at `path`.

    Arguments arrive as JSON would give them, and reports must be of built-in types.
    """
    job = marshal.dumps([path, json.loads(json.dumps(arguments)), [*map(os.fspath, sys.path)]]).hex()
    flags = "-PS" if standard_library_only else "-P"
    try:
        child = subprocess.Popen(
            [sys.executable or "python3", flags, "-c", _PRELUDE, job],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
    except OSError as error:
        return Outcome([], f"could not be started ({error})")
    try:
        output, errors = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return Outcome(_results(late.stdout or b""), f"did not finish in {seconds:g} s")
    finally:
        _end(child)
    if child.returncode == 0:
        return Outcome(_results(output))
    last_words = errors.decode(errors="replace").strip().rpartition("\n")[2][:200]
    status = child.returncode
    how = f"ended with signal {-status}" if status < 0 else f"exited with status {status}"
    crashed = -status in (signal.SIGABRT, signal.SIGSEGV, signal.SIGILL, signal.SIGFPE)
    return Outcome(_results(output), how + f" ({last_words})" * bool(last_words), crashed)


def _end(child: "subprocess.Popen[bytes]") -> None:
    if child.returncode is None:
        # A process stuck in a driver may outlive the signal; it must not hold up the caller.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGKILL)
            child.communicate(timeout=1)


def _results(output: bytes) -> list[Any]:
    whole_lines = output.decode(errors="replace").split("\n")[:-1]
    marked = (line.removeprefix(MARK) for line in whole_lines if line.startswith(MARK))
    return [marshal.loads(bytes.fromhex(text)) for text in marked]
